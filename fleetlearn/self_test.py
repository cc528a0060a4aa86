"""Trains, exports and predicts once, to show that this board's libraries work together.

Their version ranges do not: Opacus 1.5.4 accepts torch 2.3, and does not import with it.
The installer and `doctor` run this as `python -m fleetlearn.self_test [--privacy]`.
"""

import os
import sys
from dataclasses import replace

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when onnxruntime loads

import numpy as np
import onnxruntime

from fleetlearn.models.network import initial_encoder, network_for
from fleetlearn.onnx.export import export_task
from fleetlearn.samples import ArraySamples
from fleetlearn.training.train import LocalState, train_round
from fleetlink.config.model_spec import ModelSpec, PartSpec, TaskSpec
from fleetlink.config.privacy import Privacy
from fleetlink.config.training import Training
from fleetlink.protocol.jobs import TrainJob

_TASK = "noise"
_MODEL = ModelSpec("self-test", {_TASK: TaskSpec(classes=("a", "b"))}, {"camera": PartSpec()})


def main(private: bool) -> None:
    images = np.random.default_rng(0).integers(0, 256, (4, *_MODEL.tasks[_TASK].shape), np.uint8)
    samples = {_TASK: ArraySamples(images, np.arange(len(images)) % 2)}
    job = TrainJob(0, 0, 0, _MODEL, Training(steps=1, batch_size=len(images)), *initial_encoder(_MODEL))
    if private:
        from fleetlearn.privacy.private_round import private_round

        job = replace(job, privacy=Privacy(epsilon=8, steps=1, sample_rate=1))
        result, _ = private_round(job, LocalState(), samples, 0, os.urandom)
    else:
        result, _ = train_round(job, LocalState(), samples, 0)
    if result.problem:
        sys.exit(result.problem)
    graph = export_task(network_for(_MODEL), _TASK).SerializeToString()
    onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"]).run(None, {"x": images})


if __name__ == "__main__":
    main("--privacy" in sys.argv)
