"""One car's story in the running trial. The log is read for it only once somebody has selected it."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from epc_server.core.tally import bytes_since
from epc_server.dashboard.tail import ENVELOPE_BYTES, LogTail
from epc_server.report.events import MALFORMED, Entry, parse_events
from epc_server.report.run import Run
from epc_server.report.stories import story
from epc_server.report.trial.epc_record import HeardCars

_OF_THE_FLEET = re.compile(rb'"event": ?"(run|round|reissued)"')


class CarLog:
    def __init__(self, folder: Path, name: str) -> None:
        self._name = name
        self._tail = LogTail(folder)
        self._reading: dict[str, int] = {}
        self._begin(None)

    def story(self) -> dict[str, Any]:
        quoted = f'"{self._name}"'.encode()
        for line in self._tail.new_lines():
            if quoted in line or _OF_THE_FLEET.search(line, 0, ENVELOPE_BYTES):
                with suppress(*MALFORMED):
                    for entry in parse_events([line]):
                        for own in self._of_the_car(entry):
                            self._run.take(own)
        return story(self._run, self._name, self._run.updates.by_car()[self._name])

    def _begin(self, trial: int | None) -> None:
        self._trial, self._first_version = trial, 0
        self._run, self._heard, self._sent = Run(), HeardCars(), Counter[str]()

    def _of_the_car(self, entry: Entry) -> Iterator[Entry]:
        """What the trial's report would have of it, without its pack."""
        if entry["event"] == "run" and entry["trial"] != self._trial:
            self._begin(entry["trial"])
        yield from self._heard.gone_silent(entry["t"])
        match entry:
            case {"vehicle": name} if name != self._name:
                pass
            case {"event": "reissued", "reason": "new trial"}:
                self._first_version = entry["round"]
            case {"event": "scores"} if entry["round"] < self._first_version:
                pass
            case {"event": "attendance"}:
                missed = {why: [self._name] for why, names in entry["missed"].items() if self._name in names}
                yield entry | {"missed": missed}
            case {"event": "heard"}:
                yield from self._heard.as_own_events(entry | {"position": None})
                if entry["bytes"]:
                    self._sent.update(bytes_since(self._reading, entry["bytes"]))
                    self._reading = entry["bytes"]
                    yield {"t": entry["t"], "node": self._name, "event": "bytes", **self._sent}
            case _:
                yield entry
