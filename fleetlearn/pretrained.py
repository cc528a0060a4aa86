"""Loads the user's pretrained weights into an encoder part."""

import pickle
from pathlib import Path

import safetensors.torch
import torch
from torch import nn

from fleetlearn.modules import float_state

SAFE_TORCH = "2.10"  # before it, a file can get past `weights_only` (CVE-2025-32434, CVE-2026-24747)


def load_pretrained(module: nn.Module, file: str) -> None:
    """The file may hold more than the module has, such as the classifier that it was trained with."""
    if not Path(file).is_file():
        raise ValueError(f"there is no file {file}")
    if file.lower().endswith(".safetensors"):
        stored = safetensors.torch.load_file(file)
    elif torch.__version__ < SAFE_TORCH:
        raise ValueError(
            f"torch below {SAFE_TORCH} may run code from {file}. Upgrade it, or use .safetensors"
        )
    else:
        try:
            stored = torch.load(file, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, EOFError, RuntimeError):
            raise ValueError(f"{file} is not a state_dict. Save one with torch.save or safetensors") from None
    for name, tensor in float_state(module).items():
        if name not in stored:
            raise ValueError(f"{file} has no tensor {name}. It starts with: {', '.join(list(stored)[:3])}")
        if stored[name].shape != tensor.shape:
            raise ValueError(f"{name} is {list(stored[name].shape)} in {file}, not {list(tensor.shape)}")
        tensor.detach().copy_(stored[name])
