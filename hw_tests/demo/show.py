"""Starts the fleet, cuts a head's power on the way, and checks how it all ended."""

import signal
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from rich.console import Console
from rich.live import Live
from rich.table import Table

from agent.runtime.status import Status
from epc_server.folder.orders import PAUSED
from epc_server.runtime.server import give_order
from fleetlearn.training.process import prepare_for_training
from fleetlink.errors import UserError
from fleetlink.protocol.policy import Policy
from hw_tests.datasets.frames import at_task_size
from hw_tests.demo import screen
from hw_tests.demo.drive import CARS, write_log
from hw_tests.demo.judge import Judge, Scores
from hw_tests.demo.lessons import Lesson
from hw_tests.local_fleet import LocalFleet

EPC_SETTINGS = {"rounds.min_interval_s": 5, "rounds.deadline_s": 20}
HEAD_DROPS_AT = 0.4  # of the learning time
POWER_OFF_S = 12.0
PATIENCE_S = 300.0  # beyond the learning time, for a slow machine
SERVE_EVERY_ROUND: dict[str, object] = {"trainer.models_mb_per_hour": 10_000}  # there is no SD card to spare


class Show:
    def __init__(self, folder: Path, lesson: Lesson, learn_s: float) -> None:
        prepare_for_training()
        self._console = Console(highlight=False)
        self._learn_s = learn_s
        self._started_s = time.monotonic()
        self._lesson = lesson
        model, dealt = lesson.model, lesson.cars
        *others, last = lesson.tests
        self._say(
            f"six cars will learn {', '.join(others)} and {last}; "
            "car4 has no modem, and car6 drives the other way"
        )
        self._tasks = {name: list(hand) for name, hand in dealt.items()}
        self._local = LocalFleet(folder, model)
        for car in CARS:
            hand = dealt[car.name].items()
            self._local.add_car(
                car.name, {task: at_task_size(each, model.tasks[task]) for task, each in hand}
            )
            write_log(car, folder / f"{car.name}.nmea")
        policy = Policy(self._local.fleet.settings().for_cars(), model)
        self._judge = Judge(policy, self._local.units, lesson)
        self._cars: dict[str, Status] = {}
        self._dropped: tuple[str, float] | None = None
        self._replacement: str | None = None

    def run(self) -> None:
        # One thread does all the scoring, as torch's models here are not to be shared.
        with ThreadPoolExecutor(max_workers=1) as scorer:
            first = self._judge.fleet(whole=True)
            with self._local as local:
                local.start_epc(EPC_SETTINGS | self._lesson.epc_settings)
                for car in CARS:
                    source = f"replay:{local.folder / car.name}.nmea"
                    own = {"position.source": source, "uplink.enabled": car.modem}
                    local.start_car(car.name, SERVE_EVERY_ROUND | own)
                self._watch(scorer)
                self._say("pausing the fleet, to let the last version reach every car")
                give_order(local.fleet, {PAUSED: b""})
                local.wait_until(lambda: local.epc_status()["paused"], "the EPC to pause")
                local.wait_until(lambda: local.agreed_round() is not None, "the cars to agree with the EPC")
                local.wait_until(self._has_published, "the cars to publish the last version")
                self._look()
                table = self._table()
            rounds = local.epc_status()["step"]
            alone = scorer.submit(self._judge.alone, rounds) if self._lesson.compares_alone else None
            self._sum_up(table, first, self._judge.fleet(whole=True), alone.result() if alone else None)

    def _watch(self, scorer: ThreadPoolExecutor) -> None:
        began_s, scores = time.monotonic(), None
        scoring: Future[Scores] | None = None
        with Live(console=self._console, auto_refresh=False, transient=True) as live:
            while (learnt_s := time.monotonic() - began_s) < self._learn_s or not self._story_is_told():
                if learnt_s > self._learn_s + PATIENCE_S:
                    raise UserError(
                        f"no head was elected and replaced in {learnt_s:.0f} s. Is this machine very busy?"
                    )
                self._local.check_running()
                self._look()
                self._cut_or_restore_power(learnt_s)
                if scoring is not None and scoring.done():
                    scores, scoring = scoring.result(), None
                    self._say(screen.scores_line(scores))
                    if self._lesson.compares_alone:
                        scorer.submit(self._judge.train_alone, scores.round)
                    if not self._console.is_terminal and scores.round % 5 == 0:
                        self._console.print(self._table())
                if scoring is None and self._newest_served() > (scores.round if scores else 0):
                    scoring = scorer.submit(self._judge.fleet)
                live.update(screen.live_view(self._table(), scores, self._elapsed_s()), refresh=True)
                time.sleep(0.5)

    def _look(self) -> None:
        before, self._cars = self._cars, {car.name: self._local.car_status(car.name) for car in CARS}
        for name, car in self._cars.items():
            if name in before and (car["role"], car["head"]) != (before[name]["role"], before[name]["head"]):
                if car["role"] == "CH":
                    self._say(f"{name} is elected head")
                elif car["role"] == "CM":
                    self._say(f"{name} joins {car['head']}")
                elif before[name]["role"] == "CM" and car["running"]:
                    self._say(f"{name} has lost its head")

    def _cut_or_restore_power(self, learnt_s: float) -> None:
        heads = [name for name, car in self._cars.items() if car["members"]]
        if self._dropped is None:
            if heads and learnt_s >= HEAD_DROPS_AT * self._learn_s and self._cars[heads[0]]["round"] >= 2:
                self._say(f"[red]{heads[0]}, a head, loses power[/]")
                self._local.stop(heads[0], signal.SIGKILL)
                self._dropped = heads[0], learnt_s
            return
        name, at_s = self._dropped
        self._replacement = self._replacement or next((head for head in heads if head != name), None)
        if name not in self._local.processes and self._replacement and learnt_s - at_s >= POWER_OFF_S:
            self._say(f"{name} has power again, and goes on from its stored state")
            # Its recorded drive would start over, so it gets the rest of the drive as a new log.
            write_log(
                next(car for car in CARS if car.name == name),
                self._local.folder / f"{name}.nmea",
                int(learnt_s),
            )
            self._local.start(name)

    def _story_is_told(self) -> bool:
        return self._replacement is not None and all(car["running"] for car in self._cars.values())

    def _newest_served(self) -> int:
        served = (car["served"][task] for name, car in self._cars.items() for task in self._tasks[name])
        return int(max(each["round"] or 0 for each in served))

    def _has_published(self) -> bool:
        self._look()
        return all(
            car["scored_round"] in (None, car["round"])
            and not car["training"]
            and all(each["why"] != "deferred" for each in car["served"].values())
            for car in self._cars.values()
        )

    def _table(self) -> Table:
        return screen.fleet_table(self._cars, self._tasks, self._local.epc_status())

    def _sum_up(self, table: Table, first: Scores, last: Scores, alone: Scores | None) -> None:
        assert self._dropped is not None
        self._console.rule("Summary")
        self._console.print(table, screen.scores_table(first, last, alone))
        self._console.print(
            "Final scores are Predictor's on the whole test sets: the mean of the cars that have the task."
        )
        self._console.print(f"{self._dropped[0]} was head and lost power; {self._replacement} replaced it.")
        epc = self._local.epc_status()
        self._console.print(
            f"All {len(CARS)} cars and the EPC ended on round {epc['round']}, "
            f"encoder {epc['encoder_sha256'][:16]}."
        )
        for task in last.tasks:
            if not self._judge.has_improved(task, first, last):
                raise UserError(f"the score of {task} did not improve.")
        self._console.print(f"Done in {self._elapsed_s():.0f} s.")

    def _elapsed_s(self) -> float:
        return time.monotonic() - self._started_s

    def _say(self, text: str) -> None:
        self._console.print(f"[dim]{self._elapsed_s():4.0f} s[/]  {text}", soft_wrap=True)
