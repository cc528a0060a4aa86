"""The store's settings, and their copy for writers that may not read `agent.toml`."""

from pathlib import Path
from typing import Annotated

import msgspec

from fleetlink.config.settings import Section
from fleetlink.io.files import write_atomically

_COPY = "settings.json"

Megabytes = Annotated[float, msgspec.Meta(ge=1, le=1e9)]


class SampleSettings(Section, frozen=True):
    max_mb: Megabytes = 500.0
    """The disk space for samples. When it is full, the largest classes make room."""
    frames_per_minute: Annotated[float, msgspec.Meta(ge=1, le=1e6)] = 180.0
    """The most frames that a task keeps from a minute of driving. Ordinary driving gives two thirds of it."""
    waiting_mb: Megabytes = 200.0
    """The disk space for each task's frames that wait for a label, beside `max_mb`."""


def shared_settings(folder: Path) -> SampleSettings:
    """As the agent or `add-data` last read them."""
    try:
        return msgspec.json.decode((folder / _COPY).read_bytes(), type=SampleSettings)
    except (OSError, msgspec.DecodeError):
        return SampleSettings()


def share_settings(folder: Path, settings: SampleSettings) -> None:
    if shared_settings(folder) != settings:
        write_atomically(folder / _COPY, msgspec.json.encode(settings))
        (folder / _COPY).chmod(0o644)
