"""Finds a car that spoils sums, without reading any update: it leaves suspects out, a batch at a time."""

import hashlib
from collections.abc import Collection, Iterable, Mapping, Set

from fleetlink.protocol.effects import Effects
from fleetlink.protocol.messages import Doubt
from fleetlink.wire import Message, Stored, pack, unpack

KEY = "masked_suspects"
BARRED_FOR = 100  # versions; a cunning car can get an honest one blamed, so it is not for good
SUSPECTED = "it is left out for a round, to find the car that spoils the masked sums"
DOUBTED = "it is in doubt, and a masked update cannot be weighed down"
BARRED = f"its masked updates spoil the sums, so it is left out for {BARRED_FOR} rounds"


class _Search(Message, frozen=True):
    batches: list[list[str]] = []  # noqa: RUF012
    """The first takes part, and the others wait for their turn."""
    barred: dict[str, int] = {}  # noqa: RUF012
    """Until which version."""


class Suspects:
    def __init__(self, stored: Stored, out: Effects) -> None:
        self._out = out
        self._search = unpack(stored[KEY], _Search) if KEY in stored else _Search()

    def left_out(self, learning: Set[str], doubts: Mapping[str, Doubt], least_group: int) -> dict[str, str]:
        """With the reasons. Where too few cars would remain, the least suspect are let in."""
        reasons = {name: SUSPECTED for batch in self._search.batches[1:] for name in batch}
        reasons |= {name: DOUBTED for name, doubt in doubts.items() if doubt.trust < 1}
        reasons |= dict.fromkeys(self._search.barred, BARRED)
        absent = [name for name in reasons if name in learning]
        for name in absent[: max(least_group - len(learning) + len(absent), 0)]:
            del reasons[name]
        return reasons

    def on_sound(self, vehicles: Set[str], number: int) -> None:
        first, *others = self._search.batches or [[]]
        barred = {name: until for name, until in self._search.barred.items() if until > number}
        self._keep([*others, first], barred, without=vehicles)

    def on_spoilt(self, vehicles: Set[str], number: int) -> None:
        """`vehicles` are those in the sum, and the heads that added to it."""
        if not vehicles.isdisjoint(self._search.barred):
            return
        suspects = {name for batch in self._search.batches for name in batch} & vehicles or vehicles
        if len(suspects) == 1:
            self.bar(suspects, number)
            return
        drawn = sorted(suspects, key=lambda name: hashlib.sha256(pack((name, number))).digest())
        others = [[name for name in batch if name not in suspects] for batch in self._search.batches]
        self._keep([*others[1:], *others[:1], drawn[::2], drawn[1::2]], self._search.barred)

    def bar(self, vehicles: Collection[str], number: int) -> None:
        for name in vehicles:
            self._out.log("barred", vehicle=name, until=number + BARRED_FOR)
        barred = self._search.barred | dict.fromkeys(vehicles, number + BARRED_FOR)
        self._keep([[name for name in batch if name not in barred] for batch in self._search.batches], barred)

    def forget(self, vehicles: Set[str]) -> None:
        self._keep(self._search.batches, self._search.barred, without=vehicles)

    def _keep(
        self, batches: Iterable[list[str]], barred: dict[str, int], without: Set[str] = frozenset()
    ) -> None:
        rest = ([name for name in batch if name not in without] for batch in batches)
        search = _Search(
            [*filter(None, rest)], {name: barred[name] for name in barred if name not in without}
        )
        if search != self._search:
            self._search = search
            self._out.store(KEY, None if search == _Search() else pack(search))
