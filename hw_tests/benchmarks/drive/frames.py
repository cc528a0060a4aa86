"""All tasks on one frame, from its pixels to the decoded answers."""

import time
from collections.abc import Callable
from functools import partial

import onnx
import torch

from agent import Predictor
from agent.serving.backbone import graph_in
from agent.serving.sessions import CPU, open_session
from fleetlearn.onnx.export import export_task
from fleetlearn.onnx.served_file import metadata
from fleetlearn.onnx.whole import with_backbone
from fleetlearn.samples import Array
from fleetlink.io.unit_folder import UnitFolder
from hw_tests.benchmarks.plain_torch import plain_network
from hw_tests.benchmarks.turns import medians_ms

CALLS_PER_TURN = 10

Runs = dict[str, Callable[[], Array]]


def measure(unit: UnitFolder, frame: Array, turns: int) -> dict[str, float]:
    """Medians of CPU time, in ms. Each way has one thread, and they take turns."""
    model = unit.model()
    plain, sizes = plain_network(model), [(frame.shape[1], frame.shape[2])]

    def separately(runs: Runs) -> Callable[[], object]:
        return lambda: [plain.tasks[task].kind.answer_at(run(), sizes) for task, run in runs.items()]

    def in_onnxruntime(graph: onnx.ModelProto) -> Callable[[], Array]:
        session = open_session(graph.SerializeToString(), [CPU], threads=1)
        return lambda: session.run(None, {"x": frame})[0]

    def in_torch(task: str) -> Array:
        with torch.inference_mode():
            outputs: Array = plain.tasks[task](torch.from_numpy(frame)).numpy()
        return outputs

    whole = {task: in_onnxruntime(_whole(unit, task)) for task in model.tasks}
    floats = {task: in_onnxruntime(export_task(plain, task)) for task in model.tasks}
    with Predictor(unit.path, list(model.tasks), providers=[CPU]) as predictor:
        ways: dict[str, Callable[[], object]] = {
            "predictor": partial(predictor.predict, frame),
            "separate": separately(whole),
            "separate_float32": separately(floats),
            "torch_eager": separately({task: partial(in_torch, task) for task in model.tasks}),
        }
        return medians_ms(ways, turns, CALLS_PER_TURN, time.process_time)


def _whole(unit: UnitFolder, task: str) -> onnx.ModelProto:
    """As `epc-server export --task` writes it."""
    neck = onnx.load(unit.models / f"{task}.onnx")
    backbone = graph_in(unit.models, metadata(neck)["backbone"])
    return with_backbone(neck, backbone, unit.model().tasks[task].shape)
