"""Starts and ends a scenario's faults."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from hw_tests.scenario import Fault
from hw_tests.virtual.surroundings import Service, Surroundings
from hw_tests.virtual.world import BENCH, World

EPC_RESTART_S = 10.0
_BLOCKS: dict[str, tuple[Service, ...]] = {
    "tunnel": ("gnss", "cellular"),
    "no_cellular": ("cellular",),
    "no_radio": ("radio",),
}


class Faults:
    def __init__(
        self,
        faults: Sequence[Fault],
        world: World,
        surroundings: Surroundings,
        give_samples: Callable[[str, str], None],
        score: Callable[[], None],
    ) -> None:
        """`give_samples(car, owner)` makes a car train on the owner's samples."""
        self.switches: dict[str, Callable[[bool], None]] = {
            name: partial(self._switch_car, name) for name in world.cars
        }
        """Each car's power. A driver adds those of real units."""
        self.real_heads: dict[str, str | None] = {}
        """The head of each real unit, which its driver keeps up to date."""
        self._world = world
        self._surroundings = surroundings
        self._give_samples = give_samples
        self._score = score
        self._cuts = Counter[str]()
        self._at_round: list[tuple[int, Callable[[], None]]] = []
        for fault in faults:
            if fault.at_round:
                self._at_round.append((fault.at_round, partial(self._start, fault)))
            else:
                world.clock.at(fault.at_s or 0, self._start, fault)

    def boot(self, name: str) -> None:
        """A car's first start, which an early fault puts off."""
        if not self._cuts[name]:
            self.switches[name](True)

    def on_round(self, round: int) -> None:
        for number, action in self._at_round:
            if number <= round:
                self._world.clock.after(0, action)
        self._at_round = [(number, action) for number, action in self._at_round if number > round]

    def _start(self, fault: Fault) -> None:
        clock, victims = self._world.clock, self._victims(fault)
        self._apply(fault, victims, True)
        if fault.until_round:
            self._at_round.append((fault.until_round, partial(self._apply, fault, victims, False)))
        elif fault.for_s or fault.kind == "epc_restart":
            clock.after(fault.for_s or EPC_RESTART_S, self._apply, fault, victims, False)
        if fault.every_s:
            clock.after(fault.every_s, self._start, fault)

    def _victims(self, fault: Fault) -> list[str]:
        if fault.car == "all":
            return list(self._surroundings.fixes)
        if fault.car != "head":
            return [fault.car or self._world.epc.name]
        heads = Counter(host.core.election.head for host in self._world.cars.values() if host.core)
        heads.update(self.real_heads.values())
        alive = [name for name, _ in heads.most_common() if name and not self._cuts[name]]
        if not alive:
            self._world.record(BENCH, "fault", what=f"{fault.kind} found no head")
        return alive[:1]

    def _apply(self, fault: Fault, victims: list[str], active: bool) -> None:
        if fault.score and not active:
            self._score()
        for name in victims:
            self._world.record(
                BENCH, "fault", what=fault.kind if active else f"{fault.kind} over", vehicle=name
            )
            if fault.like:
                self._give_samples(name, fault.like if active else name)
            elif fault.kind in _BLOCKS:
                for service in _BLOCKS[fault.kind]:
                    self._surroundings.block(name, service, active)
            else:
                self._cuts[name] += 1 if active else -1
                switch = self._switch_epc if fault.kind == "epc_restart" else self.switches[name]
                switch(not self._cuts[name])

    def _switch_car(self, name: str, on: bool) -> None:
        host = self._world.cars[name]
        (host.power_on if on else host.power_off)()

    def _switch_epc(self, on: bool) -> None:
        """The broker is embedded, so it goes down too."""
        (self._world.epc.power_on if on else self._world.epc.power_off)()
        self._world.cellular.switch_broker(on)
