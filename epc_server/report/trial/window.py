"""Cuts one trial out of the fleet's whole record. Cars drive on from one trial into the next."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from epc_server.report.events import Entry, is_car
from epc_server.report.trial.epc_record import Span
from epc_server.report.trial.meter import Meter

EDGE_S = 30.0
"""Nobody starts or stops a whole fleet at once, so a shorter gap at either end is listed only if it
is marked `missing`: there was a record, and we lack it."""


def within(span: Span, entries: Iterable[Entry]) -> Iterator[Entry]:
    standing: defaultdict[str, dict[str, Entry]] = defaultdict(dict)
    meter = Meter()
    for entry in entries:
        if entry["t"] >= span.end_s:
            break
        if entry["t"] < span.start_s:
            for each in meter.read(entry, in_trial=False):
                _remember(standing[each["node"]], each)
            continue
        for kept in standing.values():
            for earlier in kept.values():
                yield from _fitted(span, earlier | {"t": span.start_s})
        standing.clear()
        for each in meter.read(entry, in_trial=True):
            yield from _fitted(span, each)


def _remember(kept: dict[str, Entry], entry: Entry) -> None:
    """What still holds when the trial begins."""
    match entry["event"]:
        case "gap" | "silent":
            for over in (
                ("unit", "midway", "started", "role") if entry["event"] == "gap" else ("started", "role")
            ):
                kept.pop(over, None)
            kept[entry["event"]] = entry
        case "unit" | "midway" | "started" if is_car(entry["node"]):
            kept.pop("role", None)
            kept.pop("silent", None)
            kept[entry["event"]] = entry
        case "role":
            kept.pop("silent", None)
            kept["role"] = entry | {"reason": None}


def _fitted(span: Span, entry: Entry) -> Iterator[Entry]:
    match entry:
        case {"event": "gap", "until": until_s}:
            at_an_edge = entry["t"] == span.start_s or until_s >= span.end_s
            until_s = min(until_s, span.last_s)
            shortest_s = EDGE_S if at_an_edge and not entry.get("missing") else 0
            if until_s - entry["t"] > shortest_s:
                yield entry | {"until": until_s}
            elif entry["t"] > span.start_s:
                yield {"t": entry["t"], "node": entry["node"], "event": "silent"}
        case {"event": "midway"}:
            yield entry | {"event": "unit"}
            yield {"t": entry["t"], "node": entry["node"], "event": "started"}
        case {"base": int(number)} | {"event": "scores", "round": int(number)} if number < span.first_version:
            pass  # a car that had not yet heard of this trial
        case _:
            yield entry
