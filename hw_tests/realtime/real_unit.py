"""A car's place on the road and on the links, held by a real unit at the other end of a cable."""

import asyncio
import hmac
import time
from collections.abc import Callable
from contextlib import closing, suppress

import msgspec

from agent.hil import cable as wire
from fleetlink.config.address import BrokerAddress
from hw_tests.realtime.gpsd import GpsdSession
from hw_tests.realtime.modem import RealModem
from hw_tests.virtual.fleet_run import FleetRun
from hw_tests.virtual.journal import Entry

JOIN_BYTES = 100
JOIN_WITHIN_S = 30.0
FIX_EVERY_S = 1.0
_BENCH_KNOWS_BETTER = ("bytes", "position")


class RealUnit:
    def __init__(
        self,
        name: str,
        run: FleetRun,
        secret: bytes,
        first_messages: tuple[wire.Folder, wire.SampleFiles],
        broker: BrokerAddress,
        arrive: Callable[[], None],
        say: Callable[[str], None],
    ) -> None:
        self.name = name
        self.ready: wire.Ready | None = None
        self.result: wire.Result | None = None
        self.problem: str | None = None
        """Why the unit is gone. Until the run starts, it may come again."""
        self.on = False
        self.round = 0
        self.about: Entry = {}
        """What the agent has logged of itself and its board."""
        self._run = run
        self._secret = secret
        self._first_messages = first_messages
        self._arrive = arrive
        self._say = say
        self._cable: wire.Cable | None = None
        self._started = False
        self._receivers: dict[int, GpsdSession] = {}
        cellular = run.world.cellular
        self._modem = RealModem(cellular, run.plan.scenario.cellular.delay_s, broker, self.send, arrive)
        cellular.modems[name] = self._modem
        run.faults.switches[name] = self._switch

    @property
    def connected(self) -> bool:
        return self._cable is not None

    def start(self) -> None:
        self._started = True
        self._run.clock.after(0, self._run.faults.boot, self.name)
        self._run.clock.after(0, self._report_fix)

    def send(self, message: wire.Message) -> None:
        if self._cable:
            self._cable.send(message)

    async def admit(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # asyncio would print a cancelled handler's traceback.
        with closing(writer), suppress(wire.Unplugged, asyncio.TimeoutError, asyncio.CancelledError):
            cable = wire.Cable(reader, writer)
            join = await asyncio.wait_for(cable.receive(JOIN_BYTES), JOIN_WITHIN_S)
            if not (isinstance(join, wire.Join) and hmac.compare_digest(join.secret, self._secret)):
                cable.send(wire.Failed("the ticket is mistyped. Copy the whole command."))
            elif self._cable or self._started:
                cable.send(wire.Failed(f"another unit has taken the place of {self.name}."))
            else:
                await self._serve(cable)

    async def _serve(self, cable: wire.Cable) -> None:
        self._cable, self.problem = cable, None
        for message in self._first_messages:
            cable.send(message)
        try:
            while not (self.result or self.problem):
                await self._take(await cable.receive())
        except wire.Unplugged as error:
            self.problem = f"the bench lost it ({error})"
        finally:
            self._cable = None
            if not (self.result or self.problem):
                self.problem = "the bench could not serve it"
            self._modem.drop()
        if not self._started:
            self.ready = None
            self._say(f"{self.name} left before the start: {self.problem}")

    async def _take(self, message: wire.Message) -> None:
        self._arrive()
        match message:
            case wire.RadioFrame(frame) if self.on:
                self._run.radio.send(self.name, frame)
            case wire.Data(stream, b"") if stream in self._receivers:
                del self._receivers[stream]
            case wire.Data(stream, data) if stream in self._receivers:
                self._receivers[stream].feed(data)
            case wire.Data():
                self._modem.from_unit(message)
            case wire.Open(stream, "gpsd"):
                self._receivers[stream] = GpsdSession(lambda data: self.send(wire.Data(stream, data)))
            case wire.Open(stream):
                await self._modem.call(stream)
            case wire.Logged(line):
                with suppress(msgspec.DecodeError):  # a power cut may leave half a line
                    self._logged(msgspec.json.decode(line, type=Entry))
            case wire.Ready() if not self.ready:
                self.ready = message
                self._say(f"{self.name} is a real unit: {message.software} on {message.board}")
            case wire.Result():
                self.result = message
            case wire.Failed(reason):
                self.problem = reason

    def _logged(self, entry: Entry) -> None:
        """On the bench's clock, since a board's own may say anything."""
        event = entry["event"]
        fields = {key: value for key, value in entry.items() if key not in ("t", "node", "event")}
        if event in ("started", "version_adopted"):
            self.round = fields["round"]
        if event in ("started", "role", "power"):
            self._run.faults.real_heads[self.name] = fields.get("head")
        if event == "unit":
            self.about = fields
        elif event not in _BENCH_KNOWS_BETTER:
            self._run.world.record(self.name, event, **fields)
        if news := _news(event, fields):
            self._say(f"{self._run.clock.now_s:.0f} s   {self.name} {news}")

    def _switch(self, on: bool) -> None:
        if on != self.on:
            self.on = on
            self._run.radio.switch(
                self.name, (lambda frame: self.send(wire.RadioFrame(frame))) if on else None
            )
            self.send(wire.Power(on))
            self._modem.drop()

    def _report_fix(self) -> None:
        for receiver in self._receivers.values():
            receiver.report(self._run.surroundings.fixes[self.name], time.time())
        self._run.clock.after(FIX_EVERY_S, self._report_fix)


def _news(event: str, fields: Entry) -> str | None:
    """What somebody who watches their own unit wants to be told."""
    match event, fields:
        case "role", {"role": "CM"}:
            return f"is a member of {fields['head']}'s cluster"
        case "role", {"role": "CH"}:
            return "is a head"
        case "role", {"reason": reason} if reason != "started":
            return f"is on its own ({reason.replace('_', ' ')})"
        case "power", {"on": on}:
            return "has power" if on else "has lost power"
        case "waiting_for", {"reasons": reasons} if reasons:
            return "waits for " + "; ".join(reasons)
        case "training_failed", {"reason": reason}:
            return f"could not train: {reason}"
    return None
