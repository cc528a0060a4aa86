"""The unit's samples, as training takes them."""

from contextlib import ExitStack

from agent.samples.store.database import Split
from agent.samples.store.sample_store import SampleStore
from fleetlearn.samples import Samples
from fleetlink.config.model_spec import ModelSpec
from fleetlink.io.unit_folder import UnitFolder


def open_samples(unit: UnitFolder, model: ModelSpec, split: Split, stack: ExitStack) -> dict[str, Samples]:
    """Only tasks that have usable ones, labelled in `model`'s order. Readable until `stack` closes."""
    store = SampleStore(unit.samples)
    snapshots = {
        task: stack.enter_context(store.snapshot(task, spec, split)) for task, spec in model.tasks.items()
    }
    return {task: snapshot for task, snapshot in snapshots.items() if len(snapshot)}
