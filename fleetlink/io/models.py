"""Reads a model file, built in or the user's own."""

from pathlib import Path

from msgspec.structs import replace

from fleetlink.config.model_spec import ModelSpec, PartSpec
from fleetlink.config.settings import build_settings
from fleetlink.errors import UserError
from fleetlink.io.files import read_toml

BUILT_IN = {path.stem: path for path in sorted((Path(__file__).parent.parent / "models").glob("*.toml"))}


def load_model(name_or_path: str, seed: int) -> ModelSpec:
    """A `seed` in the file wins over the one given."""
    path = BUILT_IN.get(name_or_path.lower(), Path(name_or_path).expanduser())
    if not path.is_file():
        raise UserError(f"no model {name_or_path}. Name a TOML file or one of: {', '.join(BUILT_IN)}.")
    defaults = {"name": path.stem, "seed": seed}
    model = build_settings(ModelSpec, {"defaults": defaults, str(path): read_toml(path)})
    encoder = {name: _locate_weights(part, path) for name, part in model.encoder.items()}
    encoder = encoder or {"camera": PartSpec()}
    for name, task in model.tasks.items():
        if task.part not in encoder:
            raise UserError(
                f"{path}: tasks.{name}.part = {task.part!r} is not in the encoder. "
                f"Add [encoder.{task.part}], or choose one of: {', '.join(encoder)}."
            )
    return replace(model, encoder=encoder)


def _locate_weights(part: PartSpec, model_file: Path) -> PartSpec:
    if part.weights is None:
        return part
    return replace(part, weights=str((model_file.parent / Path(part.weights).expanduser()).resolve()))
