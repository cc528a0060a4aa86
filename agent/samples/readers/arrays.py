"""Reads NumPy's npz and npy files and MNIST's idx files, a batch at a time."""

import gzip
import math
import re
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import IO, Any, cast

import msgspec
import numpy as np
from numpy.lib import format as npy

from agent.samples.batch import (
    Array,
    Batch,
    ModelLabelled,
    batch_size,
    check_frames,
    check_shape,
    fit_frames,
    fit_inputs,
    group_of,
    has_places,
    own_groups,
    run_length,
    takes_frames,
    unlabelled,
)
from agent.samples.readers.array_places import PlacesInArrays
from agent.samples.readers.request import Request
from fleetlearn.tasks import kind_of
from fleetlink.config.model_spec import TaskSpec
from fleetlink.errors import Unfit

MAX_SAMPLES = 10_000_000  # more than any unit's store holds
MAX_ARRAY_BYTES = 16 << 30  # unpacked; it bounds the time that a small file can cost
MAX_COLUMN_ORDER_BYTES = 256 << 20  # such an array cannot be read in pieces
MAX_FRAME_VALUES = 3 * 40_000_000
MAX_ITEM_BYTES = 1024  # a name of 256 letters

X_NAMES = ("x", "images", "inputs", "data")
Y_NAMES = ("y", "labels", "label", "targets", "target")
GROUP_NAMES = ("track", "group", "groups", "drive", "trip", "segment")
CLASSES_NAME = "y_classes"
MODEL_LABELLED_NAME = "model_labelled"
MAX_CLASSES = 100_000
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


class Rows:
    """An array in a stream, read from its first row to its last."""

    def __init__(self, name: str, stream: IO[bytes], shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        if dtype.hasobject or dtype.kind == "V" or not 0 < dtype.itemsize <= MAX_ITEM_BYTES:
            raise Unfit(f"{name} holds {dtype} values, which are not read. Save plain numbers or short names")
        if not shape or min(shape) < 0:
            raise Unfit(f"{name} is not an array with a row per sample")
        self.size_bytes = math.prod(shape) * dtype.itemsize
        if shape[0] > MAX_SAMPLES or self.size_bytes > MAX_ARRAY_BYTES:
            limits = f"{MAX_SAMPLES:,} samples or {MAX_ARRAY_BYTES >> 30} GiB"
            raise Unfit(f"{name} is over the limit of {limits}. Split the file")
        self.name, self.shape, self._stream, self._dtype = name, shape, stream, dtype

    def read(self, count: int) -> Array:
        size = count * math.prod(self.shape[1:]) * self._dtype.itemsize
        content = self._stream.read(size)
        if len(content) < size:
            raise Unfit(f"{self.name} ends early. Copy the file again")
        return np.frombuffer(bytearray(content), self._dtype).reshape(count, *self.shape[1:])

    def finish(self) -> None:
        """Reaching the end makes zip and gzip compare their checksums."""
        if self._stream.read(1):
            raise Unfit(f"{self.name} is longer than its header says")


def read_npz(path: Path, spec: TaskSpec, request: Request) -> Iterator[Batch]:
    labelled = request.labelled
    with _unpacking(), zipfile.ZipFile(path) as archive, ExitStack() as streams:
        members = {name[:-4].lower(): name for name in archive.namelist() if name.endswith(".npy")}
        if not members:
            raise Unfit(
                "this archive holds no NumPy arrays. If it holds images, unpack it and name the folder"
            )

        def rows(names: tuple[str, ...]) -> Rows | None:
            name = next((name for name in names if name in members), None)
            return _npy_rows(name, streams.enter_context(archive.open(members[name]))) if name else None

        x = rows(X_NAMES)
        y, groups = (rows(Y_NAMES), rows(GROUP_NAMES)) if labelled else (None, None)
        if x is None or (labelled and y is None):
            found = ", ".join(list(members)[:8])
            raise Unfit(
                f"it has no array named {'y' if x else 'x'}, only {found}. Use np.savez(FILE, x=x, y=y)"
            )
        numbered = kind_of(spec).targets.is_label or has_places(spec)
        listed = rows((CLASSES_NAME,)) if labelled and numbered else None
        classes = _names(listed) if listed else None
        if y is None or not has_places(spec):
            named = None if classes is None else partial(_named, classes=classes)
            yield from _batches(x, y, groups, spec, request, named)
            return
        targets = PlacesInArrays(x.shape, y.shape, classes, spec, request)
        batches, marks = (
            _batches(x, y, groups, spec, request, targets.renumbered),
            rows((MODEL_LABELLED_NAME,)),
        )
        if marks and marks.shape != x.shape[:1]:
            raise Unfit(f"{marks.name} must hold one value per sample")
        yield from _marked(batches, marks) if marks else batches
        targets.check()


def read_npy(path: Path, spec: TaskSpec, request: Request) -> Iterator[Batch]:
    if request.labelled:
        raise Unfit("an npy file holds no labels. Use np.savez(FILE, x=x, y=y)")
    with _unpacking(), path.open("rb") as stream:
        yield from _batches(_npy_rows("x", stream), None, None, spec, request)


def read_idx(path: Path, spec: TaskSpec, request: Request) -> Iterator[Batch]:
    """`path` holds the images. Their labels are in the file beside it, named as in MNIST."""
    with _unpacking(), ExitStack() as streams:
        x = _idx_rows("x", path, streams)
        if len(x.shape) == 1:
            raise Unfit("this idx file holds labels. Name the file with the images")
        labels = _idx_labels(path) if request.labelled else None
        yield from _batches(
            x, _idx_rows(labels.name, labels, streams) if labels else None, None, spec, request
        )


def _marked(batches: Iterator[Batch], marks: Rows) -> Iterator[Batch]:
    for batch in batches:
        by_model = marks.read(len(batch.x)).astype(bool)
        for kind, chosen in ((Batch, ~by_model), (ModelLabelled, by_model)):
            if chosen.any():
                yield kind(*(values[chosen] for values in batch))


def _names(classes: Rows) -> Array:
    if len(classes.shape) != 1 or classes.shape[0] > MAX_CLASSES:
        raise Unfit(f"{classes.name} must be a list of at most {MAX_CLASSES:,} names")
    return classes.read(classes.shape[0])


def _named(y: Array, classes: Array) -> Array:
    if y.dtype.kind not in "iu" or y.min() < 0 or y.max() >= len(classes):
        raise Unfit(f"y must hold places in {CLASSES_NAME}, from 0 to {len(classes) - 1}")
    return np.asarray(classes[y])


def _batches(
    x: Rows,
    y: Rows | None,
    groups: Rows | None,
    spec: TaskSpec,
    request: Request,
    translate: Callable[[Array], Array] | None = None,
) -> Iterator[Batch]:
    if y is None and x.shape == spec.shape:  # one sample, saved without a batch axis
        x.shape = (1, *x.shape)
    any_size = request.any_size or takes_frames(spec)
    check, fit = (check_frames, fit_frames) if any_size else (check_shape, fit_inputs)
    check(x.shape, spec)
    if any_size and math.prod(x.shape[1:]) > MAX_FRAME_VALUES:
        raise Unfit("its frames are too large, over 40 megapixels")
    if y is None and has_places(spec):  # answers are in the frames' own pixels
        spec = msgspec.structs.replace(spec, shape=x.shape[1:])
    arrays = [rows for rows in (x, y, groups) if rows]
    for rows in arrays:
        if rows.shape[0] != x.shape[0]:
            raise Unfit(f"x has {x.shape[0]:,} samples, but {rows.name} has {rows.shape[0]:,}")
    if y:
        kind_of(spec).fit_targets(np.empty((0, *y.shape[1:]), np.int64))
    if groups and math.prod(groups.shape[1:]) != 1:
        raise Unfit(f"{groups.name} must hold one value per sample")
    step = max(1, batch_size(spec) * math.prod(spec.shape) // math.prod(x.shape[1:]))
    length, run = run_length(x.shape[0]), 0
    for start in range(0, x.shape[0], step):
        count = min(step, x.shape[0] - start)
        inputs = fit(x.read(count), spec)
        if y is None:
            yield unlabelled(inputs)
            continue
        names = groups.read(count).ravel().tolist() if groups else None
        numbers = np.array([group_of(name) for name in names], np.int64) if names else own_groups(inputs)
        if any_size and not names:  # neighbours are alike
            for place in range(count):
                numbers[place] = run = run if (start + place) % length else numbers[place]
        targets = y.read(count) if translate is None else translate(y.read(count))
        yield Batch(inputs, kind_of(spec).fit_targets(targets), numbers)
    for rows in arrays:
        rows.finish()


def _npy_rows(name: str, stream: IO[bytes]) -> Rows:
    start = BytesIO(stream.read(1 << 14))  # NumPy would read a header of any length before it refuses it
    read_header = npy.read_array_header_1_0 if npy.read_magic(start) == (1, 0) else npy.read_array_header_2_0
    shape, column_order, dtype = read_header(start)
    stream.seek(start.tell())
    rows = Rows(name, stream, shape, dtype)
    if not column_order:
        return rows
    if rows.size_bytes > MAX_COLUMN_ORDER_BYTES:
        raise Unfit(f"{name} is large and in Fortran order. Save np.ascontiguousarray({name})")
    whole = rows.read(shape[0]).reshape(shape[::-1]).T
    rows.finish()
    return Rows(name, BytesIO(whole.tobytes()), shape, dtype)


def _idx_rows(name: str, path: Path, streams: ExitStack) -> Rows:
    stream: IO[bytes] = streams.enter_context(path.open("rb"))
    packed = stream.read(2) == b"\x1f\x8b"  # browsers unpack a download and keep its name
    stream.seek(0)
    if packed:
        stream = cast(IO[bytes], streams.enter_context(gzip.GzipFile(fileobj=stream)))
    zero, kind, axes = struct.unpack(">HBB", stream.read(4))
    if zero or kind not in _IDX_TYPES:
        raise Unfit(f"{path.name} is not an idx file. If it is an archive, unpack it")
    return Rows(name, stream, struct.unpack(f">{axes}I", stream.read(4 * axes)), np.dtype(_IDX_TYPES[kind]))


def _idx_labels(images: Path) -> Path:
    def stem(name: str) -> str:
        return re.sub(r"\.gz$|[-._]?idx\d", "", name.lower()).replace(".", "-").replace("_", "-")

    wanted = stem(images.name).replace("images", "labels")
    for other in sorted(images.parent.iterdir()):
        if stem(other.name) == wanted != stem(images.name):
            return other
    raise Unfit("no labels lie beside it. NAME-images-idx3-ubyte needs NAME-labels-idx1-ubyte")


@contextmanager
def _unpacking() -> Iterator[None]:
    try:
        yield
    except (Unfit, PermissionError):
        raise
    except (
        zipfile.BadZipFile,
        OSError,
        zlib.error,
        struct.error,
        tokenize.TokenError,
        EOFError,
        ValueError,
        RuntimeError,  # zipfile's word for a password or an unknown compression
    ) as error:
        raise Unfit(f"the file is damaged or cut short ({str(error)[:100]}). Copy it again") from None
