"""Whom a head takes as members. Tasks are bits; without `clustering.by_tasks` all are 0."""

from collections.abc import Collection, Iterable, Mapping
from functools import reduce
from operator import or_

from fleetlink.config.model_spec import ModelSpec

_BITS = 53  # of a number in a HELLO; later tasks share them


def task_bits(model: ModelSpec, tasks: Collection[str] | None) -> int:
    names = enumerate(sorted(model.tasks))
    return _union(1 << index % _BITS for index, name in names if tasks is None or name in tasks)


def choose_members(own: int, asking: Mapping[str, int], members: Collection[str], most: int) -> list[str]:
    """First come those who bring a task that the cluster would lack, then those who are members already."""
    queue = sorted(asking, key=lambda name: (name not in members, name))
    needed, covered = [], own
    for name in queue:
        if asking[name] & ~covered:
            needed.append(name)
            covered |= asking[name]
    return [*needed, *(name for name in queue if name not in needed)][:most]


def tasks_if_a_member_is_spare(own: int, members: Mapping[str, int]) -> int:
    """What a full head announces. 0 unless `choose_members` would let one member go for a new task."""
    covered, spare = own, False
    for name in sorted(members):
        spare |= not members[name] & ~covered
        covered |= members[name]
    return covered if spare else 0


def _union(bits: Iterable[int]) -> int:
    return reduce(or_, bits, 0)
