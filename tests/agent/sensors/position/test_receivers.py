"""gpsd, faked and real, and a serial receiver on a pseudo-terminal."""

import asyncio
import itertools
import json
import os
import socket
import subprocess
import termios
import time
import tty

import pytest

from agent.sensors.position import open_source, serial_port
from fleetlink.protocol.geo import Fix
from tests.agent.sensors.position.receiver import agrees, gga, gpsd_readings, listen, rmc, time_of
from tests.support import needs


@pytest.fixture
def server():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        yield listening


def fake_gpsd(listening, *connections):
    """Sends each connection its lines once it has asked, and then says nothing."""
    remaining, writers = iter(connections), []

    async def serve(reader, writer):
        writers.append(writer)
        assert b'"json":true' in await reader.readline()
        writer.write(b"".join(line + b"\n" for line in next(remaining, [])))

    async def run(_heard):
        await (await asyncio.start_server(serve, sock=listening)).serve_forever()

    return run


def tpv(**fields):
    return json.dumps({"class": "TPV", "mode": 3, "lat": 1, "lon": 2, **fields}).encode()


def source_of(listening, stale_after_s=5):
    return open_source(f"gpsd://127.0.0.1:{listening.getsockname()[1]}", stale_after_s)


def test_gpsd_reports_become_fixes_and_the_rest_is_skipped(server):
    moving = tpv(speed=10, track=90, time="1970-01-01T00:00:07.000Z")
    lines = [b'{"class":"VERSION"}', b"\xff{", b"[]", b"x" * 200_000, tpv(lat="north"), tpv(), moving, moving]
    lines += [tpv(device="/dev/other", mode=1), tpv(speed=0.1, track=180), tpv(mode=1)]
    heard = listen(source_of(server), lambda heard: None in heard, fake_gpsd(server, lines))
    assert heard == [Fix(1, 2), Fix(1, 2, 10, 90, 7), Fix(1, 2, 0.1, 90), None]


def test_a_gpsd_that_falls_silent_goes_stale_and_is_reopened(server):
    gpsd = fake_gpsd(server, [tpv()], [], [tpv(lat=5)])
    heard = listen(source_of(server, 0.5), lambda heard: Fix(5, 2) in heard, gpsd)
    assert heard == [Fix(1, 2), None, Fix(5, 2)]


def test_a_frozen_fix_stays_stale_after_reopening(server):
    frozen = [tpv(time="1970-01-01T00:00:07Z")] * 3
    gpsd = fake_gpsd(server, frozen, frozen, [tpv(time="1970-01-01T00:00:08Z")])
    heard = listen(source_of(server, 0.5), lambda heard: Fix(1, 2, time_s=8) in heard, gpsd)
    assert heard == [Fix(1, 2, time_s=7), None, Fix(1, 2, time_s=8)]


def test_a_gpsd_that_starts_late_is_waited_for():
    with socket.socket() as late:
        late.bind(("127.0.0.1", 0))
        source, problems = source_of(late, 0.5), []

        async def start_late(heard):
            while not heard:
                await asyncio.sleep(0.01)
            problems.append(source.problem)
            await fake_gpsd(late, [tpv()])(heard)

        assert listen(source, any, start_late) == [None, Fix(1, 2)]
    assert "Connection refused" in problems[0] and source.problem is None


class Receiver:
    def __init__(self):
        self.port, self._other_end = os.openpty()
        tty.setraw(self._other_end)
        os.set_blocking(self.port, False)
        self.device = os.ttyname(self._other_end)

    async def repeat(self, text, until):
        while not until():
            os.write(self.port, text() if callable(text) else text)
            await asyncio.sleep(0.02)

    def baud(self):
        return termios.tcgetattr(self._other_end)[4]

    def unplug(self):
        os.close(self.port)
        os.close(self._other_end)


def ticking(**fields):
    seconds = itertools.count()
    return lambda: b"\x00\xfe$GPGSV,3" + rmc(time.strftime("%H%M%S", time.gmtime(next(seconds))), **fields)


def test_a_serial_receiver_that_comes_back_under_another_name_is_found(tmp_path, monkeypatch):
    monkeypatch.setattr(serial_port, "STABLE_NAMES", tmp_path)
    first, second = Receiver(), Receiver()
    by_id = tmp_path / "usb-u-blox_GNSS_receiver-if00"
    by_id.symlink_to(first.device)

    async def replug(heard):
        await first.repeat(ticking(), until=lambda: any(heard))
        by_id.unlink()
        by_id.symlink_to(second.device)
        first.unplug()
        await second.repeat(ticking(course="180"), until=lambda: False)

    source = open_source(f"serial:{first.device},9600", 0.5)
    heard = listen(source, lambda heard: heard[-1] and heard[-1].heading_deg == 180, replug)
    second.unplug()
    assert [key for key, _ in itertools.groupby(fix and fix.heading_deg for fix in heard)][-3:] == [
        90,
        None,
        180,
    ]


def test_the_baud_rate_is_searched_for():
    receiver, good = Receiver(), ticking()

    def at_38400():
        return good() if receiver.baud() == termios.B38400 else b"\xf8\x80\x00\x78"

    attributes = termios.tcgetattr(receiver.port)
    attributes[4] = attributes[5] = termios.B300
    termios.tcsetattr(receiver.port, termios.TCSANOW, attributes)
    source = open_source(f"serial:{receiver.device}", 0.2)
    heard = listen(source, any, lambda _: receiver.repeat(at_38400, until=lambda: False))
    receiver.unplug()
    assert heard[0] is None and heard[-1][:2] == (44.5, 11.25)


def test_a_file_that_is_no_serial_port_is_reported(tmp_path):
    (tmp_path / "log").write_bytes(rmc())
    source = open_source(f"serial:{tmp_path}/log")
    assert listen(source, len) == [None] and "Could not configure port" in source.problem


def through_real_gpsd(server, log, last_time_of_day_s):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        source, port = source_of(spare), spare.getsockname()[1]
    # Without -n, gpsd opens its receiver only once a client watches, so no report is missed.
    gpsd = subprocess.Popen(
        [needs.program("gpsd"), "-N", "-b", "-S", str(port), f"tcp://127.0.0.1:{server.getsockname()[1]}"],
        env={**os.environ, "GPSD_SHM_KEY": hex(0x47700000 + port)},  # not that of a gpsd in real use
        stderr=subprocess.DEVNULL,
    )

    async def feed(_reader, writer):
        for line in log.splitlines(keepends=True):
            writer.write(line)
            await asyncio.sleep(0.003)
        await asyncio.Event().wait()

    async def receiver(_heard):
        await (await asyncio.start_server(feed, sock=server)).serve_forever()

    def at_the_end(heard):
        return heard[-1] and abs((heard[-1].time_s or 0) % 86400 - last_time_of_day_s) < 0.01

    try:
        return [fix for fix in listen(source, at_the_end, receiver) if fix]
    finally:
        gpsd.terminate()
        gpsd.wait()


def test_the_real_gpsd(server):
    place = "3352.500,S,07039.000,W"
    log = b"".join(gga(f"12000{s}", place) + rmc(f"12000{s}", place) for s in range(10))
    assert through_real_gpsd(server, log, 43209)[-1][:4] == (-33.875, -70.65, 10.289, 90)


@pytest.mark.parametrize("name", ["bt451", "sl869", "bu353-glonass"])
def test_the_real_gpsd_fed_with_a_recorded_log(server, name):
    log = needs.data(f"gnss/gpsd/{name}.log")
    reports = [r for r in gpsd_readings(log.with_suffix(".log.chk")) if "time" in r and "speed" in r]
    fixes = through_real_gpsd(server, log.read_bytes(), time_of(reports[-1]) % 86400)
    assert [report for report in reports[:-1] if not any(agrees(fix, report) for fix in fixes)] == []
