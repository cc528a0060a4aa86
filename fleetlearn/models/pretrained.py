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


def load_pretrained(module: nn.Module, file: str, strict: bool = True) -> tuple[list[str], list[str]]:
    """Returns the names of the module's tensors that were loaded, and of those that were not.

    The file may hold more than the module has, such as its classifier or a training run's state.
    """
    if not Path(file).is_file():
        raise ValueError(f"there is no file {file}")
    wanted, stored = float_state(module), dict(_tensors(_read(file)))
    if not stored:
        raise ValueError(f"{file} holds no named tensors. Save a state_dict with torch.save or safetensors")
    found = stored if wanted.keys() <= stored.keys() else _unwrapped(stored, wanted, file)
    loaded = _fitting(found, wanted)
    left = [name for name in wanted if name not in loaded]
    if left and (strict or not loaded):
        name = next((each for each in left if each not in found), left[0])
        if name in found:
            fault = f"{name} is {list(found[name].shape)} in {file}, not {list(wanted[name].shape)}"
        else:
            fault = f"{file} has no tensor {name}. It starts with: {', '.join(list(stored)[:3])}"
        advice = f"To load only the {len(loaded)} of {len(wanted)} tensors that fit, set strict = false"
        raise ValueError(f"{fault}. {advice if loaded else 'Nothing in it fits'}")
    for name, tensor in loaded.items():
        wanted[name].detach().copy_(tensor)
    return list(loaded), left


def _fitting(found: Tensors, wanted: Tensors) -> Tensors:
    return {name: found[name] for name in wanted if name in found and found[name].shape == wanted[name].shape}


def _read(file: str) -> object:
    if file.lower().endswith(".safetensors"):
        try:
            return safetensors.torch.load_file(file)
        except safetensors.SafetensorError as error:
            raise ValueError(f"{file} is not a whole safetensors file ({error})") from None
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
    """Finds the one prefix under which the file has the most of the module's tensors."""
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
    ranks = {prefix: (len(_fitting(tensors, wanted)), len(tensors)) for prefix, tensors in found.items()}
    top = max(ranks.values(), default=None)
    best = [prefix for prefix in found if ranks[prefix] == top]
    first, *others = [_fitting(found[prefix], wanted) for prefix in best] or [{}]
    if any(
        name not in other or not torch.equal(first[name], other[name]) for other in others for name in first
    ):
        places = " and ".join(prefix.rstrip(".") or "the top" for prefix in best)
        raise ValueError(f"{file} has different weights that fit, under {places}. Save one of them alone")
    return found[best[0]] if best else {}


def _plain(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _WRAPPERS)
