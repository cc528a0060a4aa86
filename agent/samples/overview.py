"""What a unit holds and has passed over, by task, for its status."""

from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any

from agent.samples.store.counts import skipped_counts
from agent.samples.store.database import SPLITS
from agent.samples.store.inventory import Inventory
from agent.samples.store.sample_store import SampleStore
from agent.samples.store.waiting import WaitingFrames
from fleetlink.errors import UserError
from fleetlink.io.unit_folder import UnitFolder

Overview = dict[str, dict[str, Any]]


def overview(unit: UnitFolder) -> Overview:
    """Only tasks that have something to count. The agent's own status says why a store cannot be read."""
    model, inventory, skipped = unit.model(), Inventory(), skipped_counts(unit.samples)
    with suppress(UserError, OSError), closing(SampleStore(unit.samples)) as store:
        inventory = store.inventory(model)
    tasks: Overview = {}
    for task in model.tasks:
        tasks[task] = {split: inventory.usable.get(task, {}).get(split, 0) for split in SPLITS}
        tasks[task] |= {"model_labelled": inventory.model_labelled.get(task, 0), "waiting": 0}
        with suppress(OSError):
            tasks[task]["waiting"] = len(WaitingFrames(unit.samples, task))
        tasks[task]["skipped"] = skipped.get(task, {})
    return {task: counts for task, counts in tasks.items() if any(counts.values())}


def overview_rows(tasks: Overview) -> Iterator[tuple[str, str]]:
    for task, counts in tasks.items():
        by_model, waiting = counts["model_labelled"], counts["waiting"]
        yield (
            "samples",
            f"{task}: {counts['train']:,} to train on"
            + f" ({by_model:,} model-labelled)" * bool(by_model)
            + f", {counts['holdout']:,} held out, {counts['test']:,} to test"
            + f", {waiting:,} waiting for a label" * bool(waiting),
        )
        if skipped := counts["skipped"]:
            yield "skipped", f"{task}: {'; '.join(f'{count:,} {why}' for why, count in skipped.items())}"
