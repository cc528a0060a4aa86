"""The byte account and the budget, against counts that the agent has no part in."""

import asyncio
import json
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from paho.mqtt import client as paho

from epc_server.admin.certificates import Authority
from epc_server.runtime.broker import embedded_broker
from fleetlink.config.address import BrokerAddress
from fleetlink.io.mqtt import MqttLink
from fleetlink.io.tls import tls_context
from fleetlink.protocol.events import Delivered
from fleetlink.transport import topics
from hw_tests.benchmarks.tap import Tap
from tests.support import needs


def test_a_unit_keeps_its_budget_says_so_and_remembers_it_after_a_power_cut(tmp_path):
    from fleetlearn.model_file import load_model
    from hw_tests.datasets import DIGITS_MODEL
    from hw_tests.local_fleet import LocalFleet

    def waits_for_tomorrow():
        return any("cellular budget" in reason for reason in local.car_status("car")["waiting_for"])

    local = LocalFleet(tmp_path, load_model(str(DIGITS_MODEL), 0), needs.program("mosquitto"))
    with local, Tap(local.address.port) as tap:
        (local.add_car("car").path / "pause").touch()
        local.start_epc({"dashboard.enabled": False})
        local.wait_until(lambda: "running" in local.output_file("broker").read_text(), "the broker")
        chatty = {"v2v.link": "mqtt", "clustering.hello_interval_s": 0.05, "position.source": "fixed:44,11"}
        local.start_car("car", {**chatty, "uplink.broker": tap.address, "uplink.daily_mb": 0.06})
        local.wait_until(waits_for_tomorrow, "the budget to be spent")
        status, calls = local.car_status("car"), tap.calls
        assert not status["online"]
        assert 40_000 < status["cellular_today"]["used_bytes"] < 60_000
        for way in ("up", "down"):
            assert tap.bytes(way) < status["bytes"][f"cellular_{way}"] < 2 * tap.bytes(way)

        local.stop("car", signal.SIGKILL)
        local.start("car")
        local.wait_until(waits_for_tomorrow, "the agent to start")
        assert local.car_status("car")["cellular_today"]["used_bytes"] > 40_000
        assert tap.calls == calls


def test_the_account_is_what_the_interface_carried(tmp_path):
    needs.root()
    script = f"{needs.program('ip')} link set lo up && exec $0 -m tests.system.test_cellular_bytes $1"
    command = [needs.program("unshare"), "--net", "sh", "-c", script, sys.executable, tmp_path]
    done = subprocess.run(
        command, capture_output=True, check=True, cwd=Path(__file__).parents[2], timeout=120
    )
    figures = json.loads(done.stdout)
    (up, down), carried = figures["talk"]
    assert up > 300_000 > down > 100_000
    assert up + down == pytest.approx(carried, rel=0.005)
    refused, carried = figures["wrong fleet"]
    assert sum(refused) == pytest.approx(carried, rel=0.15)


def unix_pair():
    """paho wakes its own thread over TCP on loopback, which the interface would count too."""
    pair = socket.socketpair()
    for end in pair:
        end.setblocking(False)
    return pair


async def on_a_private_loopback(folder):
    """The link's traffic is all that this interface carries."""
    # A segment that arrives twice is counted once, so the kernel is not to probe a peer that is just slow.
    Path("/proc/sys/net/ipv4/tcp_early_retrans").write_text("0")
    paho._socketpair_compat = unix_pair
    for fleet in ("ours", "theirs"):
        (folder / fleet).mkdir()
        Authority.create(folder / fleet).equip(folder / fleet, "car")
    (folder / "broker").mkdir()
    Authority.load(folder / "ours").equip(folder / "broker", "broker", hosts=("127.0.0.1",))
    address, figures, heard = BrokerAddress("127.0.0.1", 8883), {}, []

    def carried():
        return psutil.net_io_counters(pernic=True)["lo"].bytes_sent

    async def until(condition):
        while not condition():
            await asyncio.sleep(0.01)

    async def talk(link):
        await until(lambda: link.connected)
        link.subscribe(topics.v2v("car", "+"), True)
        for topic in 10 * [topics.up("car"), topics.up("car"), topics.v2v("car", "car")]:
            link.publish(topic, bytes(10_000))
        await until(lambda: sum(isinstance(event, Delivered) for event in heard) == 10)

    context = tls_context(folder / "broker", server=True)
    with embedded_broker(address.host, address.port, context, lambda _name: False, lambda _reason: None):
        for name, keys, act in [
            ("talk", "ours", talk),
            ("wrong fleet", "theirs", lambda link: until(lambda: link.problem)),
        ]:
            before, link = carried(), MqttLink(address, "car", tls_context(folder / keys), heard.append)
            running = asyncio.create_task(link.run())
            await act(link)
            await asyncio.sleep(0.3)  # the last acknowledgements
            link.allow(False)
            await asyncio.sleep(0.5)
            figures[name] = link.bytes_up_and_down(), carried() - before
            running.cancel()
    return figures


if __name__ == "__main__":
    assert list(psutil.net_if_addrs()) == ["lo"], "run this in a network namespace of its own"
    print(json.dumps(asyncio.run(on_a_private_loopback(Path(sys.argv[1])))))
