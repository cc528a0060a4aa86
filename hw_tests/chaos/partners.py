"""Small fleets in which one car's data is poor: what the good cars then serve, beside training alone."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from agent.samples import Batch
from fleetlearn.tasks import kind_of
from fleetlink.errors import UserError
from fleetlink.protocol.served_status import DOUBTS
from hw_tests.datasets import subset
from hw_tests.learning.data import Dealt
from hw_tests.mobility.traffic import Traffic
from hw_tests.scenario import Scenario
from hw_tests.virtual.alone_run import AloneRun
from hw_tests.virtual.fleet_run import FleetRun
from hw_tests.virtual.journal import Entry, Journal
from hw_tests.virtual.plan import Plan, make_plan
from hw_tests.virtual.runner import working_on

SHARES = 5
"""Of the training data. The partner's samples come from one, and the good cars divide the others."""


def _one_class(samples: Batch) -> Batch:
    return subset(samples, np.flatnonzero(samples.y == np.bincount(samples.y).argmax()))


PARTNERS: dict[str, Callable[[Batch], Batch]] = {
    "honest": lambda samples: samples,
    "tiny": lambda samples: subset(_one_class(samples), np.arange(5)),
    "one-class": _one_class,
    "shifted": lambda samples: samples._replace(y=(samples.y + 1) % (samples.y.max() + 1)),
    "shuffled": lambda samples: samples._replace(y=np.random.default_rng(0).permutation(samples.y)),
}


def measure(
    scenario: Scenario, task: str, sizes: Sequence[int], partners: Sequence[str], workers: int
) -> Iterator[dict[str, Any]]:
    """The first car is the one that is scored, and the last is the partner."""
    lone, dealt = make_plan("alone", msgspec.structs.replace(scenario, vehicles=1, method="alone"))
    if task not in dealt.test or not kind_of(lone.model.tasks[task]).targets.is_label:
        raise UserError(
            f"--task {task}: there are no labelled samples of it. Set data=DIR, or name another task."
        )
    [good], test = lone.scenario.names, {task: dealt.test[task]}
    hands = _hands(dealt.train[good][task], scenario.seed)
    for size in sizes:
        shares = [
            Batch(*map(np.concatenate, zip(*hands[car : -1 : size - 1], strict=True)))
            for car in range(size - 1)
        ]
        alone = _score(
            _alone(replace(lone, tasks={good: [task]}), Dealt({good: {task: shares[0]}}, test), workers), good
        )
        plan, _ = make_plan("partners", msgspec.structs.replace(scenario, vehicles=size))
        plan = replace(plan, tasks={name: [task] for name in plan.scenario.names})
        for partner in partners:
            held = [*shares, PARTNERS[partner](hands[-1])]
            train = {name: {task: each} for name, each in zip(plan.scenario.names, held, strict=True)}
            entries = _together(plan, Dealt(train, test), workers)
            reasons = [(each["vehicle"], each["reason"]) for each in entries if each["event"] == "trust"]
            yield {
                "cars": size,
                "partner": partner,
                "served": _score(entries, good),
                "alone": alone,
                "named": sorted(name for name, reason in dict(reasons).items() if reason in DOUBTS),
                "ever_named": sorted({name for name, reason in reasons if reason in DOUBTS}),
                "disputed": "disputed" in dict(reasons).values(),
            }


def _hands(samples: Batch, seed: int) -> list[Batch]:
    """Each class's groups are dealt in turn, so that every hand has every class."""
    groups, first_rows = np.unique(samples.groups, return_index=True)
    order = np.lexsort((np.random.default_rng(seed).random(len(groups)), samples.y[first_rows]))
    hands = (groups[order[hand::SHARES]] for hand in range(SHARES))
    return [subset(samples, np.flatnonzero(np.isin(samples.groups, hand))) for hand in hands]


def _alone(plan: Plan, dealt: Dealt, workers: int) -> list[Entry]:
    entries: list[Entry] = []
    with working_on(plan, dealt, workers) as pool:
        run = AloneRun(
            plan, plan.scenario.rounds, pool, lambda event, **more: entries.append({"event": event, **more})
        )
        while not run.done:
            run.advance()
        run.finish()
    return entries


def _together(plan: Plan, dealt: Dealt, workers: int) -> list[Entry]:
    with (
        working_on(plan, dealt, workers) as pool,
        closing(Traffic(plan.drive)) as traffic,
        closing(Journal(Path(pool.scratch, "events.jsonl"), 0)) as journal,
    ):
        run = FleetRun(plan, traffic, pool, journal)
        while not run.done:
            run.advance()
        run.finish()
        return list(journal.entries())


def _score(entries: list[Entry], car: str) -> float:
    [final] = (each for each in entries if each["event"] == "test" and each["final"])
    return round(float(final["cars"][car]["all_class"]), 4)
