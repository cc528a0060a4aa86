"""What a finished run's folder says."""

import json
from pathlib import Path
from typing import Any

from epc_server.report.events import Entry, read_events

_KEPT = (
    "test",
    "test_fault_end",
    "drift_mixed",
    "trained_cut_off",
    "role",
    "update_sent",
    "round",
    "fault",
    "update_trained",
    "version_adopted",
)


class Outcome:
    def __init__(self, folder: Path) -> None:
        self.summary: dict[str, Any] = json.loads((folder / "summary.json").read_bytes())
        self._events = [entry for entry in read_events(folder / "events.jsonl") if entry["event"] in _KEPT]

    @property
    def tasks(self) -> list[str]:
        return list(self.summary["tasks"])

    def events(self, event: str, **fields: object) -> list[Entry]:
        wanted = (fields | {"event": event}).items()
        return [entry for entry in self._events if wanted <= entry.items()]

    def final(self, task: str) -> Entry:
        """The last version's `test` event, on the whole test set."""
        return self.events("test", task=task, final=True)[-1]

    def curve(self, task: str) -> dict[int, Entry]:
        """The `test` events by round, on the curve's share of the test set."""
        return {entry["round"]: entry for entry in self.events("test", task=task, final=False)}

    def kilobytes(self) -> list[str]:
        """Up, down and V2V, per car and round."""
        car_rounds = max(1, self.summary["vehicles"] * self.summary["rounds"])
        return [f"{self.summary['bytes'][link] / car_rounds / 1000:.1f}" for link in LINKS.values()]


LINKS = {"up": "cellular_up", "down": "cellular_down", "V2V": "v2v"}
