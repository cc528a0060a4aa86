"""A host with a clock of its own, whose power can fail between any two effects."""

from collections.abc import Callable
from typing import Any

from epc_server.core.commands import Command
from epc_server.keyholder.core import Admit
from fleetlink.protocol.effects import Effect, Log, Publish, Store, Transmit
from fleetlink.protocol.events import Event
from hw_tests.clock import VirtualClock
from hw_tests.virtual.host import Host
from hw_tests.virtual.simulation import Simulation
from hw_tests.virtual.world import World


class _OwnClock(VirtualClock):
    def __init__(self, common: VirtualClock) -> None:
        self._common = common
        self.ahead_s = 0.0

    @property
    def now_s(self) -> float:  # type: ignore[override]
        return self._common.now_s + self.ahead_s

    def at(self, time_s: float, action: Callable[..., object], *arguments: Any) -> None:
        # A little late, so that rounding never rings an alarm before its time.
        self._common.at(time_s - self.ahead_s + 1e-6, action, *arguments)


class FrailHost(Host[Any]):
    def __init__(self, simulation: Simulation, *arguments: Any) -> None:
        super().__init__(simulation, *arguments)
        self._clock = self._own_clock = _OwnClock(simulation.clock)
        self.fails_at: Callable[[FrailHost, Effect, bool], bool] = lambda *_: False
        """Asked before each store and send, and told whether this step has stored already."""
        self.on_effect: Callable[[FrailHost, Effect], None] = lambda *_: None
        self._stored = self._failed = False

    def power_on(self) -> None:
        if self.core is None:
            self._own_clock.ahead_s = -self._simulation.clock.now_s  # a monotonic clock starts anew
        super().power_on()

    def jump(self, seconds: float) -> None:
        self._own_clock.ahead_s += seconds

    def handle(self, event: Event | Command | Admit) -> None:
        self._stored = self._failed = False
        super().handle(event)
        if self._failed:
            self.power_off()

    def _carry_out(self, effect: Effect) -> None:
        if not self._failed and isinstance(effect, Store | Publish | Transmit):
            self._failed = self.fails_at(self, effect, self._stored)
        # The audit learns from the log what was stored, so those lines outlive the power.
        if not self._failed or (self._stored and isinstance(effect, Log)):
            self._stored = self._stored or isinstance(effect, Store)
            super()._carry_out(effect)
            self.on_effect(self, effect)


class FrailWorld(World):
    host_type = FrailHost
