"""The frozen backbone under a pyramid's served files. A process loads it once, for all tasks and rounds."""

import hashlib
import threading
from collections.abc import Callable
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np
import safetensors.numpy

from agent.serving.sessions import open_session
from fleetlearn.samples import Array
from fleetlink.errors import UserError
from fleetlink.weights.layout import Parts

Graphs = Callable[[str], bytes]
"""Gives the backbone's graph that has this SHA-256."""


class BackboneError(UserError):
    """Unlike a served file, the agent cannot write it anew."""

    remedy = "Copy it from the fleet's models/ folder."

    def __init__(self, problem: str) -> None:
        super().__init__(f"{problem}. {self.remedy}")
        self.problem = problem


class Backbone:
    def __init__(self, graph: bytes, providers: tuple[str, ...], threads: int) -> None:
        self._session = open_session(graph, providers, threads)
        self._outputs = [each.name for each in self._session.get_outputs()]
        self._blank: dict[tuple[int, ...], dict[str, Array]] = {}

    def blank_maps(self, shape: tuple[int, ...]) -> dict[str, Array]:
        """Of a black frame, to try a neck on. They are kept, so that a swap does not run the backbone."""
        if shape not in self._blank:
            self._blank[shape] = self.maps(np.zeros((1, *shape), np.uint8))
        return self._blank[shape]

    def maps(self, frames: Array) -> dict[str, Array]:
        if frames.ndim == 3:
            frames = frames[..., None].repeat(3, 3)
        return dict(zip(self._outputs, self._session.run(self._outputs, {"x": frames}), strict=True))


_loaded: WeakValueDictionary[object, Backbone] = WeakValueDictionary()
_loading = threading.Lock()


def shared_backbone(sha256: str, graphs: Graphs, providers: tuple[str, ...], threads: int) -> Backbone:
    with _loading:
        backbone = _loaded.get((sha256, providers, threads))
        if backbone is None:
            backbone = _loaded[sha256, providers, threads] = Backbone(graphs(sha256), providers, threads)
        return backbone


def graph_among(frozen: Parts, sha256: str) -> bytes:
    for values in frozen.values():
        if values.dtype == np.uint8 and hashlib.sha256(values.data).hexdigest() == sha256:
            return values.tobytes()
    raise BackboneError(f"the frozen weights do not hold the backbone {sha256[:12]}")


def graph_in(folder: Path, sha256: str) -> bytes:
    """From the frozen weights that lie beside the served files."""
    problem = f"{folder} lacks its frozen-*.safetensors, which holds the backbone"
    for path in sorted(folder.glob("frozen-*.safetensors")):
        try:
            return graph_among(safetensors.numpy.load(path.read_bytes()), sha256)
        except (BackboneError, safetensors.SafetensorError, KeyError):  # the last for an unknown dtype
            problem = f"{path} is damaged, or belongs to another fleet"
    raise BackboneError(problem)
