"""Differential privacy: a unit's own settings, and the record of what it has spent."""

from typing import Annotated, ClassVar

import msgspec

from fleetlink.config.settings import Count, Positive, Section


class Privacy(Section, frozen=True):
    """A unit's and not the fleet's, so that the EPC cannot weaken it."""

    epsilon: Annotated[float, msgspec.Meta(ge=0.1, le=100)] | None = None
    """The ε that the unit may spend in its life. Setting it turns DP-SGD on; it needs the `privacy` extra."""
    delta: Annotated[float, msgspec.Meta(ge=1e-12, le=0.01)] = 1e-5
    """The δ. Keep it well below one over the number of samples."""
    rounds: Annotated[int, msgspec.Meta(ge=1, le=1_000_000)] = 40
    """The noise is set so that the budget lasts for this many rounds. Then training stops."""
    steps: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 2
    """Steps in a private round, instead of `training.steps`."""
    sample_rate: Annotated[float, msgspec.Meta(ge=1e-4, le=1)] = 0.05
    """The highest chance that a sample is drawn for a step."""
    batch_size: Count = 320
    """A car with many samples lowers that chance, to draw about this many."""
    clip: Positive = 1.0
    """The length to which each sample's gradient is cut."""
    learning_rate: Positive = 1.0
    """Instead of `training.learning_rate`. It is divided by the noise, so it suits any ε."""
    give_up: bool = False
    """Lets a unit that has trained privately start without `epsilon`, which ends the guarantee."""


class Charge(msgspec.Struct, frozen=True):
    """Rounds that were trained with the same noise."""

    noise: float
    """Its deviation, in units of the clip."""
    sample_rate: float
    steps: int
    rounds: int


class Spent(msgspec.Struct, frozen=True):
    """A unit signs it, and the EPC keeps a copy for the day on which the unit is restored from a backup."""

    signed_as: ClassVar[bytes] = b"Spent"

    charges: tuple[Charge, ...] = ()
    epsilon: float = 0.0
    delta: float = 0.0
    used_up: Privacy | None = None
    """The settings whose budget has no room for another round."""

    @property
    def rounds(self) -> int:
        return sum(charge.rounds for charge in self.charges)
