"""Training yields to the car. The governor says when it must wait, and why."""

from agent.governor.sensors import Sensors
from agent.governor.throttle import GovernorSettings, Throttle
from fleetlink.io.unit_folder import UnitFolder

__all__ = ["Governor", "GovernorSettings"]


class Governor:
    def __init__(self, settings: GovernorSettings, unit: UnitFolder) -> None:
        pause_file = unit.path / settings.pause_file
        self._sensors = Sensors(pause_file)
        self._policy = Throttle(settings, str(pause_file))

    def poll(self, now_s: float, trainer_pid: int | None) -> list[str]:
        """Why training must wait now. Call it about once a second. A reason's words do not vary."""
        return self._policy.reasons(self._sensors.read(trainer_pid), now_s)

    @property
    def short_of_memory(self) -> bool:
        """A paused trainer keeps its memory, so for this reason it must be ended instead."""
        return self._policy.short_of_memory
