"""Finds the images under a folder, with their classes: from folder names, or from GTSRB's label file."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from agent.samples.batch import (
    Array,
    Batch,
    Skipped,
    batch_size,
    digest,
    group_of,
    unlabelled,
)
from agent.samples.readers.images import SUFFIXES, natural_order, read_image, read_picture
from agent.samples.readers.request import Request
from agent.samples.readers.sheet import Sheet
from fleetlearn.tasks import kind_of
from fleetlearn.tasks.labels import label_of
from fleetlink.config.model_spec import TaskSpec
from fleetlink.errors import Unfit

MAX_DEPTH = 16
_GTSRB_FRAME = re.compile(r"(?:\d{5}_)?(?P<track>\d{5})_\d{5}")  # some copies put the class first


class Found(NamedTuple):
    file: Path
    label: int
    group: int | None = None


def read_images(path: Path, spec: TaskSpec, request: Request) -> Iterator[Batch]:
    if spec.input != "image":
        raise Unfit("this task takes signals, not images. Give an npz or CSV file")
    skipped, bits = request.skipped, request.hints.bits
    if not request.labelled:
        return _inputs(_images_under(path, skipped) if path.is_dir() else [path], spec, bits)
    if not kind_of(spec).targets.is_label:
        raise Unfit(
            "this task needs values for each image, which folders do not give. Name a CSV or npz file"
        )
    if path.is_dir():
        return _batches(_find(path, spec, skipped), spec, skipped, bits)
    if (label := _class_of(path.absolute().parent, spec)) is None:
        raise Unfit("an image alone has no label. Put it in a folder that is named after its class")
    return _batches([_in_class(path, path.parent, label)], spec, skipped, bits)


def frames_at_own_size(path: Path, bits: int | None, files: Sequence[Path]) -> Iterator[tuple[str, Array]]:
    top = path if path.is_dir() else path.parent
    if not files:
        files = sorted(filter(is_image, files_under(path)), key=natural_order) if path.is_dir() else [path]
    for file in files:
        try:
            yield str(file.relative_to(top)), read_picture(file, None, bits).pixels
        except Unfit as error:
            raise Unfit(f"{file.name} is {error}") from None


def track_of(file_stem: str, label: int) -> int | None:
    """GTSRB numbers the signs within each class. This number is unique over all classes."""
    frame = _GTSRB_FRAME.fullmatch(file_stem)
    return label * 1000 + int(frame["track"]) if frame else None


def _find(folder: Path, spec: TaskSpec, skipped: Skipped) -> Iterator[Found]:
    for _ in range(MAX_DEPTH):
        files, folders = entries(folder)
        classes = {inner: _class_of(inner, spec) for inner in folders}
        if any(label is not None for label in classes.values()):
            for file in files:
                skipped.note("outside any class folder", file)
            for inner, label in classes.items():
                for file in _images_under(inner, skipped):
                    if label is None:
                        skipped.note("in a folder that is not named after a class", file)
                    else:
                        yield _in_class(file, inner, label)
            return
        if (label := _class_of(folder.resolve(), spec)) is not None:
            yield from (_in_class(file, folder, label) for file in _images_under(folder, skipped))
            return
        if any(map(is_image, files)) and (labels := _gtsrb_labels(folder, spec)):
            for file in _images_under(folder, skipped):
                if file.stem in labels:
                    yield Found(file, labels[file.stem])
                else:
                    skipped.note("not in the label file", file)
            return
        filled = [inner for inner in folders if any(_images_under(inner, Skipped()))]
        if len(filled) != 1:
            raise Unfit(_why_no_classes(filled, any(map(is_image, files)), spec))
        for file in filter(is_image, files):
            skipped.note("outside any class folder", file)
        folder = filled[0]  # archives wrap their content, as in GTSRB/Final_Training/Images


def _why_no_classes(folders: list[Path], loose_images: bool, spec: TaskSpec) -> str:
    classes = ", ".join(spec.classes[:3]) + ", ..." * (len(spec.classes) > 3)
    if folders:
        names = ", ".join(folder.name for folder in folders[:3]) + ", ..." * (len(folders) > 3)
        return f"no folder ({names}) is named after a class ({classes}). Rename them, or name the one to add"
    if loose_images:
        return f"its images have no labels. Sort them into a folder per class ({classes})"
    return "it holds no JPEG, PNG or PPM images. For npz or idx data, name the file"


def _class_of(folder: Path, spec: TaskSpec) -> int | None:
    try:
        return label_of(folder.name, spec.classes)
    except Unfit:
        return None


def _in_class(file: Path, class_folder: Path, label: int) -> Found:
    if (track := track_of(file.stem, label)) is not None:
        return Found(file, label, group_of(track))
    inner = file.parent.relative_to(class_folder)
    return Found(file, label, group_of(inner) if inner.parts else None)


def _gtsrb_labels(folder: Path, spec: TaskSpec) -> dict[str, int]:
    """The test labels are a download of their own, which unpacks beside GTSRB/Final_Test/Images."""
    folder = folder.resolve()
    above = folder.parents[:3] if folder.parent.name.lower() == "final_test" else ()
    for file in (file for place in (folder, *above) for file in sorted(place.glob("[Gg][Tt]-*.csv"))):
        sheet = Sheet(file, lambda name: name == "filename")
        if {"filename", "classid"} <= set(sheet.names):
            name, label = sheet.names.index("filename"), sheet.names.index("classid")
            rows = [cells for _, cells in sheet.rows() if cells]
            return {Path(cells[name]).stem: label_of(cells[label], spec.classes) for cells in rows}
    return {}


def entries(folder: Path) -> tuple[list[Path], list[Path]]:
    found = sorted(entry for entry in folder.iterdir() if entry.name[0] != "." and entry.name != "__MACOSX")
    return [entry for entry in found if not entry.is_dir()], [entry for entry in found if entry.is_dir()]


def is_readable(folder: Path) -> bool:
    return os.access(folder, os.R_OK | os.X_OK)


def is_image(file: Path) -> bool:
    return file.suffix.lower() in SUFFIXES and os.path.isfile(file)  # noqa: PTH113  (it never raises)


def _images_under(top: Path, skipped: Skipped) -> Iterator[Path]:
    for file in files_under(top):
        if is_image(file):
            yield file
        elif not file.match("GT-*.csv"):
            skipped.note("not JPEG, PNG or PPM", file)


def files_under(top: Path) -> Iterator[Path]:
    """In name order, a folder's own files first. Hidden ones are left out."""
    waiting, seen = [top], set(top.resolve().parents)  # links may lead in a circle, or back up
    while waiting:
        folder = waiting.pop()
        if folder.resolve() in seen:
            continue
        seen.add(folder.resolve())
        files, folders = entries(folder)
        waiting += reversed(folders)
        yield from files


def _batches(found: Iterable[Found], spec: TaskSpec, skipped: Skipped, bits: int | None) -> Iterator[Batch]:
    def decoded() -> Iterator[tuple[Array, int, int]]:
        for file, label, group in found:
            try:
                x = read_image(file, spec, bits)
            except Unfit as error:
                skipped.note(str(error), file)
            else:
                yield x, label, digest(x.tobytes()) if group is None else group

    samples = decoded()
    while some := list(islice(samples, batch_size(spec))):
        x, y, groups = zip(*some, strict=True)
        yield Batch(np.stack(x), np.array(y, np.int64), np.array(groups, np.int64))


def _inputs(files: Iterable[Path], spec: TaskSpec, bits: int | None) -> Iterator[Batch]:
    """A bad image is an error here, since leaving it out would shift every later answer."""
    for file in files:
        try:
            yield unlabelled(np.stack([read_image(file, spec, bits)]))
        except Unfit as error:
            raise Unfit(f"{file.name} is {error}") from None
