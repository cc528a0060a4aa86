"""The bench's data: where it comes from, and how it is dealt to cars."""

from hw_tests.datasets.loading import DIGITS_MODEL, TaskData, load_digits, load_folder
from hw_tests.datasets.splits import in_order, in_runs, joined, partition, save_npz, subset, with_validation

__all__ = [
    "DIGITS_MODEL",
    "TaskData",
    "in_order",
    "in_runs",
    "joined",
    "load_digits",
    "load_folder",
    "partition",
    "save_npz",
    "subset",
    "with_validation",
]
