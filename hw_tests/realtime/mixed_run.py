"""A fleet of simulated cars and real units, and what the summary says of the real ones."""

import secrets
from pathlib import Path
from typing import Any

from agent.hil import cable as wire
from epc_server.report.run import Run
from fleetlink.security.identity import SECRET_BYTES
from hw_tests.learning.data import Dealt
from hw_tests.learning.methods import figure_names
from hw_tests.learning.workers import Workers
from hw_tests.mobility.traffic import Traffic
from hw_tests.realtime import outfit
from hw_tests.realtime.seat import Seat
from hw_tests.virtual.fleet_run import FleetRun
from hw_tests.virtual.journal import Journal
from hw_tests.virtual.plan import Plan


class MixedRun(FleetRun):
    def __init__(
        self, plan: Plan, dealt: Dealt, traffic: Traffic, workers: Workers, journal: Journal
    ) -> None:
        self.seats: dict[str, Seat] = {}
        self.cut_short: str | None = None
        self._dealt = dealt
        self._owners: dict[str, str] = {}
        # Keys that leave this process must not follow from the scenario's seed.
        super().__init__(plan, traffic, workers, journal, secrets.token_bytes(SECRET_BYTES))
        self.trainers.blocking = False

    @property
    def cars_behind(self) -> list[str]:
        real = [name for name, seat in self.seats.items() if seat.on and not self._is_current(seat)]
        return sorted(super().cars_behind + real)

    @property
    def problem(self) -> str | None:
        lost = (f"the real unit {name}: {seat.problem}" for name, seat in self.seats.items() if seat.problem)
        return self.cut_short or "; ".join(lost) or super().problem

    @property
    def done(self) -> bool:
        return super().done or self.problem is not None

    def samples(self, owner: str) -> wire.Samples:
        return outfit.samples_for(self._dealt.train.get(owner, {}))

    def take_results(self, scratch: Path) -> None:
        """Before `finish`, so that the final scores cover the real units."""
        for name, seat in self.seats.items():
            if seat.result:
                owner = self._owners.get(name, name)
                samples = self._dealt.train.get(owner, {})
                kept = outfit.learnt_by(seat.result, self.plan.model, samples, scratch / f"result-{name}")
                self.trainers.add(name, owner, kept)
            about = seat.about | {key: value for key, value in self._ending_of(seat).items() if value != ""}
            self.world.record(name, "unit", **about)

    def figures(self, logged: Run) -> dict[str, Any]:
        return {name: self._ending_of(seat) | _deeds(name, logged) for name, seat in self.seats.items()}

    def _ending_of(self, seat: Seat) -> dict[str, Any]:
        assert seat.ready
        return {
            "real": self.plan.scenario.car(seat.name).real,
            "board": seat.about.get("board") or seat.ready.board,
            "software": seat.ready.software,
            "round": seat.result.round if seat.result else seat.round,
            "encoder_sha256": seat.result.encoder_sha256 if seat.result else "",
            "has_fleet_encoder": seat.result is not None and self._is_current(seat),
            "problem": seat.problem or "",
        }

    def _is_current(self, seat: Seat) -> bool:
        if seat.result:
            return seat.result.encoder_sha256 == self.version.sha256.hex()
        return seat.round == self.version.number

    def _give_samples(self, car: str, owner: str) -> None:
        if car in self.seats:
            self._owners[car] = owner
            self.seats[car].send(self.samples(owner))
        else:
            super()._give_samples(car, owner)


def blank_figures(name: str, plan: Plan) -> dict[str, Any]:
    """The keys that an expectation may name."""
    tasks = {task: dict.fromkeys(figure_names(plan.model.tasks[task])) for task in plan.tasks.get(name, ())}
    return {"round": 0, "has_fleet_encoder": False} | _deeds(name, Run()) | {"tasks": tasks}


def _deeds(name: str, logged: Run) -> dict[str, Any]:
    seconds = logged.clusters.cars[name].seconds
    updates = [update for update in logged.updates.all.values() if update.vehicle == name]
    tasks: dict[str, dict[str, float]] = {}
    for (task, measure), value in logged.accuracy.cars[name].items():
        tasks.setdefault(task, {})[measure] = value
    return {
        "member_s": round(seconds["CM"], 1),
        "head_s": round(seconds["CH"], 1),
        "updates_trained": len(updates),
        "updates_counted": sum(update.fate == "counted" for update in updates),
        "bytes": logged.links.of(name),
        "tasks": tasks,
    }
