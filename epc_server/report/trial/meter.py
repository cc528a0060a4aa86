"""Turns each agent's totals since its start into its car's totals since the trial's start."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from epc_server.core.tally import bytes_since
from epc_server.report.events import Entry
from fleetlink.protocol.messages import LINKS


@dataclass
class _Record:
    """One witness's count of all that a car has ever sent."""

    total: Counter[str] = field(default_factory=Counter)
    last: Entry | None = field(default_factory=dict)
    """None if the record begins in the middle of an agent's run."""

    def read(self, reading: Entry) -> None:
        if self.last is not None:
            self.total.update(bytes_since(self.last, reading))
        self.last = reading


@dataclass
class _Car:
    own: _Record = field(default_factory=_Record)
    reported: _Record = field(default_factory=_Record)
    uploaded: int = 0
    """The contributions that it has logged since its last totals."""
    ever: Counter[str] = field(default_factory=Counter)
    before_the_trial: Counter[str] = field(default_factory=Counter)


class Meter:
    """A power cut takes the end of a unit's log, and a car out of touch reports nothing.

    Either record can only fall short, so the higher one holds.
    """

    def __init__(self) -> None:
        self._cars: defaultdict[str, _Car] = defaultdict(_Car)

    def read(self, entry: Entry, in_trial: bool) -> Iterator[Entry]:
        """The entry, with the car's totals in place of or after one that tells of bytes."""
        event, car = entry["event"], self._cars[entry["node"]]
        if event != "bytes":
            yield entry
        match entry:
            case {"event": "unit" | "midway"}:
                car.own, car.uploaded = _Record(car.ever.copy(), {} if event == "unit" else None), 0
            case {"event": "contribution_sent", "bytes": int(size)}:
                car.uploaded += size
            case {"event": "bytes"}:
                car.own.read(entry)
                car.uploaded = 0
            case {"event": "reported", "bytes": dict(reading)}:
                car.reported.read(reading)
            case _:
                return
        ever = car.ever | car.reported.total | (car.own.total + Counter(cellular_up=car.uploaded))
        has_news, car.ever = ever != car.ever, ever
        if not in_trial:
            car.before_the_trial = ever
        elif has_news or event == "bytes" or (event == "reported" and not car.own.total):
            totals = {link: ever[link] - car.before_the_trial[link] for link in LINKS}
            yield {"t": entry["t"], "node": entry["node"], "event": "bytes", **totals}
