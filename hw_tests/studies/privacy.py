"""What differential privacy costs on a frozen pretrained backbone. Each task has a fleet to itself."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from hw_tests.scenario.keys import car_name
from hw_tests.studies.outcome import Outcome
from hw_tests.studies.series import StudyRun
from hw_tests.studies.table import BOTH, NOT_RUN, both, table

ROUNDS = 40
CARS = 5
TASKS = ("mnist", "gtsrb")
BUDGETS = {"no-privacy": None, "epsilon-8": 8, "epsilon-3": 3}
_MODEL = Path(__file__).with_suffix(".toml")


def runs(rounds: int) -> list[StudyRun]:
    def run(task: str, name: str, epsilon: int | None) -> StudyRun:
        cars = (f'cars.{car_name(number)}.tasks=["{task}"]' for number in range(1, CARS + 1))
        own = ("method=en-hmtfl", f"rounds={rounds}", f"vehicles={CARS}", *cars)
        private = (f"unit.privacy.epsilon={epsilon}", f"unit.privacy.rounds={rounds}") if epsilon else ()
        no_curve = (f"curve_every={rounds + 1}", "curve_samples=100")
        usual = (f"model={_MODEL}", "seed=1", "unit.privacy.learning_rate=2", *no_curve)
        return StudyRun(f"{task}.{name}", "city", own + private, usual)

    return [run(task, *budget) for task in TASKS for budget in BUDGETS.items()]


def tables(done: Mapping[str, Outcome], rounds: int) -> Iterator[str]:
    def cells(task: str, name: str) -> list[str]:
        if (run := done.get(f"{task}.{name}")) is None:
            return [NOT_RUN, ""]
        return [both(run.final(task)), f"{run.summary['train_cpu_s'] / (CARS * rounds):.2f}"]

    yield table(
        f"After {rounds} rounds: {BOTH}; the training's CPU-seconds per car and round",
        ["run", *(word for task in TASKS for word in (task, "CPU"))],
        ([name, *(cell for task in TASKS for cell in cells(task, name))] for name in BUDGETS),
    )
