"""From a task's `kind` to its class. The name travels with the model, so every process finds the same."""

from functools import cache

from fleetlearn.references import subclass_named
from fleetlearn.tasks.classification import Classification
from fleetlearn.tasks.custom import Custom
from fleetlearn.tasks.detection import Detection
from fleetlearn.tasks.kind import TaskKind
from fleetlearn.tasks.regression import Regression
from fleetlearn.tasks.segmentation import Segmentation
from fleetlink.config.model_spec import TaskSpec
from fleetlink.errors import UserError

KINDS: dict[str, type[TaskKind]] = {
    "classification": Classification,
    "regression": Regression,
    "segmentation": Segmentation,
    "detection": Detection,
    "custom": Custom,
}


@cache
def kind_class(name: str) -> type[TaskKind]:
    try:
        return KINDS.get(name) or subclass_named(name, TaskKind, "fleetlearn.tasks.TaskKind", KINDS)
    except Exception as error:  # the user's own file may raise anything
        raise UserError(f"the task kind {name} cannot be loaded: {error}") from error


def kind_of(task: TaskSpec) -> TaskKind:
    try:
        return kind_class(task.kind)(task)
    except TypeError as error:  # it lacks one of the abstract methods
        raise UserError(f"the task kind {task.kind} cannot be used: {error}") from error


def installed_kind(task: TaskSpec) -> TaskKind | None:
    """For the daemon and the EPC, which carry on without a user's kind. The trainer reports its lack."""
    try:
        return kind_of(task)
    except UserError:
        return None
