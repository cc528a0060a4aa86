import asyncio
import os
import signal
import socket
import ssl
import subprocess
import sys
from dataclasses import replace

import psutil
import pytest

from epc_server.admin.certificates import Authority
from fleetlink.errors import UserError
from fleetlink.io.cluster.joining import Cluster
from fleetlink.io.cluster.key import new_key, read_key
from fleetlink.io.cluster.processes import local_cluster


@pytest.fixture
def key(tmp_path):
    (tmp_path / "cluster.pem").write_text(new_key())
    return tmp_path / "cluster.pem"


@pytest.fixture
def car(tmp_path):
    (tmp_path / "car").mkdir()
    Authority.create(tmp_path).equip(tmp_path / "car", "car")
    return tmp_path / "car"


@pytest.fixture(scope="module")
def running():
    with local_cluster(1) as cluster, cluster.join() as client:
        client.wait_for_workers(1, timeout=60)
        yield cluster, client


def processes(client):
    return [
        psutil.Process(pid) for pid in (client.run_on_scheduler(os.getpid), *client.run(os.getpid).values())
    ]


def ports(client):
    found = [each for process in processes(client) for each in process.net_connections()]
    return [each.laddr for each in found if each.status == psutil.CONN_LISTEN]


@pytest.mark.parametrize(
    "typed", ["tls://127.0.0.1:8786", " TLS://127.0.0.1:8786/ ", "127.0.0.1:8786", "127.0.0.1"]
)
def test_an_address_as_people_type_it(typed, key):
    assert Cluster.at(typed, key).address == "tls://127.0.0.1:8786"


@pytest.mark.parametrize(
    "typed", ["tcp://127.0.0.1:1", "", ":8786", "127.0.0.1:0", "127.0.0.1:x", "0.0.0.0", "0:1"]
)
def test_an_address_without_tls_or_one_host_is_refused(typed, key):
    with pytest.raises(UserError, match=r"is not tls://HOST:PORT|every address"):
        Cluster.at(typed, key)


def test_a_key_that_went_through_an_editor_still_works(key):
    key.write_bytes(b"\xef\xbb\xbf" + key.read_bytes().replace(b"\n", b"\r\n"))
    assert (
        Cluster.at("127.0.0.1", key).security().get_listen_args("worker")["ssl_context"].get_ca_certs() == []
    )


def test_no_file_that_would_trust_the_fleets_ca_is_a_cluster_key(key, car, tmp_path):
    ca, ca_key = (tmp_path / "ca.crt").read_text(), (tmp_path / "ca.key").read_text()
    own = (car / "tls.crt").read_text() + (car / "tls.key").read_text()
    for text in (ca + ca_key, key.read_text() + ca, own, ""):
        key.write_text(text)
        with pytest.raises(UserError, match="is not a cluster key"):
            read_key(key)


@pytest.mark.long
def test_every_open_port_is_on_loopback_and_refuses_a_car(running, car, tmp_path):
    cluster, client = running
    (tmp_path / "ours.pem").write_text(cluster.key)

    def greeted(address, *chain):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if chain:
            context.load_cert_chain(*chain)
        try:
            with context.wrap_socket(socket.create_connection(address, timeout=20)) as link:
                return bool(link.recv(1))  # Dask speaks first
        except (ssl.SSLError, ConnectionError):
            return False

    listening = ports(client)
    assert [address.ip for address in listening] == 2 * ["127.0.0.1"]
    for address in listening:
        assert greeted(address, tmp_path / "ours.pem")
        assert not greeted(address, car / "tls.crt", car / "tls.key") and not greeted(address)


@pytest.mark.long
def test_another_key_is_named_as_the_cause(running):
    with pytest.raises(UserError, match="another cluster key"):
        replace(running[0], key=new_key()).join()


@pytest.mark.long
def test_the_cluster_comes_back_after_its_scheduler_and_worker_are_killed(running):
    cluster, client = running
    before = processes(client)
    for process in before:
        process.kill()

    async def worker_pid():
        async with await cluster.join_async() as again:
            return await asyncio.wait_for(again.submit(os.getpid), 60)

    assert asyncio.run(worker_pid()) not in [process.pid for process in before]


@pytest.mark.long
def test_its_processes_end_with_a_parent_that_is_killed():
    code = """
from fleetlink.io.cluster.processes import local_cluster
with local_cluster(1) as cluster, cluster.join() as client:
    client.wait_for_workers(1)
    input("ready\\n")
"""
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as parent:
        assert parent.stdout.readline() == b"ready\n"
        children = psutil.Process(parent.pid).children()
        parent.send_signal(signal.SIGKILL)
    _, alive = psutil.wait_procs(children, timeout=10)
    assert len(children) == 2 and [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []


def test_nodes_start_without_running_python_in_a_fork():
    """That has deadlocked, on a lock that another thread held at the fork."""
    code = """
import os
from fleetlink.io.cluster.processes import local_cluster
os.register_at_fork(before=lambda: print("forked"))
with local_cluster(1) as cluster:
    cluster.join().close()
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")
