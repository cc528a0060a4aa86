"""Where the car is: from gpsd, a serial receiver, a recorded drive or a fixed point."""

from agent.sensors.position.recording import read_track
from agent.sensors.position.source import PositionSource, track_line
from agent.sensors.position.spec import PositionSettings, open_source

__all__ = ["PositionSettings", "PositionSource", "open_source", "read_track", "track_line"]
