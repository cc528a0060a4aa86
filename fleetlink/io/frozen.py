"""Reads the frozen weights, which lie beside the served models of a unit or a fleet."""

import hashlib
from pathlib import Path

import safetensors.numpy

from fleetlink.errors import UserError
from fleetlink.weights.layout import FrozenFile, Parts


def read_frozen(models: Path, file: FrozenFile | None) -> Parts:
    if file is None:
        return {}
    path = models / file.name
    if not path.exists() or hashlib.sha256(content := path.read_bytes()).hexdigest() != file.sha256:
        raise UserError(f"{path} is missing or damaged. Copy it from the fleet's models folder, or a unit's.")
    frozen: Parts = safetensors.numpy.load(content)
    return frozen
