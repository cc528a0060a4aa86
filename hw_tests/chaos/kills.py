"""Real processes, killed at random moments of their work and then given a full disk."""

import signal
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import psutil

from agent import Predictor
from agent.samples import Batch
from agent.samples.store.sample_store import SampleStore
from agent.trainer.decoders import load_decoders
from epc_server.report import read_events
from fleetlink.config.model_spec import ModelSpec, PartSpec, TaskSpec
from fleetlink.errors import UserError
from fleetlink.io.event_log import FILE_NAME
from fleetlink.io.store import StateStore
from fleetlink.protocol.replica import Replica
from hw_tests.chaos.disk import fill
from hw_tests.local_fleet import BROKER, EPC, LocalFleet

CARS = ("car1", "car2")
TASK = "bars"
MODEL = ModelSpec(
    "bars",
    {TASK: TaskSpec(shape=(8, 8), classes=("left", "middle", "right"), augment=False)},
    {"camera": PartSpec("conv", {"widths": [8], "features": 16}, (8, 8, 1))},
)
# Rounds follow each other at once, so that a random moment is likely to fall in a write.
EPC_SETTINGS = {
    "rounds.min_interval_s": 0.2,
    "rounds.deadline_s": 4,
    "training.steps": 2,
    "dashboard.enabled": False,
}
CAR_SETTINGS = {
    "position.source": "fixed:44.49,11.33,10,90",
    "clustering.hello_interval_s": 0.2,
    "clustering.settle_s": 0.4,
}
KILL_WITHIN_S = 0.4


def bars(count: int, seed: int) -> Batch:
    random = np.random.default_rng(seed)
    y = random.integers(0, 3, count)
    x = random.integers(0, 100, (count, 8, 8), np.uint8)
    x[np.arange(count), :, 1 + 3 * y] += 150
    return Batch(x, y, np.arange(count))


class Campaign:
    """Raises `UserError` at the first thing that is lost or unreadable."""

    def __init__(self, fleet: LocalFleet, seed: int) -> None:
        self.kills = Counter[str]()
        self.answers = 0
        self._fleet = fleet
        self._random = Random(seed)
        self._highest: dict[str, int] = {}
        self._inference_fault: Exception | None = None
        for number, name in enumerate(CARS):
            fleet.add_car(name, {TASK: bars(60, number)})
        fleet.start_epc(EPC_SETTINGS)
        for name in CARS:
            fleet.start_car(name, CAR_SETTINGS)

    @contextmanager
    def predicting(self) -> Iterator[None]:
        """The cars' own software, which must be answered throughout."""
        predictors = [Predictor(unit.path, TASK) for unit in self._fleet.units.values()]
        done, x = threading.Event(), bars(1, 0).x

        def predict() -> None:
            try:
                while not done.wait(0.05):
                    for predictor in predictors:
                        np.testing.assert_allclose(predictor.predict(x).sum(), 1, rtol=1e-3)
                        self.answers += 1
            except Exception as error:
                self._inference_fault = error

        thread = threading.Thread(target=predict)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def kill(self, count: int, say: Callable[[str], None]) -> None:
        """In volleys. Between two, the fleet must get back to work by itself."""
        fleet = self._fleet
        while (left := count - self.kills.total()) > 0:
            self.await_rounds()
            targets = [*fleet.processes, *(f"trainer of {name}" for name in CARS)]
            self._random.shuffle(targets)
            for target in targets[: min(left, self._random.randint(2, len(targets)))]:
                time.sleep(self._random.uniform(0, KILL_WITHIN_S))
                self._kill(target)
            self.check()
            for name in (BROKER, EPC, *CARS):
                if name in targets and name not in fleet.processes:
                    fleet.start(name)
            say(f"{self.kills.total()} kills, round {self._highest['the round of epc']}")
        self.await_rounds()

    def fill_disk(self, disk: Path) -> None:
        """A car is also killed and started on it."""
        fleet = self._fleet

        def all_say_why() -> bool:
            fill(disk)
            statuses = [fleet.epc_status(), *map(fleet.car_status, CARS)]
            return all(each["running"] and "disk" in " ".join(each["waiting_for"]) for each in statuses)

        fleet.wait_until(all_say_why, "every status to name the full disk")
        fleet.stop(CARS[0], signal.SIGKILL)
        fleet.start(CARS[0])
        fleet.wait_until(lambda: all_say_why() and "trainer_device" in fleet.car_status(CARS[0]), "a start")
        fill(disk).unlink()
        self.check()
        self.await_rounds()

    def await_rounds(self) -> None:
        """Two, because the first may hold only updates from before."""
        goal = self._fleet.epc_status()["step"] + 2
        self._fleet.wait_until(lambda: self._fleet.epc_status()["step"] >= goal, "rounds to resume")
        self.check()

    def check(self) -> None:
        """Everything can be read, and nothing that a status has shown has gone back."""
        fleet = self._fleet
        if self._inference_fault is not None:
            raise UserError(f"inference failed: {self._inference_fault!r}")
        epc = fleet.epc_status()
        self._never_less("the round of epc", epc["round"])
        _check_store(fleet.fleet.state_file)
        for name, unit in fleet.units.items():
            status = fleet.car_status(name)
            counted = epc["vehicles"][name]["updates_counted"]
            self._never_less(f"the round of {name}", status["round"])
            self._never_less(f"updates trained by {name}", status["updates_trained"])
            self._never_less(f"updates counted from {name}", counted)
            if counted > status["updates_trained"]:
                raise UserError(f"the EPC has counted more updates than {name} has trained")
            _check_store(unit.state_file)
            self._never_less(f"decoders of {name}", len(load_decoders(unit)[0].tasks))
            with closing(SampleStore(unit.samples)) as samples:
                self._never_less(f"samples of {name}", sum(samples.counts()[TASK].values()))
            if name not in fleet.processes:
                Predictor(unit.path, TASK).predict(bars(1, 0).x)

    def results(self) -> dict[str, Any]:
        self.check()
        events = read_events(self._fleet.fleet.logs / FILE_NAME)
        counted = Counter(
            (each["vehicle"], each["base"]) for each in events if each["event"] == "update_counted"
        )
        if twice := [update for update, times in counted.items() if times > 1]:
            raise UserError(f"counted twice: {twice}")
        return {
            "kills": dict(self.kills),
            "rounds": self._highest["the round of epc"],
            "updates_trained": sum(self._highest[f"updates trained by {name}"] for name in CARS),
            "updates_counted": sum(self._highest[f"updates counted from {name}"] for name in CARS),
            "predictions": self.answers,
        }

    def _kill(self, target: str) -> None:
        fleet, name = self._fleet, target.removeprefix("trainer of ")
        fleet.check_running()
        if name == target:
            fleet.stop(name, signal.SIGKILL)
            self.kills["agent" if name in CARS else name] += 1
        elif name in fleet.processes:
            for child in psutil.Process(fleet.processes[name].pid).children():
                with suppress(psutil.NoSuchProcess):
                    child.kill()
                    self.kills["trainer"] += 1

    def _never_less(self, what: str, value: int) -> None:
        if value < self._highest.get(what, 0):
            raise UserError(f"{what} went back from {self._highest[what]} to {value}")
        self._highest[what] = value


def _check_store(path: Path) -> None:
    with closing(sqlite3.connect(path, timeout=10)) as database:
        [verdict] = database.execute("PRAGMA integrity_check").fetchone()
    with StateStore(path) as store, store.snapshot():
        replica = Replica.read(store)
    if verdict != "ok" or replica.damaged:
        raise UserError(f"{path} is damaged, or holds other bits than its version's ({verdict})")
