"""The fleet's score of each version: the mean of what cars report, which is the paper's "EPC accuracy".

Status, the dashboard and the report all take it from a `ScoreBook`, so they cannot differ.
"""

from typing import Any, NamedTuple

import msgspec

from fleetlink.protocol.messages import Report
from fleetlink.protocol.served_status import describe_score, value_text
from fleetlink.protocol.serving import Score
from fleetlink.wire import Stored, stored_under, unpack

SCORES = "scores"


def basis_text(round: int, cars: int) -> str:
    return f"round {round}, {cars} car{'s' * (cars != 1)}"


class Point(NamedTuple):
    round: int
    cars: int
    score: Score

    def described(self) -> dict[str, Any]:
        return describe_score(self.score) | {
            "round": self.round,
            "cars": self.cars,
            "value_text": value_text(*self.score.headline[1:]),
            "basis": basis_text(self.round, self.cars),
        }


class _Sum(msgspec.Struct, array_like=True):
    """Of one version's scores in one metric, so that memory does not grow with the fleet."""

    metric: str
    higher_is_better: bool
    cars: int = 0
    samples: int = 0
    value: float = 0.0
    error: float | None = None
    not_finite: int = 0

    def add(self, score: Score) -> None:
        if (value := score.headline[1]) is None:
            self.not_finite += 1
            return
        self.cars, self.samples, self.value = self.cars + 1, self.samples + score.samples, self.value + value
        if score.error is not None:
            self.error = (self.error or 0) + score.error

    def point(self, round: int) -> Point:
        value = self.value / self.cars if self.cars else None
        score = Score.of(self.samples, self.metric, value, self.higher_is_better)
        if self.error is not None:
            score = msgspec.structs.replace(score, error=self.error / self.cars)
        return Point(round, self.cars or self.not_finite, score)


class ScoreBook(msgspec.Struct):
    sums: dict[str, dict[int, list[_Sum]]] = {}
    """By task and version. There are several while cars disagree about a task's metric."""

    def add(self, task: str, round: int, score: Score) -> None:
        """Once for each car."""
        metric, _, higher = score.headline
        sums = self.sums.setdefault(task, {}).setdefault(round, [])
        total = next(
            (each for each in sums if (each.metric, each.higher_is_better) == (metric, higher)), None
        )
        if total is None:
            sums.append(total := _Sum(metric, higher))
        total.add(score)

    def curve(self, task: str, lineage: int = 0) -> list[Point]:
        """Oldest first, in today's metric. `lineage` is the version at which the present one began.

        Scores of the newest version are still coming in, and the first car's is not the fleet's.
        So that version waits until as many cars have scored it as the one before.
        """
        points = [
            max(sums, key=lambda each: each.cars).point(round)
            for round, sums in sorted(self.sums.get(task, {}).items())
        ]
        if len(points) > 1 and points[-2].round >= lineage and points[-1].cars < points[-2].cars:
            points.pop()
        return [each for each in points if each.score.headline[::2] == points[-1].score.headline[::2]]

    def latest(self, lineage: int) -> dict[str, Point]:
        """By task, the end of its curve. After a rollback there is none until a car has scored again."""
        ends = {task: self.curve(task, lineage)[-1] for task in sorted(self.sums) if self.sums[task]}
        return {task: end for task, end in ends.items() if end.round >= lineage}

    def keep(self, rounds: int, since: int = 0) -> None:
        self.sums = {
            task: {round: sums[round] for round in sorted(sums)[-rounds:] if round >= since}
            for task, sums in self.sums.items()
        }


def stored_scores(stored: Stored) -> ScoreBook:
    """Where there is none, as after a car was forgotten, it starts from each car's last report."""
    if SCORES in stored:
        return unpack(stored[SCORES], ScoreBook)
    book = ScoreBook()
    for _, packed in stored_under(stored, "report/"):
        report = unpack(packed, Report)
        for task, score in report.scores.items():
            book.add(task, report.scored_round, score)
    return book
