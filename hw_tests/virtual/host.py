"""The bench's driver for one core: what the daemon is on a unit."""

import math
from collections.abc import Callable
from functools import lru_cache
from random import Random
from typing import Generic, TypeVar

from epc_server.core.commands import Command
from epc_server.keyholder.core import Admit
from fleetlink.io.driver import Core
from fleetlink.protocol.effects import (
    Compute,
    Effect,
    Log,
    Publish,
    Store,
    Subscribe,
    Train,
    Transmit,
    apply_changes,
)
from fleetlink.protocol.events import Conditions, Event, Heard, Moved, Tick, Trained
from fleetlink.transport import topics
from fleetlink.wire import Stored
from hw_tests.links.cellular import VirtualModem
from hw_tests.virtual.simulation import Simulation

COMPUTE_S = 0.02  # about what a small board takes to decode an update
ASK_AGAIN_S = 0.1
_TICK = Tick()
_heard = lru_cache(maxsize=1)(Heard)  # one event for all who hear a frame


C = TypeVar("C", bound=Core)


class Host(Generic[C]):
    def __init__(
        self,
        simulation: Simulation,
        name: str,
        build: Callable[[Stored, Random], C],
        stored: dict[str, bytes],
        modem: VirtualModem | None,
        v2v: str = "off",
    ) -> None:
        """`v2v` is `udp`, `mqtt` or `off`."""
        self.name = name
        self.stored = stored
        self.modem = modem
        self.core: C | None = None
        """None while the power is off."""
        self.before_effect: Callable[[Host[C], Effect], None] | None = None
        """If this cuts the power, the effect and those after it never happen."""
        self._simulation = simulation
        self._clock = simulation.clock
        self._build = build
        self._v2v = v2v
        self._state: dict[type, Event | Admit] = {}
        self._life = 0  # what an earlier core was waiting for must not reach this one
        self._alarm_s = math.inf

    def power_on(self) -> None:
        if self.core is not None:
            return
        random = Random(f"{self._simulation.seed} {self.name} {self._life}")
        self.core = self._build(self.stored, random)
        self._simulation.record(self.name, "power", on=True)
        self._switch_links(on=True)
        for event in (*self._state.values(), _TICK):
            self.handle(event)

    def power_off(self) -> None:
        """No warning: only what was stored survives."""
        if self.core is None:
            return
        self.core, self._alarm_s = None, math.inf
        self._life += 1
        self._simulation.record(self.name, "power", on=False)
        self._switch_links(on=False)

    def set(self, event: Moved | Conditions | Admit) -> None:
        """Tells the core, and any core that boots later."""
        self._state[type(event)] = event
        self.handle(event)

    def handle(self, event: Event | Command | Admit) -> None:
        core = self.core
        if core is None:
            return
        for effect in self._simulation.signatures.run(core.handle, event, self._clock.now_s):
            if self.before_effect:
                self.before_effect(self, effect)
            if self.core is not core:
                return
            self._carry_out(effect)
        if core.wake_at_s < self._alarm_s:
            self._set_alarm(core.wake_at_s)

    def _carry_out(self, effect: Effect) -> None:
        match effect:
            case Transmit(frame) if self._v2v == "udp":
                self._simulation.radio.send(self.name, frame)
            case Transmit(frame, to) if self.modem:
                self.modem.publish(topics.v2v(to or topics.EVERYONE, self.name), frame)
            case Store(changes):
                apply_changes(self.stored, changes)
            case Log(event, fields):
                self._simulation.record(self.name, event, **fields)
            case Publish(topic, payload) if self.modem:
                self.modem.publish(topic, payload)
            case Subscribe(topic, wanted) if self.modem:
                self.modem.subscribe(topic, wanted)
            case Compute():
                self._clock.after(COMPUTE_S, self._computed, self._life, effect)
            case Train(job):
                self._clock.after(self._simulation.learner.start(self.name, job), self._trained, self._life)

    def _switch_links(self, on: bool) -> None:
        if self._v2v == "udp":
            self._simulation.radio.switch(self.name, self._hear if on else None)
        if self.modem:
            self.modem.switch(self.handle if on else None)

    def _hear(self, frame: bytes) -> None:
        self.handle(_heard(frame))

    def _computed(self, life: int, effect: Compute) -> None:
        if life == self._life:
            self.handle(self._simulation.signatures.run(self._simulation.shared_work.run, effect))

    def _trained(self, life: int) -> None:
        if life != self._life:
            return
        result = self._simulation.learner.finish(self.name)
        if result is None:
            self._clock.after(ASK_AGAIN_S, self._trained, life)
        else:
            self.handle(Trained(result))

    def _set_alarm(self, wake_at_s: float) -> None:
        self._alarm_s = wake_at_s
        self._clock.at(wake_at_s, self._ring, self._life, wake_at_s)

    def _ring(self, life: int, alarm_s: float) -> None:
        if life != self._life or alarm_s != self._alarm_s or self.core is None:
            return
        self._alarm_s, wake_at_s = math.inf, self.core.wake_at_s
        if wake_at_s <= self._clock.now_s:
            self.handle(_TICK)
        else:
            self._set_alarm(wake_at_s)
