"""A teacher and its student on KITTI's cars, as people have labelled them."""

import math
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from agent import Predictor
from agent.samples import read_frames
from agent.samples.batch import find_task
from agent.serving.sessions import CPU
from agent.settings import load_settings
from agent.teacher.detectors import suppressed
from agent.teacher.settings import teachers_by_task
from agent.teacher.teacher import Teacher
from fleetlearn.samples import Array
from fleetlearn.tasks.detection import LEAST_SCORE
from fleetlearn.tasks.overlap import MeanAveragePrecision, match_boxes
from fleetlearn.tasks.targets import MAX_BOXES
from fleetlink.config.classes import match_classes
from fleetlink.errors import UserError
from fleetlink.io.unit_folder import UnitFolder
from hw_tests.benchmarks.targets import Figures, Target, ratio

# COCO's `car` takes in some of KITTI's vans and trucks, so an answer there is neither right nor wrong.
_IGNORED = ("Van", "Truck", "DontCare")
_WHO = {"teacher": "the teacher", "stretched": "the student, stretched", "tiled": "the student, in tiles"}

Detector = Callable[[Array], Array]
"""From a frame to K×6, with sides as shares of it."""


def measure(kitti: Path, unit: UnitFolder, task: str, served: Path) -> Figures:
    model = unit.model()
    spec = model.tasks[task := find_task(model, task)]
    settings = teachers_by_task(load_settings(unit).teacher, model)[0].get(task)
    [car] = match_classes(["car"], spec.classes)
    if settings is None or car is None or spec.kind != "detection":
        raise UserError(f"{task} must be a detection with the class car, and have a teacher in {unit.path}.")
    named = list(read_frames(kitti / "training/image_2"))
    frames = [frame for _, frame in named]
    truth = np.stack([_cars(kitti / f"training/label_2/{Path(name).stem}.txt", x) for name, x in named])
    with Predictor(served, task, providers=[CPU]) as predictor:
        if tuple(predictor.classes) != spec.classes:
            raise UserError(f"the model in {served} has other classes than the unit's {task}.")
        detectors: dict[str, Detector] = {
            "teacher": partial(Teacher(task, spec, settings, unit.path).boxes, min_score=LEAST_SCORE),
            "stretched": partial(in_tiles, predictor.predict, aspect=math.inf),
            "tiled": partial(in_tiles, predictor.predict, aspect=spec.shape[1] / spec.shape[0]),
        }
        scores = {who: _scored(detect, car, frames, truth) for who, detect in detectors.items()}
    return {"frames": len(frames), "cars": int((truth[..., 2] * (1 - truth[..., 5]) > 0).sum())} | scores


def targets(figures: Figures) -> list[Target]:
    rows = [Target(f"AP50 for cars of {what}", figures[who]["ap50"]) for who, what in _WHO.items()]
    rows += [Target(f"CPU ms a frame of {what}", figures[who]["cpu_ms"]) for who, what in _WHO.items()]
    return rows + [
        Target(f"times faster: {_WHO[who]}", ratio(figures, "teacher.cpu_ms", f"{who}.cpu_ms"), at_least=30)
        for who in ("stretched", "tiled")
    ]


def in_tiles(predict: Callable[[list[Array]], list[Array]], frame: Array, aspect: float) -> Array:
    """Cuts a wide frame into tiles of that aspect. A box belongs to the tile whose middle is nearest."""
    height, width = frame.shape[:2]
    tile = round(min(width, aspect * height))
    lefts = np.linspace(0, width - tile, math.ceil(width / tile)).round().astype(int)
    kept = []
    for left, found in zip(lefts, predict([frame[:, left : left + tile] for left in lefts]), strict=True):
        boxes = found + np.array([left, 0, left, 0, 0, 0])
        nearest = abs(boxes[:, [0, 2]].mean(1)[:, None] - (lefts + tile / 2)).argmin(1)
        kept.append(boxes[lefts[nearest] == left] / np.array([width, height, width, height, 1, 1]))
    return kept[0] if len(kept) == 1 else suppressed(np.concatenate(kept), MAX_BOXES)


def _cars(file: Path, frame: Array) -> Array:
    boxes = np.zeros((MAX_BOXES, 6), np.float32)
    lines = (line.split() for line in file.read_text().splitlines())
    for row, cells in zip(
        boxes, (each for each in lines if each and each[0] in ("Car", *_IGNORED)), strict=False
    ):
        row[:4], row[5] = np.array(cells[4:8], float) / np.tile(frame.shape[1::-1], 2), cells[0] in _IGNORED
    return boxes


def _scored(detect: Detector, car: int, frames: list[Array], truth: Array) -> Figures:
    found, spent_s = [], []
    for frame in frames:
        start_s = time.process_time()
        boxes = detect(frame)
        spent_s.append(time.process_time() - start_s)
        found.append(boxes[boxes[:, 5] == car] * [1, 1, 1, 1, 1, 0])
    [precision] = MeanAveragePrecision().by_class(match_boxes(found, truth, 1))
    return {"ap50": precision, "cpu_ms": 1e3 * statistics.median(spent_s)}
