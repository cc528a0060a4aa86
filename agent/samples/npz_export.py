"""Writes stored samples as an npz file that `add-data` reads back."""

import zipfile
from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy

from agent.samples.batch import batch_size, input_dtype
from agent.samples.readers.arrays import CLASSES_NAME
from agent.samples.store.snapshot import Snapshot
from fleetlearn.tasks import kind_of
from fleetlink.config.model_spec import TaskSpec


def write_npz(file: BinaryIO, samples: Snapshot, spec: TaskSpec) -> None:
    """Unlike `np.savez`, it needs only a batch of the inputs in memory."""
    small = {"y": samples.y, "group": samples.groups()}
    if kind_of(spec).targets.is_label:
        small[CLASSES_NAME] = np.array(spec.classes)
    with zipfile.ZipFile(file, "w") as archive:
        with archive.open("x.npy", "w", force_zip64=True) as x:
            shape, step = (len(samples), *spec.shape), batch_size(spec)
            npy.write_array_header_1_0(
                x, {"descr": input_dtype(spec).str, "fortran_order": False, "shape": shape}
            )
            for start in range(0, len(samples), step):
                x.write(samples.take(range(start, min(start + step, len(samples)))).tobytes())
        for name, array in small.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, array)
