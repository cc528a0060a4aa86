"""Served ONNX files in onnxruntime, from a caller's samples to the answers."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from agent.serving.backbone import Graphs, graph_among, graph_in, shared_backbone
from agent.serving.inputs import Inputs, checked_frames, exact_batch, fitted_frames
from agent.serving.sessions import CPU, PROVIDERS, installed, open_session
from fleetlearn.samples import Array
from fleetlearn.tasks import kind_class
from fleetlink.errors import UserError
from fleetlink.io.sealed import is_sealed, predates_seals
from fleetlink.weights.layout import Parts

_FRAMES_ON_A_GPU = 32  # at a time. A CPU takes one, whose feature maps then stay in its cache


class ServedModel:
    """Never changes, so its answers, `round` and `classes` belong together."""

    def __init__(self, path: Path, providers: Sequence[str] = PROVIDERS, threads: int = 1) -> None:
        # Read once, so that what is checked is what runs.
        self._load(path.read_bytes(), str(path), partial(graph_in, path.parent), providers, threads)

    @classmethod
    def from_bytes(
        cls,
        content: bytes,
        frozen: Parts | None = None,
        providers: Sequence[str] = PROVIDERS,
        threads: int = 1,
    ) -> "ServedModel":
        """From a served file's content, and the fleet's frozen weights if it has a backbone."""
        model = cls.__new__(cls)
        model._load(content, "the model", partial(graph_among, frozen or {}), providers, threads)
        return model

    def predict(self, x: Inputs) -> Any:
        return _answers([self], x)[0]

    def outputs(self, x: Inputs) -> Array:
        """As the graph gives them."""
        return _outputs([self], self._checked(x))[0]

    def _load(
        self, content: bytes, name: str, graphs: Graphs, providers: Sequence[str], threads: int
    ) -> None:
        providers = installed(providers)
        try:
            self._session = open_session(content, providers, threads)
            described = self._session.get_modelmeta().custom_metadata_map
            if not (is_sealed(content) or predates_seals(described)):
                raise ValueError("it does not match its checksum")
            self.round = int(described["round"])
            self.trained: bool = json.loads(described.get("trained", json.dumps(self.round > 0)))
            """False for the model that a unit starts with, whose answers mean nothing."""
            self.classes: tuple[str, ...] = tuple(json.loads(described["classes"]))
            kind = described["kind"]
        except Exception as error:  # onnxruntime's errors share no other base
            raise UserError(f"{name} is damaged. A running agent writes it anew. ({error})") from None
        self.kind = kind_class(kind)
        sha256 = described.get("backbone")
        self._backbone = shared_backbone(sha256, graphs, providers, threads) if sha256 else None
        self.provider: str = self._session.get_providers()[0]
        """The one in use, which is not the first asked for if that failed to load."""
        inputs, [y] = self._session.get_inputs(), self._session.get_outputs()
        self._inputs, self._output = [each.name for each in inputs], y.name
        self.takes_any_size = "shape" in described or self.kind.stride is not None
        """Frames are then stretched to `shape`, and answers are in the pixels of the frames as given."""
        self.shape: tuple[int, ...] = tuple(
            json.loads(described["shape"]) if "shape" in described else inputs[0].shape[1:]
        )
        is_image = self.takes_any_size or inputs[0].type == "tensor(uint8)"
        self.dtype = np.dtype(np.uint8 if is_image else np.float32)
        try:  # the first run allocates, and no frame should wait for that
            self._none = self._run(self._first_feeds())[:0]
        except Exception as error:
            raise UserError(f"{name} loads, but does not run with {self.provider}. ({error})") from None

    def _first_feeds(self) -> Mapping[str, Array]:
        if self._backbone is None:
            return {"x": np.zeros((1, *self.shape), self.dtype)}
        return self._backbone.blank_maps(self.shape)

    def _checked(self, x: Inputs) -> Array | list[Array]:
        return (
            checked_frames(x, self.shape) if self.takes_any_size else exact_batch(x, self.shape, self.dtype)
        )

    def _feeds(self, samples: Array | list[Array]) -> Mapping[str, Array]:
        batch = fitted_frames(samples, self.shape) if isinstance(samples, list) else samples
        return self._backbone.maps(batch) if self._backbone else {"x": batch}

    def _run(self, feeds: Mapping[str, Array]) -> Array:
        output: Array = self._session.run([self._output], {name: feeds[name] for name in self._inputs})[0]
        return output


def predict_together(models: Mapping[str, ServedModel], x: Inputs) -> dict[str, Any]:
    """By task. Those with one backbone and one shape share its pass over each frame."""
    groups: dict[object, list[str]] = {}
    for task, model in models.items():
        groups.setdefault((model._backbone, model.shape, model.dtype, model.takes_any_size), []).append(task)
    answers: dict[str, Any] = dict.fromkeys(models)
    for tasks in groups.values():
        answers.update(zip(tasks, _answers([models[task] for task in tasks], x), strict=True))
    return answers


def _answers(models: Sequence[ServedModel], x: Inputs) -> list[Any]:
    samples = models[0]._checked(x)
    found = zip(models, _outputs(models, samples), strict=True)
    if not isinstance(samples, list):
        return [model.kind.answer(outputs) for model, outputs in found]
    sizes = [(frame.shape[0], frame.shape[1]) for frame in samples]
    return [model.kind.answer_at(outputs, sizes) for model, outputs in found]


def _outputs(models: Sequence[ServedModel], samples: Array | list[Array]) -> list[Array]:
    """Of models that take the same feeds."""
    first = models[0]
    if not len(samples):
        return [model._none for model in models]
    step = len(samples) if not first.takes_any_size else 1 if first.provider == CPU else _FRAMES_ON_A_GPU
    feeds = (first._feeds(samples[start : start + step]) for start in range(0, len(samples), step))
    steps = [[model._run(each) for model in models] for each in feeds]
    return steps[0] if len(steps) == 1 else [np.concatenate(outputs) for outputs in zip(*steps, strict=True)]
