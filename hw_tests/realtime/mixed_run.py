"""A fleet of simulated cars and real units, and what the summary says of the real ones."""

import secrets
from pathlib import Path
from typing import Any

from agent.hil import cable as wire
from epc_server.report.run import Run
from fleetlink.security.identity import SECRET_BYTES
from hw_tests.learning.data import Dealt
from hw_tests.learning.scoring import figure_names
from hw_tests.learning.workers import Workers
from hw_tests.mobility.traffic import Traffic
from hw_tests.realtime import unit_files
from hw_tests.realtime.real_unit import RealUnit
from hw_tests.virtual.fleet_run import FleetRun
from hw_tests.virtual.journal import Journal
from hw_tests.virtual.plan import Plan


class MixedRun(FleetRun):
    def __init__(
        self, plan: Plan, dealt: Dealt, traffic: Traffic, workers: Workers, journal: Journal
    ) -> None:
        self.units: dict[str, RealUnit] = {}
        self.cut_short: str | None = None
        self._dealt = dealt
        self._owners: dict[str, str] = {}
        # Keys that leave this process must not follow from the scenario's seed.
        super().__init__(plan, traffic, workers, journal, secrets.token_bytes(SECRET_BYTES))
        self.trainers.blocking = False

    @property
    def cars_behind(self) -> list[str]:
        real = [name for name, unit in self.units.items() if unit.on and not self._is_current(unit)]
        return sorted(super().cars_behind + real)

    @property
    def problem(self) -> str | None:
        lost = (f"the real unit {name}: {unit.problem}" for name, unit in self.units.items() if unit.problem)
        return self.cut_short or "; ".join(lost) or super().problem

    @property
    def done(self) -> bool:
        return super().done or self.problem is not None

    def samples(self, owner: str) -> wire.SampleFiles:
        return unit_files.samples_for(self._dealt.train.get(owner, {}), self.plan.model)

    def take_results(self, scratch: Path) -> None:
        """Before `finish`, so that the final scores cover the real units."""
        for name, unit in self.units.items():
            if unit.result:
                owner = self._owners.get(name, name)
                samples = self._dealt.train.get(owner, {})
                kept = unit_files.learnt_by(unit.result, self.plan.model, samples, scratch / f"result-{name}")
                self.trainers.add(name, owner, kept)
            about = unit.about | {key: value for key, value in self._ending_of(unit).items() if value != ""}
            self.world.record(name, "unit", **about)

    def figures(self, logged: Run) -> dict[str, Any]:
        return {name: self._ending_of(unit) | _deeds(name, logged) for name, unit in self.units.items()}

    def _ending_of(self, unit: RealUnit) -> dict[str, Any]:
        assert unit.ready
        return {
            "real": self.plan.scenario.car(unit.name).real,
            "board": unit.about.get("board") or unit.ready.board,
            "software": unit.ready.software,
            "round": unit.result.round if unit.result else unit.round,
            "encoder_sha256": unit.result.encoder_sha256 if unit.result else "",
            "has_fleet_encoder": unit.result is not None and self._is_current(unit),
            "problem": unit.problem or "",
        }

    def _is_current(self, unit: RealUnit) -> bool:
        if unit.result:
            return unit.result.encoder_sha256 == self.version.sha256.hex()
        return unit.round == self.version.number

    def _give_samples(self, car: str, owner: str) -> None:
        if car in self.units:
            self._owners[car] = owner
            self.units[car].send(self.samples(owner))
        else:
            super()._give_samples(car, owner)


def blank_figures(name: str, plan: Plan) -> dict[str, Any]:
    """The keys that an expectation may name."""
    tasks = {task: dict.fromkeys(figure_names(plan.model.tasks[task])) for task in plan.tasks.get(name, ())}
    return {"round": 0, "has_fleet_encoder": False} | _deeds(name, Run()) | {"tasks": tasks}


def _deeds(name: str, logged: Run) -> dict[str, Any]:
    seconds = logged.clusters.cars[name].seconds
    updates = [update for update in logged.updates.all.values() if update.vehicle == name]
    tasks: dict[str, dict[str, float | None]] = {}
    for series in logged.scores.series:
        if name in series.cars:
            tasks.setdefault(series.task, {})[series.measure] = series.cars[name]
    return {
        "member_s": round(seconds["CM"], 1),
        "head_s": round(seconds["CH"], 1),
        "updates_trained": len(updates),
        "updates_counted": sum(update.fate == "counted" for update in updates),
        "bytes": logged.links.of(name),
        "tasks": tasks,
    }
