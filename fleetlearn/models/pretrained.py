"""Loads the user's pretrained weights into an encoder part."""

import pickle
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import nn

from fleetlearn.models.modules import float_state

_WRAPPERS = {"module", "_orig_mod"}  # what DataParallel and torch.compile add to names
_MAX_DEPTH = 4

Tensors = dict[str, torch.Tensor]


def load_pretrained(module: nn.Module, file: str) -> None:
    """The file may hold more than the module has, such as its classifier or a training run's state."""
    if not Path(file).is_file():
        raise ValueError(f"there is no file {file}")
    wanted, stored = float_state(module), dict(_tensors(_read(file)))
    if not stored:
        raise ValueError(f"{file} holds no named tensors. Save a state_dict with torch.save or safetensors")
    if not wanted.keys() <= stored.keys():
        stored = _unwrapped(stored, wanted, file)
    for name, tensor in wanted.items():
        if stored[name].shape != tensor.shape:
            raise ValueError(f"{name} is {list(stored[name].shape)} in {file}, not {list(tensor.shape)}")
        tensor.detach().copy_(stored[name])


def _read(file: str) -> object:
    if file.lower().endswith(".safetensors"):
        return safetensors.torch.load_file(file)
    try:
        return torch.load(file, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, EOFError, RuntimeError) as error:
        found = re.search(r"(?:GLOBAL|Unsupported class) ([\w.]+)", str(error))
        what = f"holds a {found[1]}, and loading objects could run code" if found else "is not a state_dict"
        raise ValueError(
            f"{file} {what}. Save only the weights: torch.save(model.state_dict(), FILE)"
        ) from None


def _tensors(stored: object, path: tuple[str, ...] = ()) -> Iterator[tuple[str, torch.Tensor]]:
    """By dotted names, such as `state_dict.conv.weight`."""
    if isinstance(stored, torch.Tensor) and path:
        yield ".".join(path), stored
    elif isinstance(stored, Mapping) and len(path) < _MAX_DEPTH:
        for key, inner in stored.items():
            yield from _tensors(inner, (*path, str(key)))


def _unwrapped(stored: Tensors, wanted: Tensors, file: str) -> Tensors:
    """Finds the one prefix under which the file has all the module's tensors."""
    plain = {_plain(name): tensor for name, tensor in stored.items()}
    prefixes = dict.fromkeys(
        name.removesuffix(end)
        for end in map(_plain, wanted)
        for name in plain
        if f".{name}".endswith(f".{end}")
    )
    found = {
        prefix: {name: plain[prefix + _plain(name)] for name in wanted if prefix + _plain(name) in plain}
        for prefix in prefixes
    }
    whole = {prefix: tensors for prefix, tensors in found.items() if len(tensors) == len(wanted)}
    if not whole:
        closest = max(found.values(), key=len, default={})
        missing = next(name for name in wanted if name not in closest)
        raise ValueError(f"{file} has no tensor {missing}. It starts with: {', '.join(list(stored)[:3])}")
    fitting = {
        prefix: tensors
        for prefix, tensors in whole.items()
        if all(tensors[name].shape == tensor.shape for name, tensor in wanted.items())
    }
    first, *others = (fitting or whole).values()
    if fitting and any(not torch.equal(first[name], other[name]) for other in others for name in wanted):
        places = " and ".join(prefix.rstrip(".") or "the top" for prefix in fitting)
        raise ValueError(f"{file} has different weights that fit, under {places}. Save one of them alone")
    return first


def _plain(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _WRAPPERS)
