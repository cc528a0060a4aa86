from typing import Annotated

import msgspec

from fleetlink.config.settings import Section


class SampleSettings(Section, frozen=True):
    max_mb: Annotated[float, msgspec.Meta(ge=1, le=1e9)] = 500.0
    """The disk space for samples. When it is full, the oldest samples of the largest classes make room."""
