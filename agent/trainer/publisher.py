"""The served models as files in UNIT/models, and the best of them, which the gate compares with."""

import json
import logging
import time
from pathlib import Path

from google.protobuf.message import DecodeError
from onnx import ModelProto

from agent.core.gate import Held, Model
from fleetlearn.models.network import Network, TaskState
from fleetlearn.onnx import served_file
from fleetlearn.onnx.export import export_task
from fleetlink.io.files import write_atomically
from fleetlink.io.sealed import is_sealed, predates_seals
from fleetlink.io.unit_folder import UnitFolder
from fleetlink.protocol.serving import Pick

BURST_BYTES = 10e6  # the first rounds, which gain most, are all written


def read_graph(path: Path) -> ModelProto | None:
    """None if the file is missing or damaged."""
    try:
        content = path.read_bytes()
        graph: ModelProto = ModelProto.FromString(content)
        described = served_file.metadata(graph)
        if is_sealed(content) or ("graph" in described and predates_seals(described)):
            return graph
    except FileNotFoundError:
        return None
    except (DecodeError, UnicodeDecodeError):
        pass
    logging.getLogger("trainer").warning("%s is damaged", path)
    return None


def model_in(graph: ModelProto | None, network: Network, task: str, state: TaskState) -> Model | None:
    if graph is None:
        return None
    described = served_file.metadata(graph)
    try:
        weights, number = served_file.weights_in(graph, network, task), int(described["round"])
        was_trained = number > 0 and (network.tasks[task].is_shared or bool(state.weights))
        if weights is None:
            return None
        return Model(
            Pick(number, bytes.fromhex(described.get("encoder", ""))),
            int(described.get("step", number)),
            int(described["trial"]),
            json.loads(described.get("trained", json.dumps(was_trained))),
            json.loads(described.get("own", "false")),
            weights,
        )
    except (KeyError, ValueError, IndexError):  # damage, in a file without a checksum
        return None


def first_model_file(unit: UnitFolder, task: str) -> Path:
    """A unit's only copy of pretrained weights, which a twin trained alone must start from too."""
    return unit.decoders / f"{task}.first.onnx"


class Publisher:
    """`load` begins a job, and `save` ends it for each task."""

    def __init__(self, unit: UnitFolder, mb_per_hour: float) -> None:
        self._unit = unit
        self._bytes_per_s = mb_per_hour * 1e6 / 3600
        self._allowance_bytes, self._allowance_at_s = BURST_BYTES, time.monotonic()
        self._graphs: dict[str, ModelProto] = {}
        """Of the served files that are sound, and still fit their tasks."""

    @property
    def can_afford_more(self) -> bool:
        now_s = time.monotonic()
        earned_bytes = (now_s - self._allowance_at_s) * self._bytes_per_s
        self._allowance_bytes = min(self._allowance_bytes + earned_bytes, BURST_BYTES)
        self._allowance_at_s = now_s
        return self._allowance_bytes > 0

    def is_up_to_date(self, task: str) -> bool:
        return task in self._graphs

    def load(self, network: Network, task: str, state: TaskState) -> Held:
        path, graph = self._served_file(task), read_graph(self._served_file(task))
        served = model_in(graph, network, task, state)
        self._graphs.pop(task, None)
        if graph and served:
            if served_file.metadata(graph)["graph"] == served_file.graph_id(network.model, task):
                self._graphs[task] = graph
            if not served.pick.round and network.model.encoder[network.model.tasks[task].part].weights:
                self._keep_first(path, task)
        best = self._best_file(task)
        same = best.exists() and path.exists() and best.samefile(path)
        return Held(served, served if same else model_in(read_graph(best), network, task, state))

    def save(self, network: Network, task: str, before: Held, after: Held) -> None:
        """The best is another name for a file that was served, so it costs no write."""
        assert after.served is not None
        if after.best is before.served is not None:
            self._mark_best(task)
        if after.served is not before.served or not self.is_up_to_date(task):
            self._write(network, task, after.served)
        if after.best is after.served:
            self._mark_best(task)
        elif after.best is None:
            self._best_file(task).unlink(missing_ok=True)

    def _write(self, network: Network, task: str, model: Model) -> None:
        path, graph = self._served_file(task), self._graphs.get(task) or export_task(network, task)
        about = {
            "round": model.pick.round,
            "trial": model.trial,
            "step": model.step,
            "encoder": model.pick.digest.hex(),
            "trained": model.trained,
            "own": model.own,
        }
        network.load_weights(task, model.weights)
        content = served_file.fill(graph, network, task, about)
        if not (self.is_up_to_date(task) and path.read_bytes() == content):
            self._unit.models.mkdir(exist_ok=True)
            write_atomically(path, content)
            self._allowance_bytes -= len(content)

    def _mark_best(self, task: str) -> None:
        served, best = self._served_file(task), self._best_file(task)
        if not (best.exists() and best.samefile(served)):
            self._unit.decoders.mkdir(mode=0o700, exist_ok=True)
            best.unlink(missing_ok=True)
            try:
                best.hardlink_to(served)
            except OSError:  # the folders are on two disks, or on one without links
                write_atomically(best, served.read_bytes(), 0o600)

    def _keep_first(self, served: Path, task: str) -> None:
        if not first_model_file(self._unit, task).exists():
            self._unit.decoders.mkdir(mode=0o700, exist_ok=True)
            write_atomically(first_model_file(self._unit, task), served.read_bytes(), 0o600)

    def _served_file(self, task: str) -> Path:
        return self._unit.models / f"{task}.onnx"

    def _best_file(self, task: str) -> Path:
        return self._unit.decoders / f"{task}.best.onnx"
