"""Carries out a study's runs one after another, and skips those that are done."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from fleetlink.errors import UserError
from fleetlink.io.cluster.joining import Cluster
from fleetlink.io.files import write_atomically
from hw_tests.scenario import load_scenario
from hw_tests.studies.outcome import Outcome


@dataclass(frozen=True)
class StudyRun:
    name: str
    """Its folder."""
    scenario: str
    own: tuple[str, ...]
    """The settings that make it this run. They outrank the user's."""
    usual: tuple[str, ...] = ()
    """The user's outrank these."""


@dataclass(frozen=True)
class Series:
    runs: Sequence[StudyRun]
    overrides: Sequence[str]
    folder: Path

    def __post_init__(self) -> None:
        for pair in self.overrides:
            if _key(pair) != "rounds" and all(_key(pair) in map(_key, run.own) for run in self.runs):
                raise UserError(
                    f"--set {pair}: the study sets this key itself. Use `vehicle-hil run` for that."
                )
        for run in self.runs:
            noted = self._note(run)
            if noted.exists() and noted.read_text() != self._command(run):
                raise UserError(f"{noted.parent} was run with other settings. Remove it, or change --out.")

    def chosen(self, patterns: Sequence[str]) -> list[StudyRun]:
        for pattern in patterns:
            if not any(fnmatch(run.name, pattern) for run in self.runs):
                names = ", ".join(run.name for run in self.runs)
                raise UserError(f"--only {pattern} fits no run. There are: {names}.")
        return [run for run in self.runs if any(fnmatch(run.name, each) for each in patterns or ["*"])]

    def carry_out(self, runs: Sequence[StudyRun], workers: int | Cluster, say: Callable[[str], None]) -> None:
        from hw_tests.virtual import runner
        from hw_tests.virtual.plan import make_plan

        scenarios = [load_scenario(run.scenario, self._settings(run)) for run in runs]  # mistakes show now
        for number, (run, scenario) in enumerate(zip(runs, scenarios, strict=True), 1):
            say(f"{run.name} ({number} of {len(runs)})" + (" is done" if self._done(run) else ""))
            if not self._done(run):
                plan, dealt = make_plan(run.name, scenario)
                self._note(run).parent.mkdir(parents=True, exist_ok=True)
                write_atomically(self._note(run), self._command(run).encode())
                runner.run(plan, dealt, self.folder / run.name, workers, say)

    def outcomes(self) -> Iterator[tuple[str, Outcome]]:
        return ((run.name, Outcome(self.folder / run.name)) for run in self.runs if self._done(run))

    def _done(self, run: StudyRun) -> bool:
        return self._note(run).exists() and (self.folder / run.name / "summary.json").exists()

    def _note(self, run: StudyRun) -> Path:
        return self.folder / run.name / "command.txt"

    def _settings(self, run: StudyRun) -> list[str]:
        return sorted({_key(pair): pair for pair in (*run.usual, *self.overrides, *run.own)}.values())

    def _command(self, run: StudyRun) -> str:
        options = (word for pair in self._settings(run) for word in ("--set", pair))
        return shlex.join(["vehicle-hil", "run", run.scenario, "--out", run.name, *options]) + "\n"


def _key(pair: str) -> str:
    return pair.partition("=")[0].strip()
