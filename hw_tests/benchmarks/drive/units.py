"""Real units of several models side by side: their bytes, their daemons' memory, and their writes to disk."""

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import psutil
import tomli_w

from agent.benchmark.camera import MIB
from agent.trainer import TrainerSettings
from epc_server.report.events import read_events
from fleetlink.config.fleet import FleetSettings
from fleetlink.config.model_spec import ModelSpec
from fleetlink.config.settings import Table, merge
from fleetlink.io.event_log import FILE_NAME
from fleetlink.io.files import read_toml, write_atomically
from hw_tests.benchmarks.drive.workload import Hand
from hw_tests.benchmarks.footprint import ONE_SAMPLE
from hw_tests.benchmarks.tap import Tap, bytes_per_round
from hw_tests.benchmarks.targets import Figures
from hw_tests.benchmarks.writes import on_a_card, written_mb
from hw_tests.local_fleet import LocalFleet

SETTLING_ROUNDS = 2  # until the residuals are those of whole rounds
_CAR = "car0"


class _Fleet:
    """Its allowance for served files is scaled to its pace, so that a round costs what it usually does."""

    def __init__(
        self, stack: ExitStack, folder: Path, pace_s: float, model: ModelSpec, hands: Sequence[Hand]
    ) -> None:
        self._pace_s = pace_s
        cards = stack.enter_context(ExitStack())  # unmounted after the processes have ended
        self.local = local = stack.enter_context(LocalFleet(folder, model))
        self._tap = stack.enter_context(Tap(local.address.port))
        self._first_settings = read_toml(local.fleet.settings_file)
        for number, hand in enumerate(hands):
            local.add_car(f"car{number}", hand)
        self._card = cards.enter_context(on_a_card(local.units[_CAR].path)) if os.geteuid() == 0 else None
        self._set({"min_interval_s": 0.5}, ONE_SAMPLE)
        local.start_epc({"dashboard.enabled": False})
        speed_up = FleetSettings().rounds.min_interval_s / pace_s
        settings = {
            "v2v.link": "off",
            "uplink.broker": self._tap.address,
            "uplink.daily_mb": 1e6,
            "trainer.models_mb_per_hour": TrainerSettings().models_mb_per_hour * speed_up,
        }
        for name in local.units:
            local.start_car(name, settings)
        self._marks: list[tuple[int, float, float | None]] = []
        self._settled_at: int | None = None
        self._served: list[int] = []
        self.figures: Figures = {}

    def advance(self, rounds: int) -> bool:
        """Quick rounds use up the first burst of served files. Then whole rounds are counted.

        The count runs from one rewriting of those files to another, since they are rare and large.
        """
        self.local.check_running()
        car = self.local.car_status(_CAR)
        before, self._served = self._served, [each["round"] for each in car["served"].values()]
        if self._settled_at is None:
            if any(each["why"] == "deferred" for each in car["served"].values()):
                self._set({"min_interval_s": self._pace_s}, {})
                self._settled_at = car["round"] + 1 + SETTLING_ROUNDS
        elif not self.figures and before != self._served and car["round"] >= self._next_mark(rounds):
            self._marks.append((car["round"], time.time(), written_mb(self._card) if self._card else None))
            if len(self._marks) == 2:
                self.figures = self._figures()
        return bool(self.figures)

    def _next_mark(self, rounds: int) -> int:
        return self._marks[0][0] + rounds if self._marks else self._settled_at or 0

    def _figures(self) -> Figures:
        (first, began_s, before_mb), (last, ended_s, after_mb) = self._marks
        events = read_events(self.local.fleet.logs / FILE_NAME)
        closed_at_s = [
            each["t"] for each in events if each["event"] == "round" and first <= each["round"] <= last
        ]
        return {
            "rounds": last - first,
            "round_s": (ended_s - began_s) / (last - first),
            "daemon_mib": psutil.Process(self.local.processes[_CAR].pid).memory_info().rss / MIB,
            "written_mb_per_round": None
            if before_mb is None or after_mb is None
            else (after_mb - before_mb) / (last - first),
            "bytes_per_round": bytes_per_round(self._tap, closed_at_s, len(self.local.units)),
        }

    def _set(self, rounds: Table, training: Table) -> None:
        rounds = {**rounds, "min_vehicles": len(self.local.units)}
        settings = merge(self._first_settings, {"rounds": rounds, "training": training})
        write_atomically(self.local.fleet.settings_file, tomli_w.dumps(settings).encode())


def measure(
    folder: Path, models: Mapping[str, tuple[ModelSpec, Sequence[Hand]]], rounds: int, pace_s: float
) -> Figures:
    with ExitStack() as stack:
        fleets = {name: _Fleet(stack, folder / name, pace_s, *each) for name, each in models.items()}

        def are_done() -> bool:
            done = [fleet.advance(rounds) for fleet in fleets.values()]
            return all(done)

        next(iter(fleets.values())).local.wait_until(
            are_done, "the rounds", 600 + 10 * pace_s * (rounds + 50)
        )
        return {name: fleet.figures for name, fleet in fleets.items()}
