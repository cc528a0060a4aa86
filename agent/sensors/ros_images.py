"""The pixels of ROS's `Image` and `CompressedImage`."""

import io
from typing import Any

import av
import numpy as np
from PIL import Image

from agent.sensors.events import Pixels

TYPES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
# ROS's encoding, FFmpeg's name for it, and its bytes a pixel.
_RAW = {
    "rgb8": ("rgb24", 3),
    "bgr8": ("bgr24", 3),
    "8uc3": ("bgr24", 3),
    "rgba8": ("rgba", 4),
    "bgra8": ("bgra", 4),
    "mono8": ("gray", 1),
    "8uc1": ("gray", 1),
    "yuv422": ("uyvy422", 2),
    "uyvy": ("uyvy422", 2),
    "yuv422_yuy2": ("yuyv422", 2),
    "yuyv": ("yuyv422", 2),
    **{f"bayer_{order}8": (f"bayer_{order}8", 1) for order in ("rggb", "bggr", "gbrg", "grbg")},
}


def pixels_of(message: Any) -> Pixels:
    """Raises ValueError if they cannot be read."""
    return _raw(message) if hasattr(message, "encoding") else _compressed(message)


def _compressed(message: Any) -> Pixels:
    try:
        with Image.open(io.BytesIO(message.data), formats=["JPEG", "PNG"]) as image:
            if image.mode.startswith(("I", "F")):
                raise ValueError("an image has 16 bits, as a depth image does. Only 8 bits are read")
            return np.asarray(image.convert("RGB"))
    except (OSError, Image.DecompressionBombError):
        raise ValueError(f"an image in {message.format[:40]!r} is damaged, or neither JPEG nor PNG") from None


def _raw(message: Any) -> Pixels:
    if message.encoding.lower() not in _RAW:
        raise ValueError(f"images in {message.encoding[:40]!r} are not read, only {', '.join(_RAW)}")
    name, depth = _RAW[message.encoding.lower()]
    height, row = message.height, message.width * depth
    if not 0 < row <= message.step or not 0 < len(message.data) == height * message.step:
        raise ValueError("an image's size does not fit its data")
    frame = av.VideoFrame(message.width, height, name)
    rows = np.zeros((height, frame.planes[0].line_size), np.uint8)
    rows[:, :row] = np.asarray(message.data).reshape(height, message.step)[:, :row]
    frame.planes[0].update(rows.tobytes())
    return np.asarray(frame.to_ndarray(format="rgb24"), np.uint8)
