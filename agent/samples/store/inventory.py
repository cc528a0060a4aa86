"""Which of the stored samples the model can use, and why not the others."""

import sqlite3
from dataclasses import dataclass, field
from typing import NamedTuple

from agent.samples.store.database import SPLITS, Split
from agent.samples.store.form import Form, stored_forms, task_of
from agent.samples.store.frames import model_labelled_groups
from fleetlearn.tasks import installed_kind
from fleetlink.config.model_spec import ModelSpec


class Unused(NamedTuple):
    task: str
    lacking: str
    """What the model no longer has: `task`, `shape` or `class`."""
    name: str
    """Of that task, shape or class."""
    samples: int
    key: str
    label: int


@dataclass
class Inventory:
    usable: dict[str, dict[Split, int]] = field(default_factory=dict)
    """Only tasks that have such samples appear, each with all three splits."""
    model_labelled: dict[str, int] = field(default_factory=dict)
    """How many of a task's training samples are."""
    unused: list[Unused] = field(default_factory=list)

    def summary(self) -> str | None:
        """It reaches the EPC, so it says neither how many samples the car has nor of which classes."""
        kinds = sorted({(each.task, each.lacking) for each in self.unused})
        causes = ", ".join(f"{task} ({lacking} gone)" for task, lacking in kinds)
        return f"some stored samples are kept but not used, as the model changed: {causes}" if kinds else None

    def details(self, task: str | None = None) -> list[str]:
        counts: dict[tuple[str, str, str], int] = {}
        for each in self.unused:
            if task in (None, each.task):
                counts[each[:3]] = counts.get(each[:3], 0) + each.samples
        return [
            f"{count:,} of {of_task} kept but not used, as the model no longer has the {lacking} {name}"
            for (of_task, lacking, name), count in counts.items()
        ]


def take_inventory(db: sqlite3.Connection, model: ModelSpec) -> Inventory:
    # The tally is read first: forms only grow, so those read after it explain all its labels.
    tally = db.execute("SELECT task, split, label, samples FROM tally WHERE samples > 0").fetchall()
    forms, inventory = stored_forms(db), Inventory()
    wanted = {task: Form.of(spec) for task, spec in model.tasks.items() if installed_kind(spec)}
    labels = {
        key: form.labels_in(wanted[task_of(key)])
        for key, form in forms.items()
        if task_of(key) in wanted and form.fits(wanted[task_of(key)])
    }
    for key, split, label, samples in tally:
        task, form = task_of(key), forms[key]
        if task not in model.tasks:
            inventory.unused.append(Unused(task, "task", task, samples, key, label))
        elif task not in wanted:
            continue  # without its kind nobody can tell, and `drop_unused` must not take them
        elif key not in labels:
            inventory.unused.append(Unused(task, "shape", _shape(form), samples, key, label))
        elif labels[key][label] is None:
            inventory.unused.append(Unused(task, "class", repr(form.classes[label]), samples, key, label))
        else:
            inventory.usable.setdefault(task, dict.fromkeys(SPLITS, 0))[split] += samples
    for key in labels:
        if forms[key].places and (count := sum(model_labelled_groups(db, key).values())):
            inventory.model_labelled[task_of(key)] = count
    return inventory


def _shape(form: Form) -> str:
    inputs = f"{'×'.join(map(str, form.shape))} {'image' if form.is_image else 'signal'}"
    if form.places:
        return f"{inputs} with {form.places}"
    return f"{inputs} with {form.outputs} output{'s' * (form.outputs > 1)}" if form.outputs else inputs
