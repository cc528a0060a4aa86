"""What the daemon and the recorder tell each other, as lines of JSON."""

from typing import Literal

import msgspec

from agent.samples.store.settings import SampleSettings
from agent.sensors.settings import CameraSettings, CanSettings, LabelSettings, is_off

PAUSE, RESUME = b"pause\n", b"resume\n"
CAMERA, CAN = "camera", "CAN"
LIBRARIES = ("av", "can", "cantools", "rosbags")


class Orders(msgspec.Struct, frozen=True):
    """The first line to the recorder. Not an argument, since a camera's address may hold a password."""

    camera: CameraSettings
    can: CanSettings
    labels: dict[str, LabelSettings]
    taught: tuple[str, ...]
    """The tasks that have a teacher."""
    samples: SampleSettings

    @property
    def wanted(self) -> bool:
        return bool(self.labels) or not (is_off(self.camera.source) and is_off(self.can.source))


class Sensor(msgspec.Struct):
    state: Literal["opening", "ok", "failed", "paused", "ended"] = "opening"
    read: int = 0
    """Frames, or messages with a wanted signal."""


class Progress(msgspec.Struct):
    """From the recorder, every second."""

    sensors: dict[str, Sensor] = {}
    kept: dict[str, int] = {}
    """Frames by task, since the recorder started."""
    signals: dict[str, list[str]] = {}
    """What each task's labels and conditions are read from."""
    unreadable: dict[str, int] = {}
    """By reason, in words that follow a count."""
    problems: list[str] = []
    """They reach the EPC, so they hold no path or address, and their words do not vary."""
