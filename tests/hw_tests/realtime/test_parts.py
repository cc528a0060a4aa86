"""The parts of a real-time run, each by itself."""

import asyncio
import socket
from contextlib import aclosing

import pytest

from agent.hil import cable as wire
from agent.hil.process import AgentProcess
from agent.hil.ticket import Ticket
from agent.sensors.position import open_source
from fleetlink.config.address import BrokerAddress
from fleetlink.errors import UserError
from fleetlink.io.event_log import EventLog
from fleetlink.io.unit_folder import UnitFolder
from fleetlink.protocol.geo import Fix
from hw_tests.clock import VirtualClock
from hw_tests.links.cellular import NO_COVERAGE, Cellular
from hw_tests.links.coverage import Rates
from hw_tests.realtime.gpsd import GpsdSession
from hw_tests.realtime.modem import RealModem
from hw_tests.realtime.pacer import Pacer
from hw_tests.scenario import load_scenario


def test_the_agents_gpsd_client_reads_fixes_and_their_loss():
    sent = [Fix(44.5, 11.3, 13.9, 90.0, 1.7e9), None, Fix(-1.0, -2.0, None, None, 1.7e9 + 2.5)]

    async def serve(reader, writer):
        session = GpsdSession(writer.write)
        session.report(Fix(9, 9), 0)  # nobody watches yet
        for byte in await reader.readline():
            session.feed(bytes([byte]))
        for fix in sent:
            session.report(fix, fix.time_s if fix else 0)
        writer.close()

    async def read():
        async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
            source = open_source(f"gpsd://127.0.0.1:{server.sockets[0].getsockname()[1]}")
            async with aclosing(source.fixes()) as fixes:
                return [await anext(fixes) for _ in sent]

    assert asyncio.run(read()) == sent


def test_a_call_has_the_links_rate_and_delay_and_stalls_without_coverage():
    async def scenario():
        clock, to_unit = VirtualClock(), []
        with socket.create_server(("127.0.0.1", 0)) as server:
            address = BrokerAddress(*server.getsockname())
            modem = RealModem(Cellular(clock), 0.1, address, to_unit.append, lambda: None)
            await modem.call(1)
            assert to_unit.pop() == wire.Data(1, b"")  # no coverage yet
            modem.set_rates(Rates(1000, 100))
            await modem.call(2)
            broker = server.accept()[0]
        with broker:
            modem.from_unit(wire.Data(2, bytes(948)))  # 1,000 with its headers
            clock.run_until(1.09)
            assert modem.bytes["up"] == 0
            clock.run_until(1.11)
            assert (modem.bytes["up"], broker.recv(2000)) == (1000, bytes(948))

            broker.sendall(b"x" * 48)
            while clock.next_s > 100:
                await asyncio.sleep(0.01)
            modem.set_rates(NO_COVERAGE)
            clock.run_until(100)
            modem.set_rates(Rates(1000, 100))
            clock.run_until(101.09)
            assert not to_unit
            clock.run_until(101.11)
            assert to_unit.pop() == wire.Data(2, b"x" * 48)

            modem.drop()
            await asyncio.sleep(0)
            assert (to_unit, broker.recv(1)) == ([wire.Data(2, b"")], b"")

    asyncio.run(scenario())


@pytest.mark.parametrize(("cost_s", "lag_s"), [(0.125, 0), (0.25, 1.25)])
def test_a_simulation_that_cannot_keep_up_says_so_once(cost_s, lag_s):
    clock, wall, warnings = VirtualClock(), [0.0], []

    def step():
        wall[0] += cost_s
        clock.after(0.125, step)

    clock.after(0, step)
    pacer = Pacer(clock, warnings.append, lambda: wall[0])
    asyncio.run(pacer.run(lambda: clock.now_s >= 1.25))
    assert pacer.max_lag_s == lag_s
    assert (warnings, pacer.late_s) == (([0.625], 0.75) if lag_s else ([], 0))


def test_no_line_of_the_agents_log_is_lost_when_it_rotates(tmp_path):
    unit, lines = UnitFolder(tmp_path), []
    log, agent = EventLog(unit.logs, "car01", max_mb=0.005), AgentProcess(unit, [], None, lines.append)
    for number in range(30):
        log.write("bytes", v2v=number)
        agent.look()
    agent.close()
    log.close()
    assert len(list(unit.logs.iterdir())) > 2
    assert [int(line.rpartition(b" ")[2][:-1]) for line in lines] == list(range(30))


@pytest.mark.parametrize("name", ["../beside", "keys/../../beside", "{}/beside"])
def test_files_stay_in_the_units_folder(tmp_path, name):
    with pytest.raises(UserError, match="outside the unit's folder"):
        wire.write_files(tmp_path / "unit", {name.format(tmp_path): b""})
    assert not (tmp_path / "beside").exists()


def test_a_ticket_survives_retyping_but_not_cutting():
    ticket = Ticket.issue(b"a certificate")
    assert Ticket.parse(f" {ticket}\n".upper()) == ticket
    with pytest.raises(UserError, match="cut short"):
        Ticket.parse(str(ticket)[:-8])


def remote(*settings):
    return load_scenario("convoy", ["cars.car01.real=remote", *settings]).car("car01")


@pytest.mark.parametrize(
    ("written", "address"),
    [(" 127.0.0.2", ("127.0.0.2", 0)), ("127.0.0.2:7400", ("127.0.0.2", 7400)), ("::1", ("::1", 0))],
)
def test_listen_takes_an_address_with_or_without_a_port(written, address):
    assert remote(f"cars.car01.listen={written}").address == address


@pytest.mark.parametrize("written", ["0.0.0.0", "::", "", "eth0", "127.0.0.1/8", "127.0.0.1:70000", None])
def test_a_remote_car_needs_one_named_address(written):
    with pytest.raises(UserError, match="listen"):
        remote(*([] if written is None else [f"cars.car01.listen={written}"]))
