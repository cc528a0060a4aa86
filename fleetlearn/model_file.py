"""Reads a model file, built in or the user's own."""

from pathlib import Path

from msgspec.structs import replace

import fleetlink
from fleetlearn.pyramid_defaults import needs_pyramid, with_pyramid_defaults
from fleetlearn.tasks import kind_of
from fleetlink.config.model_spec import PYRAMID, ModelSpec, PartSpec, TaskSpec
from fleetlink.config.settings import build_settings, tidy
from fleetlink.config.sources import SOURCES
from fleetlink.errors import UserError
from fleetlink.io.files import read_toml

BUILT_IN = {path.stem: path for path in sorted((Path(fleetlink.__file__).parent / "models").glob("*.toml"))}


def load_model(name_or_path: str, seed: int, like: ModelSpec | None = None) -> ModelSpec:
    """A `seed` in the file wins over the one given. If it names no encoder, that is of the kind of `like`."""
    path = BUILT_IN.get(name_or_path.lower(), Path(name_or_path).expanduser())
    if not path.is_file():
        raise UserError(f"no model {name_or_path}. Name a TOML file or one of: {', '.join(BUILT_IN)}.")
    defaults = {"name": path.stem, "seed": seed}
    model = build_settings(ModelSpec, {"defaults": defaults, str(path): (written := read_toml(path))})
    tasks = {name: _checked(task, f"{path}: tasks.{name}") for name, task in model.tasks.items()}
    encoder = {name: _tidied(part, path) for name, part in model.encoder.items()}
    written = tidy(ModelSpec, written)
    gets_pyramid = (
        any(part.module == PYRAMID for part in like.encoder.values())
        if like
        else needs_pyramid(tasks, written)
    )
    encoder = encoder or {"camera": PartSpec(PYRAMID) if gets_pyramid else PartSpec()}
    for name, task in tasks.items():
        if task.part not in encoder:
            raise UserError(
                f"{path}: tasks.{name}.part = {task.part!r} is not in the encoder. "
                f"Add [encoder.{task.part}], or choose one of: {', '.join(encoder)}."
            )
    try:
        return with_pyramid_defaults(replace(model, encoder=encoder, tasks=tasks), written)
    except ValueError as error:
        raise UserError(f"{path}: {error}.") from None


def _checked(task: TaskSpec, where: str) -> TaskSpec:
    """Against its kind and its source. As in any setting, a built-in name's letter case does not matter."""
    if ":" not in task.kind:
        task = replace(task, kind=task.kind.strip().lower())
    try:
        kind_of(task).check()
    except (UserError, ValueError) as error:
        raise UserError(f"{where}: {error}.") from None
    source = SOURCES[task.source]
    if any(getattr(task, key) != value for key, value in source.needs.items()):
        raise UserError(f"{where}: {task.source} makes {source.makes}.")
    return task


def _tidied(part: PartSpec, model_file: Path) -> PartSpec:
    """With whole paths, and built-in names in lower case."""

    def located(file: str) -> str:
        return str((model_file.parent / Path(file).expanduser()).resolve())

    if part.backbone and not part.backbone_is_class:
        name = located(part.backbone) if part.backbone_is_onnx else part.backbone.strip().lower()
        part = replace(part, backbone=name)
    branches = {task: kind if ":" in kind else kind.strip().lower() for task, kind in part.branches.items()}
    return replace(part, weights=part.weights and located(part.weights), branches=branches)
