"""What a new model file changes in a running fleet's tasks, and what follows from that."""

from collections.abc import Iterator, Mapping

from msgspec.structs import fields, replace

from fleetlearn.tasks import Boxes, Masks, kind_of
from fleetlink.config.classes import match_classes
from fleetlink.config.model_spec import ModelSpec, TaskSpec
from fleetlink.errors import UserError

_STORED_FORM = {"kind", "input", "shape", "outputs", "source"}
_ONLY_TRAINING = {"augment", "relight"}


def keeping_class_outputs(old: ModelSpec, new: ModelSpec, removed: Mapping[str, TaskSpec]) -> ModelSpec:
    """The new model, in which every class that a task has ever had keeps its output of the decoder."""
    before = {
        name: replace(task, classes=(), known_classes=task.decoder_classes) for name, task in removed.items()
    } | old.tasks
    tasks = {
        name: _with_known_classes(name, before[name], task) if name in before else task
        for name, task in new.tasks.items()
    }
    return replace(new, encoder=old.encoder, tasks=tasks)


def describe_changes(old: ModelSpec, new: ModelSpec) -> Iterator[str]:
    changes = {
        "Added": [task for task in new.tasks if task not in old.tasks],
        "Changed": [task for task, spec in new.tasks.items() if old.tasks.get(task, spec) != spec],
        "Removed": [task for task in old.tasks if task not in new.tasks],
    }
    yield from (f"{change} {', '.join(tasks)}." for change, tasks in changes.items() if tasks)
    for task in changes["Changed"]:
        yield from (f"  {task}: {effect}." for effect in _effects(old.tasks[task], new.tasks[task]))
    for task in changes["Removed"]:
        yield f"  {task}: cars keep its samples and its last model, and no longer train it."


def _with_known_classes(name: str, old: TaskSpec, new: TaskSpec) -> TaskSpec:
    if not (old.decoder_classes and new.classes):
        return new
    known = list(old.decoder_classes)
    places = match_classes(new.classes, known)
    unknown = [each for each, place in zip(new.classes, places, strict=True) if place is None]
    if unknown and (gone := _missing(old.classes, new.classes)):
        raise UserError(
            f"{name} would lose {_listed(gone)} and gain {_listed(unknown)}. A class is its name, so a new "
            "name would start without samples or training. Keep the old name; letter case, spaces, _ and - "
            "may change. If these are other classes, remove the old ones first, and then add the new."
        )
    for each, place in zip(new.classes, places, strict=True):
        if place is not None:
            known[place] = each
    every = (*known, *unknown)
    return replace(new, known_classes=() if every == new.classes else every)


def _effects(old: TaskSpec, new: TaskSpec) -> Iterator[str]:
    changed = {field.name for field in fields(new) if getattr(old, field.name) != getattr(new, field.name)}
    stored_form = _STORED_FORM
    if (targets := kind_of(new).targets).is_label:
        yield from _effects_on_classes(old, new, "samples")
    elif isinstance(targets, Masks | Boxes):
        yield from _effects_on_classes(old, new, "pixels" if isinstance(targets, Masks) else "boxes")
        if _missing(new.classes, old.classes):
            yield "stored frames lack the new classes' labels. Add those frames again to give them"
    else:
        stored_form = stored_form | {"classes"}
    if form := sorted(changed & stored_form):
        named = " and ".join(form).replace("classes", "list of classes")
        yield f"with another {named}, samples that no longer fit stay stored, but unused"
    if changed - {"classes", "known_classes"} - _ONLY_TRAINING:
        yield "its model may have to be trained again, and can be poor until then"


def _effects_on_classes(old: TaskSpec, new: TaskSpec, stored: str) -> Iterator[str]:
    places = match_classes(old.classes, new.classes)
    if added := _missing(new.classes, old.classes):
        yield f"{_listed(added)} will be learnt from the samples that cars have or get"
    if gone := _missing(old.classes, new.classes):
        yield f"{_listed(gone)} will no longer be predicted. Cars keep those {stored}, unused, for its return"
    if any(
        place is not None and new.classes[place] != each
        for each, place in zip(old.classes, places, strict=True)
    ):
        yield "respelt classes keep their samples and what was learnt"
    if any(place not in (None, index) for index, place in enumerate(places)):
        yield "classes keep their samples and training, but change their numbers: see Predictor.classes"


def _missing(names: tuple[str, ...], classes: tuple[str, ...]) -> list[str]:
    return [name for name, place in zip(names, match_classes(names, classes), strict=True) if place is None]


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names[:5])) + f" and {len(names) - 5} more" * (len(names) > 5)
