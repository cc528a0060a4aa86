"""A model's torch modules, and the plain arrays that go in and out of them."""

import hashlib
from dataclasses import dataclass, field
from functools import lru_cache
from operator import le
from typing import Literal

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fleetlearn.models.encoders import ENCODERS
from fleetlearn.models.modules import as_user_error, float_state, read, seeded, users_class, write
from fleetlearn.models.pretrained import load_pretrained
from fleetlearn.models.task_model import TaskModel
from fleetlearn.samples import Array
from fleetlink.config.classes import extends
from fleetlink.config.model_spec import ModelSpec, PartSpec
from fleetlink.errors import UserError
from fleetlink.weights.layout import Layout, Part, Parts, Tensors

Kind = Literal["weights", "statistics", "frozen"]


@dataclass(frozen=True)
class TaskState:
    """What a car keeps of one task. The default is a car that has not trained it yet."""

    weights: Tensors = field(default_factory=dict)
    """Stem and decoders."""
    counts: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))
    """Training samples per class."""
    classes: tuple[str, ...] = ()
    """Those of its decoder's outputs, when it was trained."""


@dataclass(frozen=True)
class TaskWeights:
    """All the weights of one task's predictions, but for the frozen ones."""

    encoder: Parts
    ends: Tensors

    def digest(self) -> bytes:
        digest = hashlib.sha256()
        for _, values in sorted((self.encoder | self.ends).items()):
            digest.update(np.ascontiguousarray(values).data)
        return digest.digest()


class Network:
    """A workbench: callers load the weights they mean before each use, so one serves many cars."""

    def __init__(self, model: ModelSpec, device: str = "cpu") -> None:
        self.model = model
        self.device = torch.device(device)
        self.parts = {name: _build_part(model, name) for name in model.encoder}
        self.tasks: dict[str, TaskModel] = {}
        for name, task in model.tasks.items():
            with as_user_error(f"model {model.name}, tasks.{name}"), seeded(model.seed, "task", name):
                self.tasks[name] = TaskModel(model, name, self.parts[task.part])
        self._fresh = {name: read(task.local | task.ends) for name, task in self.tasks.items()}
        self.layout = Layout(
            {
                part: Part(kind, {key: tuple(tensor.shape) for key, tensor in state.items()})
                for part, (kind, state) in self._group().items()
            }
        )
        if device != "cpu":
            for module in self.tasks.values():
                module.to(self.device)
        self._state = {part: state for part, (_, state) in self._group().items()}

    def load_encoder(self, encoder: Parts) -> None:
        for part, values in encoder.items():
            write(self._state[part], self.layout.tensors({part: values}))

    def encoder(self, names: list[str] | None = None) -> Parts:
        """The present values of the layout's parts."""
        chosen = {name: self.layout.parts[name] for name in (self.layout.parts if names is None else names)}
        state = {key: tensor for name in chosen for key, tensor in self._state[name].items()}
        return Layout(chosen).flatten(read(state))

    def trained_by(self, tasks: list[str]) -> list[str]:
        """The layout's parts that training these tasks changes."""
        used = {self.model.tasks[task].part for task in tasks}
        return [name for name in self.layout.travelling if name.partition(".")[0] in used]

    def load_task(self, name: str, state: TaskState) -> None:
        """Weights that no longer fit the task, because its decoder changed, start afresh."""
        task = self.tasks[name]
        kept = (
            self.fitted(name, state.weights, state.classes)
            if state.weights.keys() == task.local.keys()
            else None
        )
        write(task.local | task.ends, self._fresh[name] | (kept or {}))
        task.log_counts.zero_()
        if len(state.counts) == len(task.log_counts):
            task.log_counts.copy_(torch.from_numpy(task.prior(state.counts)))

    def fitted(self, name: str, weights: Tensors, classes: tuple[str, ...]) -> Tensors | None:
        """A task's own weights, with new ones for the classes that it has gained. None if they do not fit."""
        fresh, now = self._fresh[name], self.model.tasks[name].decoder_classes
        if not (weights.keys() <= fresh.keys() and extends(now, classes)):
            return None
        fitted = dict(weights)
        for key, values in weights.items():
            if values.shape != fresh[key].shape:
                if not (
                    now and values.ndim == fresh[key].ndim and all(map(le, values.shape, fresh[key].shape))
                ):
                    return None
                fitted[key] = fresh[key].copy()
                fitted[key][tuple(map(slice, values.shape))] = values
        return fitted

    def task_state(self, name: str, counts: NDArray[np.int64]) -> TaskState:
        """With the weights that the task holds now."""
        return TaskState(read(self.tasks[name].local), counts, self.model.tasks[name].decoder_classes)

    def task_weights(self, name: str, encoder: Parts, state: TaskState) -> TaskWeights:
        self.load_task(name, state)
        return TaskWeights(
            {part: encoder[part] for part in self.trained_by([name])}, read(self.tasks[name].ends)
        )

    def load_weights(self, name: str, weights: TaskWeights) -> None:
        self.load_encoder(weights.encoder)
        write(self.tasks[name].ends, weights.ends)

    def start_training(self, name: str) -> TaskModel:
        task = self.tasks[name].train()
        for layer in self.model.encoder[task.spec.part].frozen:
            task.encoder.get_submodule(layer).eval()  # keeps its running statistics still
        return task

    def tensor(self, values: Array) -> Tensor:
        return torch.from_numpy(np.require(values, requirements=["C", "W"])).to(self.device)

    def _group(self) -> dict[str, tuple[Kind, dict[str, Tensor]]]:
        """`camera` becomes the layout's parts `camera`, `camera.statistics` and `camera.frozen`."""
        groups: dict[str, tuple[Kind, dict[str, Tensor]]] = {}
        for name, module in self.parts.items():
            for key, tensor in float_state(module).items():
                kind = _kind(self.model.encoder[name], key, tensor)
                part = name if kind == "weights" else f"{name}.{kind}"
                groups.setdefault(part, (kind, {}))[1][f"{name}.{key}"] = tensor
        return groups


def network_for(model: ModelSpec, device: str = "cpu") -> Network:
    """This process's one network for the model. Not for use from two threads."""
    return _cached(msgspec.json.encode(model), device)


@lru_cache(maxsize=3)
def _cached(model: bytes, device: str) -> Network:
    return Network(msgspec.json.decode(model, type=ModelSpec), device)


def initial_encoder(model: ModelSpec) -> tuple[Layout, Parts]:
    """Seeded, or pretrained where the model names a file."""
    network = Network(model)
    for name, part in model.encoder.items():
        if part.weights:
            with as_user_error(f"model {model.name}, encoder.{name}.weights"):
                load_pretrained(network.parts[name], part.weights)
    encoder = network.encoder()
    if not network.layout.travelling:
        raise UserError(f"model {model.name}: the encoder has no weights left to learn. Freeze fewer layers.")
    if not all(np.isfinite(values).all() for values in encoder.values()):
        raise UserError(f"model {model.name}: the encoder's first weights hold NaN or infinity.")
    return network.layout, encoder


def _build_part(model: ModelSpec, name: str) -> nn.Module:
    part = model.encoder[name]
    with as_user_error(f"model {model.name}, encoder.{name}"), seeded(model.seed, "part", name):
        if part.module in ENCODERS:
            module = ENCODERS[part.module](part.shape, **part.options)
        else:
            module = users_class(part.module, ENCODERS)(**part.options)
        for layer in part.frozen:
            if not layer or layer not in dict(module.named_modules()):
                known = ", ".join(child for child, _ in module.named_children())
                raise ValueError(f"there is no layer {layer!r} to freeze. The module has: {known}")
            module.get_submodule(layer).requires_grad_(False)
    return module


def _kind(part: PartSpec, key: str, tensor: Tensor) -> Kind:
    if isinstance(tensor, nn.Parameter):
        return "weights" if tensor.requires_grad else "frozen"
    return "frozen" if key.startswith(tuple(f"{layer}." for layer in part.frozen)) else "statistics"
