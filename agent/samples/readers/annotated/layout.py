"""Finds the frames under a folder and the file that labels each, by the names that data sets use."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from agent.samples.batch import Skipped
from agent.samples.readers.folders import entries, files_under, is_image, is_readable
from fleetlink.errors import Unfit

_SHORT = r"(?<![a-z])(?:anns?|gt|seg)(?![-_]?\d)"  # not in `hermann`, nor in a drive's `seg01`
_LABELS = rf"(?:masks?|labels?|annot(?:ation)?s?|boxes|gtfine|segmentation(?:class)?|xmls?|{_SHORT})"
_LABEL_FOLDER = re.compile(rf"(?P<of>.*?)[-_ ]?{_LABELS}(?:[-_]?\d+|_dir)?", re.IGNORECASE)
_FRAME_FOLDER = re.compile(
    r"(?:jpeg)?(?:images?|imgs?|frames|rgb|data|leftimg8bit)(?:_2|_dir)?", re.IGNORECASE
)
_MASK_ENDING = re.compile(r"[-_.](?:l|mask|label|gt|seg|gtfine_labelids)$")
_SPLIT = re.compile(r"(train|val|test)(?:ing|id|idation)?\d*", re.IGNORECASE)
_OTHER_IMAGES = (".bmp", ".tif", ".tiff", ".webp", ".heic", ".avif", ".gif")
_LEVELS = 3  # as in leftImg8bit/train/aachen


class Pair(NamedTuple):
    frame: Path
    label: Path | None
    folder: Path
    """Where its label is, or would be."""


def frames_under(top: Path, skipped: Skipped) -> list[Path]:
    """Without the masks that lie among them."""
    files = [
        file for file in files_under(top) if not any(map(holds_labels, file.relative_to(top).parts[:-1]))
    ]
    for file in files:
        if file.suffix.lower() in _OTHER_IMAGES:
            skipped.note("not JPEG, PNG or PPM", file)
    images = list(filter(is_image, files))
    splits = {
        found[1].lower(): Path(*parts[: place + 1])
        for parts in {file.relative_to(top).parts[:-1] for file in images}
        for place, part in enumerate(parts)
        if (found := _SPLIT.fullmatch(part))
    }
    if len(splits) > 1:
        names = ", ".join(sorted(map(str, splits.values())))
        raise Unfit(f"it holds several splits ({names}). Name one of them, so that they stay apart")
    stems = {(file.parent, _stem(file)) for file in images}
    return [
        file
        for file in images
        if _labelled(file) == _stem(file) or (file.parent, _labelled(file)) not in stems
    ]


def frames_for(labels: Path) -> Path | None:
    """If this is a folder of labels, the folder of their frames."""
    files, folders = entries(labels)
    if any(_FRAME_FOLDER.fullmatch(inner.name) for inner in folders) or any(
        file.match("*.jp*g") for file in files
    ):
        return None  # a whole data set with such a name
    for place in (labels, *labels.parents[: _LEVELS - 1]):
        if found := _LABEL_FOLDER.fullmatch(place.name):
            for other in entries(place.parent)[1]:
                named = other.name == found["of"] if found["of"] else _FRAME_FOLDER.fullmatch(other.name)
                if named and (frames := other / labels.relative_to(place)).is_dir():
                    return frames
    return None


def pair_up(
    frames: Iterable[Path], suffixes: Collection[str], top: Path, named: Path | None
) -> Iterator[Pair]:
    """Labels are files with these suffixes. Under `named`, they lie as the frames do under `top`."""

    @cache
    def labels_in(folder: Path) -> dict[str, Path]:
        files = (
            [file for file in entries(folder)[0] if file.suffix.lower() in suffixes]
            if folder.is_dir()
            else []
        )
        return {_stem(file): file for file in files} | {
            _labelled(file): file for file in files if _labelled(file) != _stem(file)
        }

    def label(frame: Path, folder: Path) -> Path | None:
        labels = labels_in(folder)
        found = labels.get(_stem(frame)) or labels.get(frame.name.lower())
        return None if found == frame else found

    for folder, in_folder in groupby(
        sorted(frames, key=lambda frame: frame.parent), lambda frame: frame.parent
    ):
        some = list(in_folder)
        places = [named / os.path.relpath(folder, top), named] if named else _label_folders(folder)
        filled = [place for place in dict.fromkeys(places) if any(label(frame, place) for frame in some)]
        if len(filled) > 1 and not named:
            raise Unfit(f"both {filled[0]} and {filled[1]} hold labels for it. Choose one with --labels")
        if filled:
            yield from (Pair(frame, label(frame, filled[0]), filled[0]) for frame in some)


def _label_folders(frames: Path) -> Iterator[Path]:
    yield frames
    yield from (inner for inner in entries(frames)[1] if _is_for(inner.name, frames.name))
    for place in (frames, *frames.parents[: _LEVELS - 1]):
        if (place == frames or _FRAME_FOLDER.fullmatch(place.name)) and is_readable(place.parent):
            for other in entries(place.parent)[1]:
                if other != place and _is_for(other.name, place.name):
                    yield other / frames.relative_to(place)


def _is_for(labels: str, frames: str) -> bool:
    """As `masks` is for any folder, `trainannot` for `train`, and `val_masks` for `val_images`."""
    name = _FRAME_FOLDER.sub("", frames).strip("-_ ")
    return bool(
        re.fullmatch(
            rf"(?:(?:{re.escape(frames)}|{re.escape(name)})[-_ ]?)?{_LABELS}(?:_2|_dir)?",
            labels,
            re.IGNORECASE,
        )
    )


def holds_labels(name: str) -> bool:
    return bool(_LABEL_FOLDER.fullmatch(name)) or name.lower() == "segmentationobject"


def _stem(file: Path) -> str:
    return file.stem.lower().removesuffix("_leftimg8bit")


def _labelled(label: Path) -> str:
    """The stem of the frame that a file such as `0001_mask.png` belongs to."""
    return _MASK_ENDING.sub("", _stem(label))
