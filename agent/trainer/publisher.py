"""Puts a task's new model in UNIT/models, unless it is clearly worse than the one that is served."""

import hashlib
import logging
import math
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from fleetlearn import onnx_file
from fleetlearn.evaluate import HOLDOUT_SAMPLES, sample_errors, score
from fleetlearn.network import Network
from fleetlearn.onnx_export import export_task
from fleetlearn.onnx_schema import ModelProto
from fleetlearn.samples import ArraySamples, Samples, spread
from fleetlink.io.files import write_atomically
from fleetlink.io.unit_folder import UnitFolder
from fleetlink.model_spec import ModelSpec
from fleetlink.training import Score, TrainJob

Errors = NDArray[np.float64]

_FEWEST_TO_JUDGE = 10
# Frames of one sign are not independent, so a difference must also be large before it counts.
_ACCURACY_MARGIN = 0.05
_RELATIVE_ERROR_MARGIN = 0.10


def clearly_worse(new: Errors, old: Errors, has_classes: bool) -> bool:
    """A paired test on the same samples: worse by two standard errors, and by the margin."""
    if not np.isfinite(old).all():
        return False
    if not np.isfinite(new).all():
        return True
    if len(new) < _FEWEST_TO_JUDGE:
        return False
    change = new - old
    margin = _ACCURACY_MARGIN if has_classes else _RELATIVE_ERROR_MARGIN * abs(old.mean())
    return bool(change.mean() > max(margin, 2 * change.std(ddof=1) / math.sqrt(len(change))))


def read_graph(path: Path, model: ModelSpec, task: str) -> ModelProto | None:
    """None if the file is missing, damaged, or from before the task changed."""
    try:
        graph = ModelProto.FromString(path.read_bytes())
    except (FileNotFoundError, DecodeError):
        return None
    return graph if onnx_file.metadata(graph).get("graph") == onnx_file.graph_id(model, task) else None


def first_model_file(unit: UnitFolder, task: str) -> Path:
    """A unit's only copy of pretrained weights, which a twin trained alone must start from too."""
    return unit.decoders / f"{task}.first.onnx"


class Publisher:
    def __init__(self, unit: UnitFolder) -> None:
        self._unit = unit
        self._known: dict[str, tuple[bytes, Errors]] = {}
        """By task: the served model's errors, and a digest of that model with the samples."""

    def offer(self, network: Network, task: str, job: TrainJob, holdout: Samples | None) -> Score | None:
        """Offers the weights that `network` holds, and may spoil them. Scores what is served afterwards."""
        path, spec = self._unit.models / f"{task}.onnx", job.model.tasks[task]
        graph = read_graph(path, network.model, task) or export_task(network, task)
        described, old = onnx_file.metadata(graph), graph.SerializeToString()
        if described.get("round") == "0" and job.model.encoder[spec.part].weights:
            self._keep_first(task, old)
        new = onnx_file.fill(graph, network, task, job.round, job.trial)
        errors = None
        if holdout:
            samples = spread(holdout, HOLDOUT_SAMPLES)
            errors = sample_errors(network, task, samples)
            if described.get("trial") == str(job.trial):
                old_errors = self._errors_of(old, network, task, samples)
                if clearly_worse(errors, old_errors, bool(spec.classes)):
                    logging.getLogger("trainer").warning(
                        "%s: round %d is clearly worse here, so round %s stays",
                        task,
                        job.round,
                        described["round"],
                    )
                    return score(spec, old_errors)
            self._known[task] = (_digest(new, samples), errors)
        if new != old:
            self._unit.models.mkdir(exist_ok=True)
            write_atomically(path, new)
        return None if errors is None else score(spec, errors)

    def _errors_of(self, served: bytes, network: Network, task: str, samples: ArraySamples) -> Errors:
        digest = _digest(served, samples)
        if task not in self._known or self._known[task][0] != digest:
            onnx_file.load_weights(ModelProto.FromString(served), network, task)
            self._known[task] = (digest, sample_errors(network, task, samples))
        return self._known[task][1]

    def _keep_first(self, task: str, content: bytes) -> None:
        if not first_model_file(self._unit, task).exists():
            self._unit.decoders.mkdir(mode=0o700, exist_ok=True)
            write_atomically(first_model_file(self._unit, task), content, 0o600)


def _digest(model: bytes, samples: ArraySamples) -> bytes:
    digest = hashlib.sha256(model)
    digest.update(samples.x.data)
    digest.update(samples.y.data)
    return digest.digest()
