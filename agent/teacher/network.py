"""A teacher's ONNX file in onnxruntime: a frame goes in, in the form that the file asks for."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from agent.serving.sessions import installed, open_session
from fleetlearn.samples import Array
from fleetlearn.tasks.frames import resized_frame
from fleetlink.errors import Unfit

_TYPES = {"float": "f4", "float16": "f2", "uint8": "u1", "int32": "i4", "int64": "i8", "bool": "?"}
_MEAN, _DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)  # ImageNet's
_STRIDE = 32  # YOLO's and U-Net's maps fit together only at its multiples
_MOST_ASPECT = 4
_PADDING = 114  # YOLO's grey
_MASK_SIDE = 64  # DETR scales its mask of valid pixels to any size
_OTHER_INPUTS = ("pixel_mask", "orig_target_sizes")

Outputs = dict[str, Array]


class Network:
    def __init__(self, file: Path, size: int, providers: Sequence[str], threads: int) -> None:
        self._file, self._size = file, size
        if not file.is_file():
            raise Unfit("there is no such file")
        try:
            self._session = open_session(str(file), installed(providers), threads)
        except Exception as error:  # onnxruntime's errors share no other base
            raise Unfit(f"onnxruntime cannot load it ({self._said(error)})") from None
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
        inputs = self._session.get_inputs()
        self._others = [each for each in inputs if each.name in _OTHER_INPUTS]
        images = [each for each in inputs if each.name not in _OTHER_INPUTS]
        shape = images[0].shape if len(images) == 1 else []
        if len(shape) not in (3, 4) or 3 not in (shape[-3], shape[-1]):
            found = ", ".join(f"{each.name} {each.shape}" for each in inputs)
            raise Unfit(f"it must take one RGB image, but takes {found}")
        self._image, self._planar = images[0], shape[-3] == 3
        sides = shape[-2:] if self._planar else shape[-3:-1]
        self._fixed = sides if all(isinstance(side, int) and side > 0 for side in sides) else None

    def fitted(self, frame: Array, letterbox: bool) -> tuple[Array, tuple[int, int]]:
        """The frame at the model's size, and the height and width that it fills there."""
        own = np.array(frame.shape[:2])
        wanted = np.minimum(own / own.min(), _MOST_ASPECT) * self._size
        size = np.array(self._fixed or np.maximum(1, np.round(wanted / _STRIDE)) * _STRIDE, int)
        height, width = np.maximum(1, np.round(own * min(size / own))).astype(int) if letterbox else size
        pixels = np.full((*size, 3), _PADDING, np.uint8)
        pixels[:height, :width] = np.atleast_3d(resized_frame(frame, height, width))
        return pixels, (height, width)

    def run(self, pixels: Array, scaling: str) -> Outputs:
        x = pixels
        if _dtype(self._image).kind == "f" and scaling != "0-255":
            x = (x / np.float32(255) - _MEAN) / _DEVIATION if scaling == "imagenet" else x / np.float32(255)
        x = np.moveaxis(x, 2, 0) if self._planar else x
        feeds = {self._image.name: np.array(x, _dtype(self._image), order="C", ndmin=len(self._image.shape))}
        for each in self._others:
            feeds[each.name] = _other_input(each)
        try:
            values = self._session.run(None, feeds)
        except Exception as error:
            size = "×".join(map(str, pixels.shape[1::-1]))
            raise Unfit(f"it does not run on a frame of {size} ({self._said(error)})") from None
        outputs = {
            each.name.lower(): np.asarray(value)
            for each, value in zip(self._session.get_outputs(), values, strict=True)
        }
        if any(each.dtype.kind == "f" and np.isnan(each).any() for each in outputs.values()):
            raise Unfit("its answers are not numbers. Check `pixels`")
        return outputs

    def _said(self, error: Exception) -> str:
        """It reaches the EPC, so it holds no path."""
        return " ".join(str(error).replace(f"{self._file.parent}/", "").split())[:160]


def _other_input(wanted: Any) -> Array:
    """A mask that hides nothing, or a size of 1×1, for which boxes come as shares of the frame."""
    sides = [side if isinstance(side, int) else _MASK_SIDE for side in wanted.shape[1:]]
    return np.ones((1, *sides) if wanted.name == "pixel_mask" else (1, 2), _dtype(wanted))


def _dtype(wanted: Any) -> np.dtype[Any]:
    if (name := wanted.type.removeprefix("tensor(").removesuffix(")")) not in _TYPES:
        raise Unfit(f"its input {wanted.name} is a {wanted.type}, but must hold floats or uint8")
    return np.dtype(_TYPES[name])
