"""What stored bytes and labels mean. A task whose shape has changed has samples in several forms."""

import sqlite3
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec.structs import replace

from agent.samples.batch import input_dtype, takes_frames
from fleetlearn.tasks import Boxes, Masks, kind_of
from fleetlearn.tasks.targets import IGNORED
from fleetlink.config.classes import match_classes, plain_name
from fleetlink.config.model_spec import TaskSpec
from fleetlink.errors import UserError

MAX_EXACT_PIXELS = 128 * 128  # larger images are camera frames, of which too few would fit uncompressed


class Form(msgspec.Struct, frozen=True, omit_defaults=True):
    dtype: str
    shape: tuple[int, ...]
    classes: tuple[str, ...]
    """A stored label is a place in this list. It only grows, whatever happens to the model's list."""
    outputs: int
    """How many values a target has. 0 if it is a label."""
    columns: tuple[str, ...] = ()
    """The names of the inputs, if they came from a table with a header."""
    y_dtype: str = "<f4"
    y_classes: tuple[str, ...] = ()
    """The classes that a target's values stand for. Unlike labels, they do not fit another list."""
    places: Literal["", "masks", "boxes"] = ""
    """Such targets are compressed, and number their classes as labels do."""
    jpeg: bool = False
    """Inputs are added as compressed frames. Those that were stored exactly still fit."""

    @classmethod
    def of(cls, spec: TaskSpec) -> "Form":
        dtype, targets = input_dtype(spec).str, kind_of(spec).targets
        is_large = spec.input == "image" and spec.shape[0] * spec.shape[1] > MAX_EXACT_PIXELS
        jpeg, y_dtype = is_large or takes_frames(spec), np.dtype(targets.dtype).str
        if targets.is_label:
            return cls(dtype, spec.shape, targets.classes, 0, jpeg=jpeg)
        if isinstance(targets, Masks):
            return cls(dtype, spec.shape, targets.classes, targets.size, (), y_dtype, (), "masks", jpeg)
        if isinstance(targets, Boxes):
            return cls(dtype, spec.shape, targets.classes, targets.size, (), y_dtype, (), "boxes", jpeg)
        y_classes = tuple(map(plain_name, targets.classes))
        return cls(dtype, spec.shape, (), targets.size, (), y_dtype, y_classes, jpeg=jpeg)

    @property
    def has_labels(self) -> bool:
        """Labels go into the `label` column, and other targets into `y` as their bytes."""
        return not self.outputs

    @property
    def target_dtype(self) -> np.dtype[Any]:
        return np.dtype("<i8") if self.has_labels else np.dtype((self.y_dtype, (self.outputs,)))

    @property
    def is_image(self) -> bool:
        return self.dtype == "|u1"

    def fits(self, other: "Form") -> bool:
        return replace(self, classes=other.classes, columns=other.columns, jpeg=other.jpeg) == other

    def labels_in(self, other: "Form") -> list[int | None]:
        """For each label, the label of its class in `other`, or None. Other targets all have the label 0."""
        return self.classes_in(other) if self.has_labels else [0]

    def classes_in(self, other: "Form") -> list[int | None]:
        return match_classes(self.classes, other.classes)

    def keeps_numbers_in(self, other: "Form") -> bool:
        return self.classes_in(other) == list(range(len(self.classes)))

    def with_classes(self, classes: tuple[str, ...]) -> "Form":
        """Known classes keep their labels and take the new spelling. The others are appended."""
        names = list(self.classes)
        for name, label in zip(classes, match_classes(classes, self.classes), strict=True):
            if label is None:
                names.append(name)
            else:
                names[label] = name
        if self.places == "masks" and len(names) > IGNORED:
            raise UserError(f"a task's masks can have {IGNORED} classes over time. Give the task a new name.")
        return replace(self, classes=tuple(names))


def stored_forms(db: sqlite3.Connection, task: str | None = None) -> dict[str, Form]:
    """By the key that their samples have in the `task` column: `signs`, then `signs/1`, and so on."""
    rows = db.execute("SELECT task, form FROM tasks").fetchall()
    return {key: msgspec.json.decode(form, type=Form) for key, form in rows if task in (None, task_of(key))}


def task_of(key: str) -> str:
    return key.partition("/")[0]


def find_form(db: sqlite3.Connection, task: str, wanted: Form) -> tuple[str, Form]:
    """The key and stored form of the task's samples of that shape. If there are none, a free key."""
    forms = stored_forms(db, task)
    unused = f"{task}/{len(forms)}" if forms else task
    return next(((key, form) for key, form in forms.items() if form.fits(wanted)), (unused, wanted))


def save_form(db: sqlite3.Connection, key: str, form: Form) -> None:
    if stored_forms(db, task_of(key)).get(key) != form:  # an idle write would change the revision
        db.execute("REPLACE INTO tasks VALUES (?, ?)", (key, msgspec.json.encode(form)))
