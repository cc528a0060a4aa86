"""Times several ways of doing one thing in turns, so that a change in the machine's load meets them all."""

import statistics
from collections.abc import Callable, Mapping


def medians_ms(
    ways: Mapping[str, Callable[[], object]], turns: int, calls_per_turn: int, clock: Callable[[], float]
) -> dict[str, float]:
    times_s: dict[str, list[float]] = {name: [] for name in ways}
    for name in turns * list(ways):
        for _ in range(calls_per_turn):
            began_s = clock()
            ways[name]()
            times_s[name].append(clock() - began_s)
    return {name: 1e3 * statistics.median(taken) for name, taken in times_s.items()}
