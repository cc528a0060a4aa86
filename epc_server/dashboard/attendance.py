"""A round's attendance, which names every car, cut down to the cars of one page."""

from bisect import bisect_left
from collections.abc import Collection
from sys import intern

from epc_server.folder.listing import MOST_REASONS
from epc_server.report.events import Entry


def compact(entry: Entry) -> Entry:
    """Sorted for `of_cars`, and with one copy of each name for all rounds."""
    missed = {why: sorted(map(intern, names)) for why, names in entry["missed"].items()}
    return entry | {"counted": sorted(map(intern, entry["counted"])), "missed": missed}


def of_cars(entry: Entry, shown: Collection[str]) -> Entry:
    def among(names: list[str]) -> list[str]:
        return [name for name in shown if names[(at := bisect_left(names, name)) : at + 1] == [name]]

    missed = {why: found for why, names in entry["missed"].items() if (found := among(names))}
    counts = sorted(((why, len(names)) for why, names in entry["missed"].items()), key=lambda each: -each[1])
    return entry | {
        "counted": among(entry["counted"]),
        "missed": missed,
        "missed_counts": dict(counts[:MOST_REASONS]),
    }
