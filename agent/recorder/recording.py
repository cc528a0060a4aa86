"""Joins the sensors to the tasks that learn from them."""

import queue
import threading
import time
from collections import Counter
from functools import cache

from agent.recorder.feed import Feed
from agent.recorder.messages import CAMERA, Orders, Progress
from agent.recorder.plan import make_plan
from agent.recorder.sources import Break, News, Resolved
from agent.recorder.takers import ForTeacher, FromSignals, Taker
from agent.sensors.events import Frame, Pixels, Reading, SensorError
from fleetlink.io.unit_folder import UnitFolder

SAVE_COUNTS_EVERY_S = 10.0
_QUEUED_READINGS = 4096
_QUEUED_FRAMES = 4  # each may take megabytes
_REST_S = 0.05  # waking for each CAN message would cost more than reading it


class Recording:
    def __init__(self, unit: UnitFolder, orders: Orders, running: threading.Event) -> None:
        self._running = running
        self._unreadable: Counter[str] = Counter()
        model, rate = unit.model(), orders.samples.frames_per_minute
        self._plan = plan = make_plan(unit, orders, lambda why, _where: self._unreadable.update([why]))
        self._labelled = [
            FromSignals(unit, task, model.tasks[task], rate, rule) for task, rule in plan.rules.items()
        ]
        self._takers: list[Taker] = [*self._labelled]
        self._takers += [ForTeacher(unit, task, model.tasks[task], rate) for task in plan.taught]
        self._queue: queue.Queue[News] = queue.Queue(_QUEUED_READINGS)
        self._room_for_frames = threading.Semaphore(_QUEUED_FRAMES)
        self._frame_problem: str | None = None
        self._saved_at_s = time.monotonic()
        self._feeds = [
            Feed(each, plan.sources.sensor_of, self._deliver, running) for each in plan.sources.all()
        ]

    @property
    def is_stuck(self) -> bool:
        return any(feed.is_stuck for feed in self._feeds)

    def work(self, for_s: float) -> None:
        until_s = time.monotonic() + for_s
        while time.monotonic() < until_s:
            time.sleep(_REST_S if self._queue.empty() else 0)
            self._take_queued()
        now_s = time.monotonic()
        self._take_queued()
        for taker in self._labelled:
            taker.catch_up(now_s)
            if not self._running.is_set():
                taker.miss()
        if now_s - self._saved_at_s >= SAVE_COUNTS_EVERY_S:
            self._saved_at_s = now_s
            for each in self._takers:
                each.save_counts()

    def progress(self) -> Progress:
        problems = [
            *self._plan.problems,
            *(feed.problem for feed in self._feeds),
            self._frame_problem,
            *(taker.problem for taker in self._takers),
        ]
        return Progress(
            {name: sensor for feed in self._feeds for name, sensor in feed.sensors().items()},
            {taker.task: taker.kept for taker in self._takers},
            {taker.task: taker.signals for taker in self._labelled},
            dict(self._unreadable),
            [problem for problem in problems if problem],
        )

    def close(self) -> None:
        self._take_queued()
        for feed in self._feeds:
            feed.stop()
        for taker in self._takers:
            taker.close()

    def _deliver(self, news: News) -> None:
        if isinstance(news, Frame):
            self._room_for_frames.acquire()
        self._queue.put(news)

    def _take_queued(self) -> None:
        for _ in range(self._queue.qsize()):
            match news := self._queue.get():
                case Frame():
                    self._take_frame(news)
                    self._room_for_frames.release()
                case Reading():
                    for taker in self._labelled:
                        taker.add_reading(news)
                case Resolved():
                    for taker in self._labelled:
                        taker.follow(news.rules[taker.task])
                case Break():
                    for taker in self._labelled:
                        taker.start_anew()

    def _take_frame(self, frame: Frame) -> None:
        convert = frame.pixels

        @cache  # once for all tasks
        def pixels() -> Pixels:
            converted = convert()
            self._frame_problem = None
            return converted

        try:
            for taker in self._takers:
                taker.add_frame(frame._replace(pixels=pixels))
        except SensorError as error:
            self._unreadable["damaged frames"] += 1
            self._frame_problem = f"{CAMERA}: {error.cause}"
