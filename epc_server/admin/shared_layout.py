"""Refuses a model file that would change what a running fleet shares."""

from pathlib import Path

from msgspec.structs import asdict

from fleetlearn.tasks import kind_class
from fleetlink.config.model_spec import ModelSpec, PartSpec
from fleetlink.errors import UserError
from fleetlink.weights.layout import Layout

_NEW_FLEET = "make a new fleet with `epc-server init`"
_NOT_COMPARED = {"branches", "maps", "trains_backbone", "source_sha256"}


def check_encoder(old: ModelSpec, new: ModelSpec, file: str) -> None:
    """The new model's parts must have their `source_sha256`, where the files are at hand."""
    changed = ["seed"] * (new.seed != old.seed)
    changed += [f"encoder.{name}" for name in sorted(old.encoder.keys() ^ new.encoder.keys())]
    for name in sorted(old.encoder.keys() & new.encoder.keys()):
        changed += [f"encoder.{name}.{key}" for key in _changed_keys(old.encoder[name], new.encoder[name])]
    if changed:
        raise UserError(
            f"{file} has another seed or [encoder] than the fleet's model, {old.name}: {', '.join(changed)}. "
            f"Change only its tasks, or {_NEW_FLEET}."
        )
    for name, part in new.encoder.items():
        reserved = old.encoder[name].branches
        for task, kind in part.branches.items():
            if task not in reserved or kind_class(kind).stride != kind_class(reserved[task]).stride:
                known = ", ".join(f"{each} ({reserved[each]})" for each in reserved)
                raise UserError(
                    f"{file}: the fleet has no branch for a {kind} named {task}, and cannot gain one. "
                    f"Its branches are: {known}. Use one of these, or {_NEW_FLEET}."
                )


def check_layout(fleets: Layout, built: Layout, file: str) -> None:
    """`built` is the new model's, with its frozen parts."""
    old, new = fleets.travelling, built.travelling
    for name in sorted(old.keys() | new.keys()):
        if old.get(name) == new.get(name):
            continue
        _, is_decoder, task = name.partition(".decoder.")
        if not is_decoder:
            raise UserError(f"{file}: {name}, as installed here, has other layers than the fleet's.")
        change = "add" if name not in old else "remove" if name not in new else "change the size of"
        raise UserError(
            f"{file} would {change} the shared decoder of {task.partition('.')[0]}, but what a fleet shares "
            f"is fixed. Leave that decoder as it was, or {_NEW_FLEET}."
        )


def _changed_keys(old: PartSpec, new: PartSpec) -> list[str]:
    before, after = _compared(old), _compared(new)
    shown = {
        "module": f"module (the fleet's is {old.module})",
        "options": f"options (the fleet's are {old.options or 'none'})",
    }
    changed = [shown.get(key, key) for key in before if before[key] != after[key]]
    if old.source_sha256 and new.source_sha256 not in ("", old.source_sha256):
        return changed or [f"{'backbone' if new.backbone_is_onnx else 'weights'} (the file's content)"]
    return changed


def _compared(part: PartSpec) -> dict[str, object]:
    """Where a file lies depends on where the model file does, so only a backbone's file name counts."""
    return {key: value for key, value in asdict(part).items() if key not in _NOT_COMPARED} | {
        "backbone": part.backbone and Path(part.backbone).name,
        "weights": Path(part.weights).name if part.weights and part.branches else None,
    }
