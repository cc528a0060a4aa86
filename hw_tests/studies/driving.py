"""`streets` beside training alone and centrally, and whether cars with different tasks help each other."""

from collections.abc import Iterator, Mapping
from typing import Any

from hw_tests.learning.wording import figure_name, figure_value
from hw_tests.scenario.keys import car_name
from hw_tests.studies.outcome import LINKS, Outcome
from hw_tests.studies.series import StudyRun
from hw_tests.studies.table import NOT_RUN, table

ROUNDS = 100
SEEDS = ("seed-1", "seed-2")
BASELINES = ("alone", "central")
HEADLINES = {"road": "miou", "signs": "map50", "steering": "rmse"}
_CARS_A_TASK = 2
_HEADER = [f"{task}, {figure_name(key)}" for task, key in HEADLINES.items()]


def runs(rounds: int) -> list[StudyRun]:
    whole, no_curve = f"rounds={rounds}", (f"curve_every={rounds + 1}", "curve_samples=8")

    def specialists(name: str, *tasks: str) -> StudyRun:
        """A task's two cars hold the same halves of its data, whoever else is in the fleet."""
        hands = [task for task in tasks for _ in range(_CARS_A_TASK)]
        cars = (f'cars.{car_name(number)}.tasks=["{task}"]' for number, task in enumerate(hands, 1))
        own = (whole, "method=en-hmtfl", f"vehicles={len(hands)}", "without_data=0", *cars)
        return StudyRun(name, "streets", own, no_curve)

    return [
        *(
            StudyRun(name, "streets", (whole, "method=en-hmtfl", f"seed={seed}"))
            for seed, name in enumerate(SEEDS, 1)
        ),
        *(StudyRun(name, "streets", (whole, f"method={name}"), no_curve) for name in BASELINES),
        specialists("mixed", *HEADLINES),
        *(specialists(f"only-{task}", task) for task in HEADLINES),
    ]


def tables(done: Mapping[str, Outcome], rounds: int) -> Iterator[str]:
    def cell(name: str, task: str, group: str | None = None) -> str:
        if name not in done:
            return NOT_RUN
        scores: Mapping[str, Any] = done[name].summary["tasks"].get(task, {})
        return figure_value(
            HEADLINES[task], (scores.get(group, {}) if group else scores).get(HEADLINES[task])
        )

    def row(label: str, name: str, group: str | None = None) -> list[str]:
        return [label, *(cell(name, task, group) for task in HEADLINES)]

    rows = []
    for name in SEEDS:
        rows.append(row(name, name) + (done[name].kilobytes() if name in done else []))
        rows.append(row(f"{name}, the car without data", name, "without_data"))
    rows += [row(name, name) for name in BASELINES]
    yield table(f"After {rounds} rounds, and kB per car and round", ["run", *_HEADER, *LINKS], rows)
    apart = ["a fleet for each task", *(cell(f"only-{task}", task) for task in HEADLINES)]
    yield table(
        f"{_CARS_A_TASK} cars for each task, after {rounds} rounds",
        ["the cars are in", *_HEADER],
        [row("one fleet", "mixed"), apart],
    )
