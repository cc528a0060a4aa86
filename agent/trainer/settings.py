from typing import Annotated, Literal

import msgspec

from fleetlink.config.settings import Positive, Section

Portion = Annotated[float, msgspec.Meta(gt=0, le=1)]


class TrainerSettings(Section, frozen=True):
    priority: Literal["idle", "normal"] = "idle"
    """`idle` trains only while nothing else wants the core."""
    idle_exit_s: Positive = 120.0
    """The trainer ends, and gives its memory back, after this long without work."""
    hang_s: Positive = 300.0
    """A trainer that overruns `training.budget_s` by this much is ended. Pauses do not count."""
    models_mb_per_hour: Positive = 15.0
    """What rewriting the served models may cost the disk. Beyond it some rounds are passed over."""
    gpu: bool = True
    """Train with CUDA where there is a GPU."""
    gpu_duty: Portion = 0.25
    """The share of the time for which training may keep the GPU busy."""
    gpu_memory: Portion = 0.25
    """The share of the GPU's memory that training may take."""
