import onnxruntime
import pytest
from onnx import TensorProto, load

from fleetlearn.model_file import BUILT_IN, load_model
from fleetlearn.models.network import Network
from fleetlearn.onnx.export import export_task
from tests.support import toy

MODELS = [*(load_model(name, 1) for name in BUILT_IN), toy.with_camera(toy.WithStatistics)]
IMAGE_TASKS = [
    pytest.param(model, name, id=f"{model.name}-{name}")
    for model in MODELS
    for name, task in model.tasks.items()
    if task.input == "image" and model.encoder[task.part].module != "pyramid"  # whose necks take floats
]


def as_a_provider_gets_it(exported, path):
    """onnxruntime makes its basic optimisations before it hands a graph to TensorRT."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(exported.SerializeToString(), options, ["CPUExecutionProvider"])
    return load(path)


@pytest.mark.parametrize(("model", "task"), IMAGE_TASKS)
def test_uint8_goes_straight_into_a_cast_as_tensorrt_demands(model, task, tmp_path):
    exported = export_task(Network(model), task)
    for graph in exported.graph, as_a_provider_gets_it(exported, tmp_path / "optimised.onnx").graph:
        [x] = graph.input
        [reader] = [node for node in graph.node if x.name in node.input]
        assert x.type.tensor_type.elem_type == TensorProto.UINT8
        assert reader.op_type == "Cast"
        assert {each.name: each.i for each in reader.attribute}["to"] == TensorProto.FLOAT
