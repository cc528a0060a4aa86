"""Writes stored samples as an npz file that `add-data` reads back."""

import zipfile
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from agent.samples.batch import Array, batch_size, has_places, input_dtype
from agent.samples.readers.arrays import CLASSES_NAME, MODEL_LABELLED_NAME
from agent.samples.store.snapshot import Snapshot
from fleetlearn.tasks import kind_of
from fleetlink.config.model_spec import TaskSpec


def write_npz(file: BinaryIO, samples: Snapshot, spec: TaskSpec) -> None:
    """Unlike `np.savez`, it needs only a batch in memory."""
    targets = kind_of(spec).targets
    small = {"group": samples.groups()}
    if targets.is_label or has_places(spec):
        small[CLASSES_NAME] = np.array(spec.classes)
    if (by_model := samples.model_labelled()).any():
        small[MODEL_LABELLED_NAME] = by_model
    large: dict[str, tuple[Callable[[Array], Array], np.dtype[Any], tuple[int, ...]]] = {
        "x": (samples.take, input_dtype(spec), spec.shape),
        "y": (samples.y.__getitem__, np.dtype(targets.dtype), targets.shape),
    }
    count, step = len(samples), batch_size(spec)
    with zipfile.ZipFile(file, "w") as archive:
        for name, (read, dtype, shape) in large.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                header = {"descr": dtype.str, "fortran_order": False, "shape": (count, *shape)}
                npy.write_array_header_1_0(member, header)
                for start in range(0, count, step):
                    member.write(read(np.arange(start, min(start + step, count))).tobytes())
        for name, array in small.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, array)
