"""Debian's NATS as three nodes on loopback, on the configuration in deploy/."""

import asyncio
import random
import shutil
import signal
import socket
import ssl
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from paho.mqtt import client as paho

from epc_server.admin.certificates import Authority
from epc_server.admin.nats import NODES_KEY_FILE, ROUTE_PORT
from epc_server.cli import main as epc_server
from fleetlearn.model_file import load_model
from fleetlink.config.address import BrokerAddress
from fleetlink.io.children import ending_with_us
from fleetlink.io.mqtt import MqttLink
from fleetlink.io.tls import tls_context
from fleetlink.protocol.events import Delivered
from hw_tests.datasets import DIGITS_MODEL, load_digits
from hw_tests.local_fleet import EPC, LocalFleet, free_port
from tests.support import needs

pytestmark = pytest.mark.long

CONFIG = Path(__file__).parents[2] / "deploy/nats/nats-server.conf"
CARS = ("one", "two")


class Nats:
    def __init__(self, local):
        self.local, self.folder, self.nodes = local, local.folder / "nats files", {}

    def configure(self):
        operator("broker-config", self.local.fleet.path, "--out", self.folder)
        shutil.copy(CONFIG, self.folder)
        for node in self.nodes.values():
            node.send_signal(signal.SIGHUP)

    def start(self, host):
        with (self.local.folder / f"{host}.log").open("ab") as log:
            self.nodes[host] = subprocess.Popen(
                [needs.program("nats-server"), "-c", self.folder / CONFIG.name],
                env={"NODE": host, "STORE": f"'{self.local.folder / host}'"},
                stderr=log,
                preexec_fn=ending_with_us(signal.SIGKILL),
            )

    def kill(self, host):
        node = self.nodes.pop(host)
        node.kill()
        node.wait()

    def node_of(self, name):
        links = psutil.Process(self.local.processes[name].pid).net_connections("tcp")
        up = [each.raddr for each in links if each.status == psutil.CONN_ESTABLISHED]
        return next((ip for ip, port in up if port == self.local.address.port), None)


class Client(paho.Client):
    """Plain MQTT, as anyone who holds a folder of keys can speak it."""

    def __init__(self, keys, address, node, client_id=""):
        super().__init__(paho.CallbackAPIVersion.VERSION2, client_id, reconnect_on_failure=False)
        self.tls_set_context(tls_context(keys))
        self.heard, self.answers = [], []
        self.on_connect = lambda *told: self.answers.append(told[3])
        self.on_subscribe = lambda *told: self.answers.extend(told[3])
        self.on_message = lambda *told: self.heard.append(told[2].payload)
        self.connect(address.nodes[node], address.port)
        self.admitted = self.agrees()

    def until(self, condition):
        deadline_s = time.monotonic() + 30
        while not condition() and self.socket() and time.monotonic() < deadline_s:
            self.loop(0.2)
        return condition()

    def agrees(self):
        return bool(self.until(lambda: self.answers)) and not self.answers.pop().is_failure

    def may_read(self, topic, qos=0):
        self.subscribe(topic, qos)
        return self.agrees()


def operator(*arguments):
    result = CliRunner().invoke(epc_server, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output


@pytest.fixture(scope="module")
def nats(tmp_path_factory):
    needs.program("nats-server")
    net = f"127.{random.randrange(1, 255)}.{random.randrange(256)}"  # the nodes' own port is fixed
    address = BrokerAddress.parse(f"mqtts+cluster://{net}.1,{net}.2,{net}.3:{free_port()}")
    with LocalFleet(
        tmp_path_factory.mktemp("nats"), load_model(str(DIGITS_MODEL), 0), broker=address
    ) as local:
        for name in CARS:
            local.add_car(name, {"digits": load_digits()["digits"].train})
        local.add_car("nosy")
        cluster = Nats(local)
        cluster.configure()
        for host in address.nodes:
            cluster.start(host)
        yield cluster
        for host in list(cluster.nodes):
            cluster.kill(host)


@contextmanager
def admitted(nats, keys, node, client_id=""):
    def attempt():
        try:
            client = Client(keys, nats.local.address, node, client_id)
        except ConnectionError:
            return None
        return client if client.admitted else None

    client = nats.local.wait_until(attempt, "the nodes to find each other", 90)
    yield client
    client.disconnect()


def test_a_car_can_neither_publish_as_another_nor_read_its_topics(nats):
    keys = {name: unit.keys for name, unit in nats.local.units.items()}
    with ExitStack() as stack:
        epc, one, nosy = (
            stack.enter_context(admitted(nats, each, node))
            for node, each in enumerate((nats.local.fleet.keys, keys["one"], keys["nosy"]))
        )
        assert epc.may_read("fleet/up/+") and one.may_read("fleet/down/one") and one.may_read("fleet/all")
        assert one.may_read("fleet/v2v/one/+") and nosy.may_read("fleet/down/nosy")
        others = (
            "fleet/down/one",
            "fleet/up/one",
            "fleet/down/+",
            "fleet/v2v/one/+",
            "fleet/#",
            "#",
            "$MQTT/#",
        )
        assert [topic for topic in others for qos in (0, 1) if nosy.may_read(topic, qos)] == []

        def arrives(sender, topic, reader):
            sender.publish(topic, b"own")
            reader.loop(0.2)
            return b"own" in reader.heard

        for route in ((nosy, "fleet/up/nosy", epc), (nosy, "fleet/v2v/one/nosy", one)):
            nats.local.wait_until(lambda route=route: arrives(*route), "the subscriptions to spread", 30)
        for topic in ("fleet/up/one", "fleet/down/one", "fleet/all", "fleet/v2v/one/two"):
            nosy.publish(topic, b"forged")
        nosy.publish("fleet/up/nosy", b"last")
        nosy.publish("fleet/v2v/one/nosy", b"last")
        for reader in (epc, one):
            assert reader.until(lambda reader=reader: b"last" in reader.heard)
            assert b"forged" not in reader.heard


def test_a_car_cannot_join_as_a_node(nats):
    def stays(*chain):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(nats.folder / NODES_KEY_FILE)
        context.load_cert_chain(*chain)
        host = nats.local.address.host
        with socket.create_connection((host, ROUTE_PORT), timeout=20) as plain:
            try:
                return context.wrap_socket(plain, server_hostname=host).recv(4) == b"INFO"
            except (ssl.SSLError, ConnectionError):
                return False

    keys = nats.local.units["nosy"].keys
    with admitted(nats, keys, 0):
        assert stays(nats.folder / NODES_KEY_FILE) and not stays(keys / "tls.crt", keys / "tls.key")


def test_a_certificate_with_only_a_subject_as_of_the_first_release_has_the_same_rights(nats, tmp_path):
    keys = shutil.copytree(nats.local.units["nosy"].keys, tmp_path / "keys")
    own = x509.load_pem_x509_certificate((keys / "tls.crt").read_bytes())
    dates = own.not_valid_before_utc, own.not_valid_after_utc
    builder = x509.CertificateBuilder(own.issuer, own.subject, own.public_key(), 1, *dates)
    bare = builder.sign(Authority.load(nats.local.fleet.keys).key, own.signature_hash_algorithm)
    (keys / "tls.crt").write_bytes(bare.public_bytes(Encoding.PEM))
    with admitted(nats, keys, 0) as old:
        assert old.may_read("fleet/down/nosy") and not old.may_read("fleet/down/one")


def test_a_reload_admits_a_new_car_and_throws_out_a_revoked_one(nats):
    local = nats.local
    keys = local.add_car("late").keys
    with admitted(nats, local.units["nosy"].keys, 1) as bystander:
        assert not Client(keys, local.address, 1).admitted
        nats.configure()
        with admitted(nats, keys, 1) as late:
            operator("revoke", local.fleet.path, "late")
            nats.configure()
            assert late.until(lambda: late.socket() is None)
        assert not Client(keys, local.address, 1).admitted
        assert bystander.may_read("fleet/all")


def test_a_link_sends_a_long_queue_whole_and_names_a_plain_address_as_the_fault(nats):
    local, got = nats.local, []
    sent = [bytes([n % 256]) * (60_000 if n % 50 == 0 else 100) for n in range(2000)]
    plain = BrokerAddress(local.address.host, local.address.port)

    async def until(condition):
        while not condition():
            await asyncio.sleep(0.05)

    async def talk():
        epc = MqttLink(local.address, EPC, tls_context(local.fleet.keys), got.append)
        car, misled = (
            MqttLink(address, "nosy", tls_context(local.units["nosy"].keys), lambda _: None)
            for address in (local.address, plain)
        )
        running = [asyncio.create_task(link.run()) for link in (epc, car, misled)]
        await until(lambda: epc.connected and car.connected and misled.connected)
        epc.subscribe("fleet/up/+", True)
        misled.subscribe("fleet/all", True)
        await until(lambda: "must start with mqtts+cluster://" in (misled.problem or ""))
        await until(lambda: car.publish("fleet/up/nosy", b"") or isinstance(got[-1], Delivered))
        for payload in sent:
            car.publish("fleet/up/nosy", payload)
        await until(lambda: got[-1].payload == sent[-1] and len(got) > len(sent))
        for each in running:
            each.cancel()

    asyncio.run(asyncio.wait_for(talk(), 60))
    assert [each.payload for each in got if isinstance(each, Delivered) and each.payload] == sent


def test_rounds_go_on_while_each_node_in_turn_is_dead(nats):
    local = nats.local

    def two_more_rounds():
        goal = local.epc_status()["round"] + 2
        local.wait_until(lambda: local.epc_status()["round"] >= goal, f"round {goal}")

    for name in CARS:
        local.start_car(name, {"v2v.link": "off"})
    local.start_epc({"rounds.min_interval_s": 1, "training.steps": 1, "dashboard.enabled": False})
    two_more_rounds()

    link = psutil.Process(local.processes[EPC].pid).net_connections("tcp")
    with admitted(nats, local.units["nosy"].keys, 0, client_id=EPC):
        two_more_rounds()
    assert psutil.Process(local.processes[EPC].pid).net_connections("tcp") == link

    first = nats.node_of(EPC)
    for host in sorted(local.address.nodes, key=lambda each: each != first):
        began_s = time.monotonic()
        nats.kill(host)
        two_more_rounds()
        print(f"two rounds {time.monotonic() - began_s:.1f} s after {host} was killed")
        assert {nats.node_of(name) for name in (EPC, *CARS)} <= set(nats.nodes)
        nats.start(host)
        with admitted(nats, local.units["nosy"].keys, local.address.nodes.index(host)):
            pass  # so it is a full member again

    operator("pause", local.fleet.path)
    local.wait_until(local.agreed_round, "all to hold one version")
    last = local.epc_status()["step"]
    assert {local.epc_status()["vehicles"][name]["updates_counted"] for name in CARS} <= {last, last + 1}
