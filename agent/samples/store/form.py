"""What stored bytes and labels mean. A task whose shape has changed has samples in several forms."""

import sqlite3

import msgspec
from msgspec.structs import replace

from agent.samples.batch import input_dtype
from fleetlink.config.classes import match_classes
from fleetlink.config.model_spec import TaskSpec


class Form(msgspec.Struct, frozen=True, omit_defaults=True):
    dtype: str
    shape: tuple[int, ...]
    classes: tuple[str, ...]
    """A stored label is a place in this list. It only grows, whatever happens to the model's list."""
    outputs: int
    columns: tuple[str, ...] = ()
    """The names of the inputs, if they came from a table with a header."""

    @classmethod
    def of(cls, spec: TaskSpec) -> "Form":
        return cls(input_dtype(spec).str, spec.shape, spec.classes, 0 if spec.classes else spec.outputs)

    @property
    def is_image(self) -> bool:
        return self.dtype == "|u1"

    def fits(self, other: "Form") -> bool:
        return (self.dtype, self.shape, self.outputs) == (other.dtype, other.shape, other.outputs)

    def labels_in(self, other: "Form") -> list[int | None]:
        """For each label, the label of its class in `other`, or None. Without classes the one label is 0."""
        return match_classes(self.classes, other.classes) if self.classes else [0]

    def with_classes(self, classes: tuple[str, ...]) -> "Form":
        """Known classes keep their labels and take the new spelling. The others are appended."""
        names = list(self.classes)
        for name, label in zip(classes, match_classes(classes, self.classes), strict=True):
            if label is None:
                names.append(name)
            else:
                names[label] = name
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
