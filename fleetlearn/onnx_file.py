"""A task's served ONNX file: one graph for good, with new weights put in at each version."""

import hashlib
import json

import msgspec
import numpy as np
from torch import Tensor

from fleetlearn.modules import float_state, read, write
from fleetlearn.network import Network
from fleetlearn.onnx_schema import ModelProto
from fleetlink.model_spec import ModelSpec


def graph_id(model: ModelSpec, task: str) -> str:
    """Changes when the task needs another graph."""
    spec = model.tasks[task]
    part = model.encoder[spec.part]
    described = [model.seed, task, spec, part.module, part.options, part.shape]
    return hashlib.sha256(msgspec.json.encode(described, order="sorted")).hexdigest()[:16]


def metadata(graph: ModelProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in graph.metadata_props}


def fill(graph: ModelProto, network: Network, task: str, round: int, trial: int) -> bytes:
    """The file's bytes, with the weights that `network` holds."""
    values = read(_stored(graph, network, task))
    for initializer in graph.graph.initializer:
        if initializer.name in values:
            initializer.raw_data = values[initializer.name].astype("<f4", copy=False).tobytes()
    spec = network.model.tasks[task]
    described = {
        "task": task,
        "kind": spec.kind,
        "classes": json.dumps(spec.classes),
        "round": str(round),
        "trial": str(trial),
        "graph": graph_id(network.model, task),
    }
    del graph.metadata_props[:]
    for key, value in described.items():
        graph.metadata_props.add(key=key, value=value)
    content: bytes = graph.SerializeToString()
    return content


def load_weights(graph: ModelProto, network: Network, task: str) -> None:
    """The reverse of `fill`, to score a served model without a second runtime in memory."""
    raw = {initializer.name: initializer.raw_data for initializer in graph.graph.initializer}
    state = _stored(graph, network, task)
    write(state, {name: np.frombuffer(raw[name], "<f4").reshape(each.shape) for name, each in state.items()})


def _stored(graph: ModelProto, network: Network, task: str) -> dict[str, Tensor]:
    """The graph leaves out what prediction does not use, such as a reconstruction decoder."""
    names = {initializer.name for initializer in graph.graph.initializer}
    return {name: tensor for name, tensor in float_state(network.tasks[task]).items() if name in names}
