"""The camera, the CAN bus and the labels in `agent.toml`. The daemon loads this, so it needs no extra."""

import re
from typing import Annotated

import msgspec

from agent.sensors.labels.rule import MAX_AGE_S, MAX_AHEAD_S, Rule
from fleetlink.config.settings import Count, Positive, Section

OFF = "off"
STALE_AFTER_S = 5.0


def is_off(source: str) -> bool:
    return source.strip().lower() in (OFF, "")


def is_bus(source: str) -> bool:
    return source.lower().startswith("can:")


def is_stream(source: str) -> bool:
    return source.lower().startswith(("rtsp://", "rtsps://"))


def is_camera(source: str) -> bool:
    return is_stream(source) or source.startswith(("/dev/video", "/dev/v4l/", "v4l2:"))


class CameraSettings(Section, frozen=True):
    source: str = OFF
    """`/dev/videoN` or `v4l2:DEVICE`, `rtsp://HOST/PATH`, a video or ROS bag to replay, or `off`.
    Leave it off if the car's software owns the camera. See [sensors](sensors.md)."""
    size: str | None = None
    """What to ask a V4L2 camera for, such as `640x480`."""
    rate_hz: Positive | None = None
    """The frames a second to ask a V4L2 camera for."""
    format: str | None = None
    """The format to ask a V4L2 camera for, such as `mjpeg` or `yuyv422`."""
    topic: str | None = None
    """The images' topic, in a bag that has several."""
    latency_s: Annotated[float, msgspec.Meta(ge=0, le=2)] = 0.0
    """The least time that a live camera's frame takes to arrive. It is taken off the frames' times."""
    stale_after_s: Positive = STALE_AFTER_S
    """After this long without a frame, the camera is reported and opened again."""

    def __post_init__(self) -> None:
        if "://" in self.source and not is_stream(self.source):
            raise ValueError("a camera's address starts with rtsp:// or rtsps://")
        if self.size and not re.fullmatch(r"\d+x\d+", self.size):
            raise ValueError("size is the width and height, such as 640x480")


class CanSettings(Section, frozen=True):
    source: str = OFF
    """`can:can0` for SocketCAN, `can:INTERFACE:CHANNEL` for another of python-can's interfaces,
    a candump, ASC or BLF log to replay, or `off`."""
    dbc: str | None = None
    """The DBC file that describes the signals. Relative paths start at the unit's folder."""
    bitrate: Count | None = None
    """In bit/s, for an adapter that is not SocketCAN."""
    may_acknowledge: bool = False
    """Allows an adapter that has no listen-only mode, and so acknowledges frames."""
    channel: str | None = None
    """The bus to read, in a log of several."""
    start_s: float | None = None
    """A replayed log's time at the first frame, unless both have one clock."""
    stale_after_s: Positive = STALE_AFTER_S
    """After this long without a wanted message, the bus is reported and opened again."""

    def __post_init__(self) -> None:
        if not is_off(self.source) and not self.dbc:
            raise ValueError("a source needs dbc, the file that describes its signals")


class LabelSettings(Section, frozen=True):
    signal: str | tuple[str, ...]
    scale: float = 1.0
    ahead_s: Annotated[float, msgspec.Meta(ge=0, le=MAX_AHEAD_S)] = 0.0
    when: str = ""
    max_age_s: Annotated[float, msgspec.Meta(gt=0, le=MAX_AHEAD_S)] = MAX_AGE_S

    def __post_init__(self) -> None:
        self.rule()

    def rule(self) -> Rule:
        signals = [self.signal] if isinstance(self.signal, str) else self.signal
        return Rule.parse(signals, self.scale, self.ahead_s, self.when, self.max_age_s)
