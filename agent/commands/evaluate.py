from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from agent.home import home_option
from fleetlink.errors import UserError
from fleetlink.io.cli import json_option
from fleetlink.io.unit_folder import UnitFolder
from fleetlink.protocol.serving import Pick

if TYPE_CHECKING:
    from agent.trainer.evaluation import Evaluation


@click.command()
@click.argument("task", required=False)
@click.option(
    "--newest", is_flag=True, help="Also score the newest version, such as a new trial's, served or not."
)
@click.option("--alone", is_flag=True, help="Also train a twin on this car's samples alone, and score it.")
@click.option(
    "--rounds", type=click.IntRange(min=1), help="The twin's rounds.  [default: as many as the model has had]"
)
@json_option
@home_option
def command(
    task: str | None, newest: bool, alone: bool, rounds: int | None, as_json: bool, unit: UnitFolder
) -> None:
    """Score the served model on the samples from `add-data --test`.

    Without TASK, every task that has test samples is scored. The scores join the unit's record, for
    the trial's report. Nothing else on the unit is changed.
    """
    import json
    import os
    import sys
    from contextlib import closing
    from dataclasses import replace

    from agent.evidence.evaluations import record_evaluations
    from agent.samples.batch import find_task, printable
    from agent.samples.store.sample_store import SampleStore

    model = unit.model()
    with closing(SampleStore(unit.samples)) as store:
        counts = store.counts()
    named = [find_task(model, task)] if task else model.tasks
    tasks = [name for name in named if name in counts and counts[name]["test"]]
    if not tasks:
        raise UserError(
            f"there are no test samples. Add some with `vehicle-agent add-data {task or 'TASK'} PATH --test`."
        )
    os.nice(19)  # the car's real work comes first

    from agent.trainer.evaluation import evaluate_newest, evaluate_served, evaluate_twin, train_twin
    from agent.trainer.jobs import CarState

    twins: dict[tuple[str, int], CarState] = {}
    for name in tasks:
        found = {"served": evaluate_served(unit, model, name)}
        if newest:
            found["newest"] = evaluate_newest(unit, model, name)
        if alone or rounds:
            length = rounds or max(found.get("newest", found["served"]).model.step, 1)
            if (key := (model.tasks[name].part, length)) not in twins:
                label = f"Training a twin for {name}"
                with click.progressbar(length=length, label=label, file=sys.stderr) as bar:
                    twins[key] = train_twin(unit, model, name, length, lambda: bar.update(1))
            twin = evaluate_twin(unit, model, name, twins[key])
            found["alone"] = replace(twin, model=replace(twin.model, pick=Pick(length, b"")))
        try:
            record_evaluations(unit, _for_the_report(name, found))
        except OSError as error:
            click.echo(f"The trial's report will lack these scores: {error}", err=True)
        lines = {
            which: {"round": each.model.pick.round, "samples": each.score.samples, **each.score.figures}
            | ({"by_class": each.by_class} if each.by_class else {})
            | ({} if which == "alone" else {"trial": each.model.trial, "trained": each.model.trained})
            for which, each in found.items()
        }
        if as_json:
            click.echo(json.dumps({"task": name, **lines.pop("served"), **lines}))
            continue
        click.echo(f"{name}, {found['served'].score.samples:,} test samples")
        for which, each in found.items():
            label = f"round {each.model.pick.round}" + ("" if each.model.trained else " (untrained)")
            click.echo(f"  {which + ',':<7} {label}: {each.score}")
            if each.by_class:
                scores = (f"{printable(name)} {_share(score)}" for name, score in each.by_class.items())
                click.echo(f"{'':<10}{', '.join(scores)}")


def _for_the_report(task: str, found: "dict[str, Evaluation]") -> Iterator[dict[str, Any]]:
    """A twin stands at the round of the model that it is set against."""
    for which, each in found.items():
        model = found.get("newest", found["served"]).model if which == "alone" else each.model
        yield {
            "task": task,
            "model": which,
            "trial": model.trial,
            "round": model.pick.round,
            "twin_rounds": each.model.pick.round if which == "alone" else None,
            "score": each.score,
            "by_class": each.by_class,
        }


def _share(score: float | None) -> str:
    return "not in the samples" if score is None else f"{score:.1%}" if 0 <= score <= 1 else f"{score:.4g}"
