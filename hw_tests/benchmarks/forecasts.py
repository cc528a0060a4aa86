"""What the forecast benchmarks share: a split by time, and the models that cars serve after a bench run."""

import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from agent.samples import Batch
from agent.serving.inference import ServedModel
from agent.serving.sessions import CPU
from fleetlink.errors import UserError
from hw_tests.datasets import save_npz
from hw_tests.learning import served_folder
from hw_tests.learning.methods import frozen_weights
from hw_tests.mobility.traffic import Traffic
from hw_tests.scenario.keys import Car, Scenario, TaskFiles, car_name
from hw_tests.virtual.alone_run import AloneRun
from hw_tests.virtual.fleet_run import FleetRun
from hw_tests.virtual.journal import Journal
from hw_tests.virtual.plan import Plan, make_plan
from hw_tests.virtual.runner import working_on

EARLIER_SHARE = 0.7
T = TypeVar("T")


def earlier_and_later(trips: Sequence[T], validate: bool) -> tuple[Sequence[T], Sequence[T]]:
    """To validate, the earlier trips are split again."""
    trips = trips[: int(EARLIER_SHARE * len(trips))] if validate else trips
    cut = int(EARLIER_SHARE * len(trips))
    return trips[:cut], trips[cut:]


def served_after(
    model: str, task: str, cars: Sequence[Batch], rounds: int, seed: int
) -> dict[str, list[ServedModel]]:
    """Each car's model, as `fleet` and `alone`. The fleet is that of `vehicle-hil run`, without V2V."""
    with tempfile.TemporaryDirectory(prefix="vehicle-hil-") as scratch:
        files = {car_name(number): f"{scratch}/{number}.npz" for number in range(1, len(cars) + 1)}
        for file, samples in zip(files.values(), cars, strict=True):
            save_npz(Path(file), samples)
        scenario = Scenario(
            vehicles=len(cars),
            rounds=rounds,
            seed=seed,
            model=model,
            curve_every=rounds + 1,
            epc={"topology": "flat"},
            cars={name: Car(data={task: file}) for name, file in files.items()},
            # The caller does the testing. Without a test file, the bench would keep a share of the samples.
            tasks={task: TaskFiles(test=files[car_name(1)])},
        )
        plan, dealt = make_plan(task, scenario)
        with (
            closing(Traffic(plan.drive)) as traffic,
            closing(Journal(Path(scratch, "events.jsonl"))) as journal,
            working_on(plan, dealt, 0) as workers,
        ):
            return {
                "fleet": _served_at_the_end(FleetRun(plan, traffic, workers, journal), plan, task),
                "alone": _served_at_the_end(
                    AloneRun(plan, rounds, workers, lambda *_, **__: None), plan, task
                ),
            }


def _served_at_the_end(run: FleetRun | AloneRun, plan: Plan, task: str) -> list[ServedModel]:
    while not run.done:
        run.advance()
    if run.round < plan.scenario.rounds:
        raise UserError(f"the fleet stalled after round {run.round}.")
    served = (run.trainers.serves(car, task, plan.encoder) for car in plan.scenario.names)
    files = (served_folder.file_of(plan.model, task, each) for each in served)
    return [ServedModel.from_bytes(file, frozen_weights(plan.model), [CPU]) for file in files]
