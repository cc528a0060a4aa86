"""The real MQTT client and the real V2V socket, when what is behind them comes and goes."""

import asyncio
import os
import subprocess
import sys
from contextlib import ExitStack, asynccontextmanager, suppress

import numpy as np
import pytest

from epc_server.admin.certificates import Authority
from epc_server.runtime.broker import embedded_broker
from fleetlink.config.address import BrokerAddress
from fleetlink.io import mqtt
from fleetlink.io.open_files import raise_open_file_limit
from fleetlink.io.tls import tls_context
from fleetlink.protocol.events import Connected, Delivered, Disconnected
from fleetlink.transport import topics
from hw_tests.local_fleet import free_port
from tests.support import needs


@pytest.fixture
def keys(tmp_path):
    authority = Authority.create(tmp_path)
    for name, hosts in (("broker", ["127.0.0.1"]), ("car", [])):
        (tmp_path / name).mkdir()
        authority.equip(tmp_path / name, name, hosts)
    return tmp_path


def broker(keys, port):
    return embedded_broker("127.0.0.1", port, tls_context(keys / "broker", server=True), lambda _: False)


@asynccontextmanager
async def dialling(keys, port):
    events = asyncio.Queue()
    link = mqtt.MqttLink(
        BrokerAddress("127.0.0.1", port), "car", tls_context(keys / "car"), events.put_nowait
    )
    task = asyncio.create_task(link.run())
    try:
        yield link, lambda: asyncio.wait_for(events.get(), 60)
    finally:
        task.cancel()


def test_a_broker_that_is_down_at_boot_and_later_restarts_is_found_again(keys):
    async def scenario():
        port, echo = free_port(), Delivered(topics.v2v("car", "car"), b"hello")
        async with dialling(keys, port) as (link, next_event):
            while "cannot be reached" not in (link.problem or ""):
                await asyncio.sleep(0.05)
            for _ in range(2):
                link.publish(echo.topic, b"dropped, not queued")
                with broker(keys, port):
                    assert await next_event() == Connected() and link.problem is None
                    link.subscribe(topics.v2v("car", "+"), True)
                    await asyncio.sleep(0.5)
                    link.publish(echo.topic, echo.payload)
                    assert await next_event() == echo
                assert await next_event() == Disconnected()

    asyncio.run(scenario())


def test_retries_back_off_to_a_limit_with_jitter(keys, monkeypatch):
    waits_s = []

    async def wait(seconds):
        waits_s.append(seconds)
        if len(waits_s) == 40:
            raise asyncio.CancelledError

    monkeypatch.setattr(mqtt.asyncio, "sleep", wait)
    link = mqtt.MqttLink(BrokerAddress("127.0.0.1", free_port()), "car", tls_context(keys / "car"), print)
    with suppress(asyncio.CancelledError):
        asyncio.run(link.run())
    assert (
        waits_s[0] < 1 and mqtt.MAX_RETRY_S / 2 <= min(waits_s[6:]) <= max(waits_s) <= 1.5 * mqtt.MAX_RETRY_S
    )
    assert np.std(waits_s[6:]) > 1


@pytest.mark.parametrize("silent_from_the_start", [False, True])
def test_a_connection_that_goes_silent_is_given_up(keys, monkeypatch, silent_from_the_start):
    monkeypatch.setattr(mqtt, "KEEP_ALIVE_S", 2)
    port, tunnels = free_port(), []

    async def pump(reader, writer, tunnel):
        with suppress(OSError):
            while data := await reader.read(65536):
                if tunnel["open"]:
                    writer.write(data)

    async def through(reader, writer):
        tunnels.append(tunnel := {"open": bool(tunnels) or not silent_from_the_start})
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        with suppress(asyncio.CancelledError):
            await asyncio.gather(pump(reader, far_writer, tunnel), pump(far_reader, writer, tunnel))

    async def scenario():
        proxy = await asyncio.start_server(through, "127.0.0.1", 0)
        async with dialling(keys, proxy.sockets[0].getsockname()[1]) as (_, next_event):
            if not silent_from_the_start:
                assert await next_event() == Connected()
                tunnels[-1]["open"] = False
                assert await next_event() == Disconnected()
            assert await next_event() == Connected() and len(tunnels) >= 2

    with broker(keys, port):
        asyncio.run(scenario())


async def problem_of(link):
    while link.problem is None:
        await asyncio.sleep(0.01)
    return link.problem


def test_a_link_works_with_over_1024_descriptors_open(keys):
    port, echo = free_port(), Delivered(topics.v2v("car", "car"), b"hello")

    async def scenario():
        async with dialling(keys, port) as (link, next_event):
            assert await next_event() == Connected()
            link.subscribe(topics.v2v("car", "+"), True)
            link.publish(echo.topic, echo.payload)
            assert await next_event() == echo

    needs.need(raise_open_file_limit() > 2048, "a limit of over 2,048 open files")
    with ExitStack() as stack:
        for _ in range(1100):
            stack.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        with broker(keys, port):
            asyncio.run(scenario())


@pytest.mark.parametrize(
    ("answer", "problem"),
    [
        (b"\x20\x02\x00\x05", "refuses this identity"),
        (b"\x20\x02\x00\x00" + b"\x30\x03\x00\x01\xff", "cannot read"),  # a topic that is not UTF-8
        (b"\xf0\x00", "closed the connection"),
    ],
)
def test_whatever_a_broker_answers_the_link_says_why_it_ended_and_dials_again(keys, answer, problem):
    async def scenario():
        callers = asyncio.Queue()

        async def attend(reader, writer):
            await reader.read(1024)
            writer.write(answer)
            callers.put_nowait(writer)

        tls = tls_context(keys / "broker", server=True)
        server = await asyncio.start_server(attend, "127.0.0.1", 0, ssl=tls)
        async with dialling(keys, server.sockets[0].getsockname()[1]) as (link, _):
            first = await callers.get()
            assert problem in await problem_of(link)
            assert await callers.get() is not first

    asyncio.run(asyncio.wait_for(scenario(), 60))


def test_a_fault_of_any_kind_in_dialling_shows(keys):
    async def scenario():
        # Too long for IDNA, which raises before any look-up, and raises no OSError.
        link = mqtt.MqttLink(BrokerAddress(64 * "a", 1), "car", tls_context(keys / "car"), print)
        running = asyncio.create_task(link.run())
        assert "cannot be reached" in await problem_of(link) and not running.done()

    asyncio.run(asyncio.wait_for(scenario(), 60))


def test_a_fault_in_the_core_is_not_taken_for_the_brokers(keys):
    port = free_port()
    link = mqtt.MqttLink(BrokerAddress("127.0.0.1", port), "car", tls_context(keys / "car"), lambda _: 1 / 0)
    with broker(keys, port), pytest.raises(ZeroDivisionError):
        asyncio.run(asyncio.wait_for(link.run(), 60))


def test_a_link_says_when_it_drops_messages_and_when_that_is_over(keys, monkeypatch):
    monkeypatch.setattr(mqtt, "MAX_QUEUED_BYTES", 10 * (mqtt.ENTRY_BYTES + len(b"fits")))
    port = free_port()

    async def scenario():
        async with dialling(keys, port) as (link, next_event):
            assert await next_event() == Connected()
            for _ in range(mqtt.MAX_IN_PAHO + 10):
                link.publish(topics.up("car"), b"fits")
            assert link.problem is None
            link.publish(topics.up("car"), b"does not")
            assert "dropped" in link.problem
            while link.problem:
                await asyncio.sleep(0.01)
            assert link.connected

    with broker(keys, port):
        asyncio.run(asyncio.wait_for(scenario(), 60))


RADIO = """
import asyncio, subprocess
from agent.runtime import v2v

def ip(line):
    subprocess.run(["ip", *line.split()], check=True)

async def until(condition):
    while not condition():
        heard.clear()
        link.send(b"frame")
        await asyncio.sleep(0.05)

async def scenario():
    task = asyncio.create_task(link.run())
    for _ in range(2):
        await until(lambda: not heard and "radio0" in (link.problem or ""))
        ip("link add radio0 type veth peer name other")
        ip("address add 192.0.2.1/24 dev radio0")
        for line in ("link set other up", "link set radio0 up"):
            ip(line)
        await until(lambda: heard and link.problem is None)
        ip("link set radio0 down")
        await until(lambda: not heard and link.problem)
        ip("link set radio0 up")
        await until(lambda: heard and link.problem is None)
        ip("link delete radio0")

v2v.CHECK_EVERY_S, heard = 0.1, []
link = v2v.UdpLink("radio0", 5000, heard.append)
asyncio.run(asyncio.wait_for(scenario(), 60))
"""


def test_a_radio_that_is_missing_goes_down_or_is_made_anew_is_picked_up_again():
    needs.root()
    needs.program("ip")
    subprocess.run([needs.program("unshare"), "--net", sys.executable, "-c", RADIO], check=True)
