"""Everything with a socket: the broker, its envoys, and a listening port for each real unit."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

from agent.hil import cable as wire
from agent.hil.guest import join
from agent.hil.ports import LOOPBACK
from agent.hil.ticket import Ticket
from epc_server.admin.certificates import Authority
from epc_server.admin.models import found_model
from epc_server.core.founding import unit_state
from epc_server.runtime.broker import embedded_broker
from fleetlink.config.address import BrokerAddress
from fleetlink.errors import UserError
from fleetlink.io.tls import CERTIFICATE_FILE, KEY_FILE, tls_context
from fleetlink.protocol.replica import Replica
from hw_tests.realtime import unit_files
from hw_tests.realtime.bridge import Envoy, reading_lists
from hw_tests.realtime.mixed_run import MixedRun
from hw_tests.realtime.real_unit import RealUnit

LOOK_EVERY_S = 0.1
RESULTS_WITHIN_S = 60.0


class Rig:
    def __init__(
        self,
        run: MixedRun,
        folder: Path,
        scratch: Path,
        arrive: Callable[[], None],
        say: Callable[[str], None],
    ) -> None:
        """`folder` gets what local agents print. `scratch` is private, and ends with the run."""
        self._run = run
        self._folder = folder
        self._scratch = scratch
        self._arrive = arrive
        self._say = say
        self._stack = ExitStack()
        self._tasks: list[asyncio.Task[None]] = []
        self._envoys: list[Envoy] = []
        self._authority = Authority.create(scratch)
        self._authority.equip(scratch, "bench", hosts=[LOOPBACK])

    @asynccontextmanager
    async def serving(self, listeners: Mapping[str, socket.socket]) -> AsyncIterator[None]:
        found_model(self._run.plan.model, self._scratch / "models")
        with self._stack:
            try:
                broker = self._start_broker()
                for name, listener in listeners.items():
                    await self._open(name, listener, broker)
                yield
            finally:
                for task in self._tasks:
                    task.cancel()
                await asyncio.gather(*self._tasks, return_exceptions=True)

    def check(self) -> None:
        """Raises what has gone wrong in the background."""
        for task in self._tasks:
            if task.done():
                task.result()

    async def wait_for_units(self, stopped: Callable[[], bool]) -> None:
        run, loop = self._run, asyncio.get_running_loop()
        began_s = loop.time()
        while not stopped():
            self.check()
            missing = [unit for unit in run.units.values() if not unit.ready]
            if not missing and all(envoy.connected.is_set() for envoy in self._envoys):
                return
            for unit in missing:
                car = run.plan.scenario.car(unit.name)
                if car.real == "local" and unit.problem:
                    raise UserError(f"the real unit {unit.name}: {unit.problem}")
                if loop.time() - began_s > car.wait_s and not unit.connected:
                    raise UserError(
                        f"no board joined as {unit.name} within {car.wait_s:g} s (cars.{unit.name}.wait_s)."
                    )
            await asyncio.sleep(LOOK_EVERY_S)

    async def collect_results(self) -> None:
        units, loop = self._run.units.values(), asyncio.get_running_loop()
        deadline_s = loop.time() + RESULTS_WITHIN_S
        for unit in units:
            unit.send(wire.Finish())
        while any(unit.connected for unit in units) and loop.time() < deadline_s:
            await asyncio.sleep(LOOK_EVERY_S)
        for unit in units:
            if not unit.result:
                unit.problem = unit.problem or f"it gave no result within {RESULTS_WITHIN_S:g} s"
                if self._run.plan.scenario.car(unit.name).real == "local":
                    unit.problem += f". See {self._console_of(unit.name)}"

    def _start_broker(self) -> BrokerAddress:
        run, real = self._run, self._run.real
        with socket.create_server((LOOPBACK, 0)) as probe:
            address = BrokerAddress(*probe.getsockname())
        tls = tls_context(self._scratch, server=True)
        largest = Replica.read(run.world.epc.stored).max_parcel_bytes
        self._stack.enter_context(
            embedded_broker(
                address.host, address.port, tls, lambda _name: False, max_parcel_bytes=lambda: largest
            )
        )
        through_broker = {name for name, unit in run.plan.units.items() if unit.v2v.kind == "mqtt"}
        simulated = through_broker.difference(real) if through_broker.intersection(real) else ()
        for name, reads in reading_lists(simulated).items():
            envoy = Envoy(
                run.world.cellular, name, reads, real, address, self._authority, self._scratch, self._arrive
            )
            self._envoys.append(envoy)
            self._spawn(envoy.link.run())
        return address

    async def _open(self, name: str, listener: socket.socket, broker: BrokerAddress) -> None:
        run, scratch = self._run, self._scratch
        state, settings = unit_state(run.world.epc.stored), run.world.pinned(run.plan.units[name])
        folder = unit_files.folder_for(
            run.real[name], run.plan, settings, state, self._authority, scratch / "models", scratch / name
        )
        ticket = Ticket.issue(ssl.PEM_cert_to_DER_cert((scratch / CERTIFICATE_FILE).read_text()))
        unit = RealUnit(
            name, run, ticket.secret, (folder, run.samples(name)), broker, self._arrive, self._say
        )
        run.units[name] = unit
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(scratch / CERTIFICATE_FILE, scratch / KEY_FILE)
        self._stack.callback((await asyncio.start_server(unit.admit, sock=listener, ssl=tls)).close)

        host, port = listener.getsockname()[:2]
        if run.plan.scenario.car(name).real == "local":
            self._spawn(self._host(unit, f"{host}:{port}", ticket))
        else:
            address = f"'[{host}]:{port}'" if ":" in host else f"{host}:{port}"
            self._say(f"Run this on the board that is {name}:\n  vehicle-agent join-bench {address} {ticket}")

    async def _host(self, unit: RealUnit, address: str, ticket: Ticket) -> None:
        """This machine joins just as a board would."""
        self._console_of(unit.name).unlink(missing_ok=True)  # it could be a link to a file of ours
        with self._console_of(unit.name).open("w", buffering=1) as console:
            try:
                await join(address, ticket, partial(print, file=console), console=console)
            except (UserError, OSError) as error:
                unit.problem = unit.problem or str(error)

    def _console_of(self, name: str) -> Path:
        return self._folder / f"{name}.log"

    def _spawn(self, job: Coroutine[Any, Any, None]) -> None:
        self._tasks.append(asyncio.create_task(job))
