"""Tiny ONNX teachers."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

NAMES = ["person", "car", "bus", "Traffic_Light"]


def save(file, nodes, inputs, outputs, constants, metadata):
    graph = helper.make_graph(
        nodes,
        "teacher",
        [helper.make_tensor_value_info(name, kind, shape) for name, (kind, shape) in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(np.asarray(values), name) for name, values in constants.items()],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    helper.set_model_props(model, {"names": str(dict(enumerate(NAMES)))} if metadata is None else metadata)
    file.write_bytes(model.SerializeToString())


def constant(file, outputs, shape=(1, 3, "h", "w"), kind=TensorProto.FLOAT, more=None, metadata=None):
    """It gives `outputs` for any frame."""
    nodes = [helper.make_node("Identity", [f"_{name}"], [name]) for name in outputs]
    constants = {f"_{name}": values for name, values in outputs.items()}
    save(file, nodes, {"images": (kind, shape)} | (more or {}), outputs, constants, metadata)


def one_car(file):
    constant(
        file,
        {"output0": np.float32([[[0.25, 0.25, 0.75, 0.5, 0.9, 1]]])},
        metadata={"kind": "detection", "classes": '["bus", "car"]'},
    )


def by_colour(file, gain=10):
    """A segmenter whose logits are the pixels that it gets: red is sky, green is road, blue is a bus."""
    nodes = [helper.make_node("Mul", ["images", "gain"], ["logits"])]
    inputs = {"images": (TensorProto.FLOAT, (1, 3, "h", "w"))}
    save(file, nodes, inputs, ["logits"], {"gain": np.float32(gain)}, {"names": '["sky", "road", "bus"]'})
