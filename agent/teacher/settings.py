from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from fleetlink.config.model_spec import ModelSpec
from fleetlink.config.settings import Section, Share

TURN_S = 300.0  # then another task's teacher may have the memory


class TeacherSettings(Section, frozen=True):
    model: str
    """An ONNX detector or segmenter, by its path from the unit's folder."""
    names: str | tuple[str, ...] = ()
    """The model's classes in order, or a file with one on each line. Not needed if the model names them."""
    classes: dict[str, str | tuple[str, ...]] = msgspec.field(default_factory=dict)
    """The model's names for a class of the task, as in `{ vehicle = ["car", "bus"] }`, if they differ."""
    min_score: Share = 0.7
    """The confidence floor. Less sure boxes and pixels are not learnt."""
    size: Annotated[int, msgspec.Meta(ge=16, le=2048)] = 480
    """The shorter side of the frames that the model gets, unless it has a fixed size."""
    pixels: Literal["auto", "imagenet", "0-1", "0-255"] = "auto"
    """How the model takes floats. `auto` is `imagenet` for DETR and segmenters, and otherwise `0-1`."""

    def file(self, home: Path) -> Path:
        return home / Path(self.model).expanduser()


def has_teacher(teachers: dict[str, TeacherSettings], task: str) -> bool:
    return task.casefold() in map(str.casefold, teachers)


def teachers_by_task(
    teachers: Mapping[str, TeacherSettings], model: ModelSpec
) -> tuple[dict[str, TeacherSettings], list[str]]:
    """By the model's spelling of their tasks, and the names that are none of its tasks."""
    tasks = {task.casefold(): task for task in model.tasks}
    known = {tasks[name.casefold()]: each for name, each in teachers.items() if name.casefold() in tasks}
    return known, [name for name in teachers if name.casefold() not in tasks]
