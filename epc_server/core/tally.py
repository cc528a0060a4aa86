"""Each car's bytes and trained updates in this trial. A car itself counts from its start or enrolment."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from fleetlink.protocol.effects import Effects
from fleetlink.protocol.messages import LINKS, Report
from fleetlink.wire import Message, Stored, pack, unpack

KEY = "tally/"
_MOST_BYTES = (1 << 63) - 1  # what can be stored, whatever a car claims


def bytes_since(before: Mapping[str, int], now: Mapping[str, int]) -> dict[str, int]:
    """Between two readings of an agent's totals. If one has fallen, the agent has restarted."""
    added = {link: now.get(link, 0) - before.get(link, 0) for link in LINKS}
    return added if min(added.values()) >= 0 else {link: now.get(link, 0) for link in LINKS}


class Tally(Message, frozen=True):
    bytes: dict[str, int] = {}  # noqa: RUF012
    last_reading: dict[str, int] = {}  # noqa: RUF012
    trained_ever: int = 0
    trained_before: int = 0
    first_version: int | None = None
    """Of this trial, if the car took part in an earlier one."""

    @property
    def trained(self) -> int:
        return max(self.trained_ever - self.trained_before, 0)

    def after(self, report: Report) -> "Tally":
        tally = replace(self, trained_ever=report.updates_trained)
        if self.first_version is not None:  # one update to a version, so any more are of the old trial
            most = max(report.round - self.first_version + 1, 0)
            tally = replace(tally, trained_before=max(self.trained_before, report.updates_trained - most))
        if not report.link_bytes:
            return tally
        added = bytes_since(self.last_reading, report.link_bytes)
        return replace(
            tally,
            bytes={link: min(self.bytes.get(link, 0) + added[link], _MOST_BYTES) for link in LINKS},
            last_reading={link: report.link_bytes.get(link, 0) for link in LINKS},
        )


def stored_tally(stored: Stored, name: str) -> Tally:
    tally = stored.get(KEY + name)
    report = stored.get(f"report/{name}") if tally is None else None
    return tally_of(tally, None if report is None else unpack(report, Report))


def tally_of(packed: bytes | None, report: Report | None) -> Tally:
    if packed is not None:
        return unpack(packed, Tally)
    return Tally() if report is None else Tally().after(report)  # release 0.1 kept only the report


class Tallies:
    def __init__(self, stored: Stored, out: Effects) -> None:
        self._stored = stored
        self._out = out
        self._unsaved: dict[str, Tally] = {}

    def on_report(self, report: Report) -> int:
        """Returns how many updates the car has trained in this trial."""
        tally = self._unsaved[report.vehicle] = self._of(report.vehicle).after(report)
        return tally.trained

    def begin_trial(self, names: Iterable[str], first_version: int) -> None:
        for name in names:
            old = self._of(name)
            self._unsaved[name] = replace(
                old,
                bytes=dict.fromkeys(old.bytes, 0),
                trained_before=old.trained_ever,
                first_version=first_version,
            )

    def save(self) -> None:
        for name, tally in self._unsaved.items():
            self._out.store(KEY + name, pack(tally))
        self._unsaved.clear()

    def _of(self, name: str) -> Tally:
        return self._unsaved.get(name) or stored_tally(self._stored, name)
