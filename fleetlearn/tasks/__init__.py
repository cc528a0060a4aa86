"""Task kinds, a file each. The daemon loads them, so a kind imports torch only inside its methods."""

from fleetlearn.tasks.kind import TaskKind
from fleetlearn.tasks.metric import Metric
from fleetlearn.tasks.registry import installed_kind, kind_class, kind_of
from fleetlearn.tasks.targets import Boxes, Masks, Targets

__all__ = ["Boxes", "Masks", "Metric", "Targets", "TaskKind", "installed_kind", "kind_class", "kind_of"]
