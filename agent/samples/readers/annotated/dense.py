"""Reads frames with masks or boxes, from whichever path names them."""

import os
import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import groupby
from pathlib import Path

from agent.samples.batch import Array, Batch
from agent.samples.readers.annotated import box_files, masks
from agent.samples.readers.annotated.boxes import BoxFitter, Drawn
from agent.samples.readers.annotated.class_lists import FOR_BOXES, FOR_MASKS, ClassList, find_class_lists
from agent.samples.readers.annotated.coco import read_coco
from agent.samples.readers.annotated.frames import Annotated, frame_batches
from agent.samples.readers.annotated.layout import Pair, frames_for, frames_under, pair_up
from agent.samples.readers.annotated.names import NOT_FOUND, FrameFinder, as_path
from agent.samples.readers.folders import is_image
from agent.samples.readers.images import Picture
from agent.samples.readers.lines import text_lines
from agent.samples.readers.request import Request
from fleetlearn.tasks import Masks, kind_of
from fleetlink.config.model_spec import TaskSpec
from fleetlink.errors import Unfit

LISTS = (".txt", ".lst", ".csv", ".tsv")
_TWO_NAMES = re.compile(r"""["']?(.+?\.(?:jpe?g|png|p[pgbn]m))["']?[\s,;]+["']?(.+?)["']?""", re.IGNORECASE)
_MAX_LINE_CHARS = 1024


def read_dense(path: Path, spec: TaskSpec, request: Request) -> Iterator[Batch]:
    path = absolute(path)
    if isinstance(kind_of(spec).targets, Masks):
        yield from frame_batches(
            _with_masks(_pairs(path, masks.SUFFIXES, request), spec, request), spec, request
        )
        return
    fitter = BoxFitter(spec, request)
    if path.suffix.lower() == ".json" and path.is_file():
        frames: Iterator[Annotated] = (
            Annotated(frame, partial(fitter.fit, drawn)) for frame, drawn in _in_coco(path, request)
        )
    else:
        frames = _with_boxes(_pairs(path, box_files.SUFFIXES, request), fitter, spec, request)
    yield from frame_batches(frames, spec, request)
    fitter.check()


def frames_and_labels(path: Path, spec: TaskSpec, request: Request) -> tuple[list[Path], bool]:
    """The frames that a folder, an image or a list names, and whether any labels lie with them."""
    suffixes = masks.SUFFIXES if isinstance(kind_of(spec).targets, Masks) else box_files.SUFFIXES
    frames, pairs = _found(absolute(path), suffixes, request)
    return frames, bool(pairs)


def listed_frames(path: Path, request: Request) -> Iterator[Path]:
    """Those that a list or a COCO file names, in its order."""
    if path.suffix.lower() == ".json":
        return (frame for frame, _ in _in_coco(absolute(path), request))
    return (frame for frame, _ in _listed(absolute(path), (), request))


def names_frames(path: Path) -> bool:
    return path.is_dir() or is_image(path) or (path.suffix.lower() in LISTS and path.is_file())


def _found(path: Path, suffixes: tuple[str, ...], request: Request) -> tuple[list[Path], list[Pair]]:
    labels, top = request.hints.labels and absolute(request.hints.labels), path.parent
    given: dict[Path, Path | None]
    if path.is_dir():
        top = path
        if not labels and (beside := request.hints.frames or frames_for(path)):
            labels, top = path, absolute(beside)
        given = dict.fromkeys(
            file for file in frames_under(top, request.skipped) if labels == top or file.parent != labels
        )
    elif is_image(path):
        given = {path: None}
    elif path.suffix.lower() in LISTS:
        given = dict(_listed(path, suffixes, request))
    else:
        last = "a COCO file" if suffixes == box_files.SUFFIXES else "one frame. Its masks are PNG files"
        raise Unfit(
            f"this task takes an npz file, a folder of frames such as images/train, a list of them, or {last}"
        )
    pairs = [Pair(frame, label, label.parent) for frame, label in given.items() if label and not labels]
    pairs += pair_up((frame for frame, label in given.items() if labels or not label), suffixes, top, labels)
    return list(given), pairs


def _pairs(path: Path, suffixes: tuple[str, ...], request: Request) -> list[Pair]:
    given, pairs = _found(path, suffixes, request)
    if given and not pairs:
        kinds = "PNG masks" if suffixes == masks.SUFFIXES else "YOLO, KITTI or VOC files"
        advice = "Name their folder with --labels" + ", or name a COCO file itself" * (
            suffixes != masks.SUFFIXES
        )
        raise Unfit(f"no {kinds} with its frames' names were found. {advice}")
    for frame in sorted(set(given) - {pair.frame for pair in pairs}):
        request.skipped.note("in a folder without labels", frame)
    return pairs


def _listed(path: Path, suffixes: tuple[str, ...], request: Request) -> Iterator[tuple[Path, Path | None]]:
    """A line names a frame, with or without its folder and suffix, and perhaps its label."""
    # VOC keeps its lists in ImageSets/Main, and KITTI in ImageSets.
    roots = [path.parent, *(each.parent for each in path.parents[:2] if each.name.lower() == "imagesets")]
    finder = FrameFinder(*([absolute(request.hints.frames)] if request.hints.frames else roots))
    for number, line in text_lines(path):
        two = _TWO_NAMES.fullmatch(line[:_MAX_LINE_CHARS])
        name, label = (two[1], as_path(two[2])) if two else (line.strip("\"'"), None)
        if (frame := finder.find(name)) is None:
            request.skipped.note(NOT_FOUND, f"{name[:200]} in line {number}")
        elif label is None or label.suffix.lower() not in suffixes:
            yield frame, None
        else:
            # The second is for a list with another machine's paths.
            places = [*(root / label for root in roots), frame.parent.parent / label.parent.name / label.name]
            if found := next(filter(os.path.isfile, places), None):
                yield frame, found
            else:
                request.skipped.note("whose label was not found", f"{label} in line {number}")


def _by_folder(pairs: list[Pair]) -> Iterator[tuple[Path, list[Pair]]]:
    for folder, some in groupby(sorted(pairs, key=lambda pair: pair.folder), lambda pair: pair.folder):
        yield folder, list(some)


def _with_masks(pairs: list[Pair], spec: TaskSpec, request: Request) -> Iterator[Annotated]:
    for folder, some in _by_folder(pairs):
        request.note(f"The masks are in {folder}")
        lists = find_class_lists(some[0].frame.parent, folder, FOR_MASKS, request.hints.classes)
        reader = masks.MaskReader([pair.label for pair in some if pair.label], lists, spec, request)
        for frame, label, _ in some:
            if label:
                yield Annotated(frame, partial(reader.read, label))
            else:
                request.skipped.note("without a mask", frame)


def _with_boxes(
    pairs: list[Pair], fitter: BoxFitter, spec: TaskSpec, request: Request
) -> Iterator[Annotated]:
    def target(label: Path | None, name_of: Callable[[int], str], picture: Picture) -> Array:
        return fitter.fit(box_files.read_boxes(label, name_of) if label else Drawn([]), picture)

    for folder, some in _by_folder(pairs):
        request.note(f"The boxes are in {folder}")
        lists = find_class_lists(some[0].frame.parent, folder, FOR_BOXES, request.hints.classes)
        name_of = partial(_yolo_class, cache(partial(next, lists, None)), spec, request)
        files = (box_files.read_boxes(pair.label, name_of) for pair in some if pair.label)
        is_yolo = next((drawn.in_shares for drawn in files if drawn.boxes), True)
        for frame, label, _ in some:
            if not label and not is_yolo:
                request.skipped.note("without a file of boxes", frame)
                continue
            if not label:
                request.note("As in YOLO, a frame without a file of boxes shows no object", "such frames")
            yield Annotated(frame, partial(target, label, name_of))


def _yolo_class(
    nearest: Callable[[], ClassList | None], spec: TaskSpec, request: Request, number: int
) -> str:
    listed = nearest()
    names = listed.names if listed else dict(enumerate(spec.classes))
    source = f"the classes in {listed.file}" if listed else "the task's classes, as no file names them"
    request.note(f"The boxes' numbers are {source}")
    if number not in names:
        raise Unfit(f"the class {number} is not among {source}. Name the right list with --classes")
    return names[number]


def _in_coco(path: Path, request: Request) -> Iterator[tuple[Path, Drawn]]:
    # COCO itself has annotations/instances_val2017.json for the frames in val2017.
    split, above = path.stem.rpartition("_")[2], path.parent.parent
    roots = [path.parent, above / split, above / "images" / split, above / "images"]
    finder = FrameFinder(*([request.hints.frames] if request.hints.frames else filter(Path.is_dir, roots)))
    for name, drawn in read_coco(path):
        if frame := finder.find(name):
            yield frame, drawn
        else:
            request.skipped.note(NOT_FOUND, name[:200])


def absolute(path: Path) -> Path:
    """Links stay, since a linked folder's labels lie beside the link."""
    return Path(os.path.abspath(path))  # noqa: PTH100
