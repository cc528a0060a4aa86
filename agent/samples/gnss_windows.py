"""What cuts a drive into samples, for each source that needs only the GNSS receiver."""

from agent.samples.path import PathWindows
from agent.samples.speed import SpeedWindows
from fleetlink.config.sources import SourceName

WINDOWS: dict[SourceName, type[SpeedWindows | PathWindows]] = {
    "gnss_speed": SpeedWindows,
    "gnss_path": PathWindows,
}
