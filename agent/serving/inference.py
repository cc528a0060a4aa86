"""One served ONNX file in onnxruntime."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fleetlearn.tasks import kind_class
from fleetlink.errors import UserError
from fleetlink.io.sealed import is_sealed, predates_seals

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when onnxruntime loads

import onnxruntime

PROVIDERS = ("CUDAExecutionProvider", "CPUExecutionProvider")
"""Best first. Not TensorRT: it builds an engine, in the caller's thread, when a batch has a new size."""
# By default CUDA searches for each convolution's best algorithm at a new batch size, while the frame waits.
_PROVIDER_OPTIONS = {"CUDAExecutionProvider": {"cudnn_conv_algo_search": "HEURISTIC"}}


class ServedModel:
    """Never changes, so its answers, `round` and `classes` belong together."""

    def __init__(self, path: Path, providers: Sequence[str] = PROVIDERS, threads: int = 1) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.log_severity_level = 3  # errors only
        available = onnxruntime.get_available_providers()
        usable = [(name, _PROVIDER_OPTIONS.get(name, {})) for name in providers if name in available]
        if not usable:
            raise UserError(
                f"this onnxruntime has none of {list(providers)}. It has: {', '.join(available)}."
            )
        content = path.read_bytes()  # once, so that what is checked is what runs
        try:
            self._session = onnxruntime.InferenceSession(content, options, providers=usable)
            described = self._session.get_modelmeta().custom_metadata_map
            if not (is_sealed(content) or predates_seals(described)):
                raise ValueError("it does not match its checksum")
            self.round = int(described["round"])
            self.trained: bool = json.loads(described.get("trained", json.dumps(self.round > 0)))
            """False for the model that a unit starts with, whose answers mean nothing."""
            self.classes: tuple[str, ...] = tuple(json.loads(described["classes"]))
            kind = described["kind"]
        except Exception as error:  # onnxruntime's errors share no other base
            raise UserError(f"{path} is damaged. A running agent writes it anew. ({error})") from None
        self.kind = kind_class(kind)
        self._session.disable_fallback()  # or a GPU's error would move inference to the CPU unnoticed
        self.provider: str = self._session.get_providers()[0]
        """The one in use, which is not the first asked for if that failed to load."""
        [x], [y] = self._session.get_inputs(), self._session.get_outputs()
        self.shape: tuple[int, ...] = tuple(x.shape[1:])
        self.dtype = np.dtype(np.uint8 if x.type == "tensor(uint8)" else np.float32)
        self._outputs = [y.name]
        try:  # the first run allocates, and no frame should wait for that
            self._none = self.outputs(np.zeros((1, *self.shape), self.dtype))[:0]
        except Exception as error:
            raise UserError(f"{path} loads, but does not run with {self.provider}. ({error})") from None

    def predict(self, x: ArrayLike) -> NDArray[Any]:
        return self.kind.answer(self.outputs(x))

    def outputs(self, x: ArrayLike) -> NDArray[np.float32]:
        """As the graph gives them."""
        batch = np.asarray(x)
        if batch.dtype != self.dtype or batch.shape[1:] != self.shape:
            batch = self._convert(batch)
        if not len(batch):
            return self._none
        output: NDArray[np.float32] = self._session.run(self._outputs, {"x": batch})[0]
        return output

    def _convert(self, batch: NDArray[Any]) -> NDArray[Any]:
        if batch.shape[1:] != self.shape:
            wanted = "×".join(map(str, ("N", *self.shape)))
            hint = " For one sample, pass x[None]." if batch.shape == self.shape else ""
            raise ValueError(f"x has the shape {batch.shape}, but this task takes {wanted}.{hint}")
        if batch.dtype.kind not in "biuf":
            raise ValueError(f"x holds {batch.dtype} values, not numbers.")
        converted = batch.astype(self.dtype) if batch.dtype.kind != "f" or self.dtype.kind == "f" else None
        if converted is None or (self.dtype.kind == "u" and (converted != batch).any()):
            raise ValueError(f"x holds {batch.dtype} values, but images are uint8, from 0 to 255.")
        return converted
