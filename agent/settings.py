"""A unit's settings: `agent.toml`, then `--set`."""

from collections.abc import Iterable

import msgspec

from agent.core.settings import VehicleSettings
from agent.governor import GovernorSettings
from agent.recorder.messages import Orders
from agent.samples.store.settings import SampleSettings
from agent.sensors.position import PositionSettings
from agent.sensors.settings import CameraSettings, CanSettings, LabelSettings
from agent.teacher.settings import TeacherSettings
from agent.trainer import TrainerSettings
from fleetlink.config.settings import Positive, Section, build_settings, parse_overrides
from fleetlink.io.files import read_toml
from fleetlink.io.unit_folder import UnitFolder


class LogSettings(Section, frozen=True):
    max_mb: Positive = 50.0
    """The size of the event log, beyond which its oldest tenth goes."""
    track: bool = True
    """Whether the log holds the car's positions. They leave it only in a pack that you collect."""


class UnitSettings(VehicleSettings, frozen=True):
    position: PositionSettings = PositionSettings()
    camera: CameraSettings = CameraSettings()
    can: CanSettings = CanSettings()
    labels: dict[str, LabelSettings] = msgspec.field(default_factory=dict)
    """A table `[labels.TASK]` for each task that signals label. [Its keys](sensors.md#labels)."""
    trainer: TrainerSettings = TrainerSettings()
    governor: GovernorSettings = GovernorSettings()
    samples: SampleSettings = SampleSettings()
    teacher: dict[str, TeacherSettings] = msgspec.field(default_factory=dict)
    """A table `[teacher.TASK]` for each task that a model labels. [Its keys](teacher.md#settings)."""
    log: LogSettings = LogSettings()

    @property
    def recording(self) -> Orders:
        return Orders(self.camera, self.can, self.labels, tuple(self.teacher), self.samples)


def load_settings(unit: UnitFolder, overrides: Iterable[str] = ()) -> UnitSettings:
    layers = {str(unit.settings_file): read_toml(unit.settings_file), "--set": parse_overrides(overrides)}
    return build_settings(UnitSettings, layers)
