"""What a car's core asks of its trainer, and what comes back. Decoders and samples are in neither."""

from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec

from fleetlink.layout import Layout, Parts
from fleetlink.model_spec import ModelSpec
from fleetlink.privacy import Privacy, Spent
from fleetlink.settings import Count, NotNegative, Positive, Section, Share

Entropy = Callable[[int], bytes]
"""Gives that many random bytes."""


class Training(Section, frozen=True):
    steps: Count = 20
    """Mini-batches per task in one round."""
    batch_size: Count = 32
    """Samples in a mini-batch."""
    learning_rate: Positive = 0.02
    """The rate of local SGD in the first round."""
    momentum: Share = 0.9
    """The momentum of local SGD. It starts from rest in each round."""
    decay: Share = 0.8
    """The rate is multiplied by this every `decay_rounds`."""
    decay_rounds: Count = 10
    """Rounds between two decays."""
    decay_floor: Share = 0.1
    """The share of the first rate below which it never falls, so that a fleet keeps learning."""
    weight_decay: NotNegative = 0.001
    """Draws weights towards zero."""
    max_gradient_norm: NotNegative = 5.0
    """Longer gradients are shortened to this. 0 turns it off."""
    budget_s: Positive = 30.0
    """A unit takes no more steps after this long, so a slow one still makes the round."""
    prox_mu: NotNegative = 0.0
    """FedProx: how strongly local training is drawn towards the fleet's encoder. 0 turns it off."""

    def rate_at(self, step: int) -> float:
        return self.learning_rate * max(self.decay_floor, self.decay ** (step // self.decay_rounds))


class Score(msgspec.Struct, frozen=True, omit_defaults=True):
    """How the serving model does on the car's own held-out samples. None where there are none."""

    samples: int
    accuracy: float | None = None
    error: float | None = None
    """The mean absolute error of a regression, or the loss of a custom task."""


@dataclass(frozen=True)
class TrainJob:
    round: int
    """The version's number, which the published models carry."""
    step: int
    """Rounds of learning behind this encoder, for the learning rate's schedule."""
    trial: int
    """When this changes, the car's decoders start afresh."""
    model: ModelSpec
    training: Training
    layout: Layout
    encoder: Parts
    learn: bool = True
    """False only publishes models for this version."""
    rounds_cut_off: int = 0
    """Above 0, this is that round without the EPC, and `encoder` is the car's own."""
    privacy: Privacy | None = None
    spent: Spent = field(default_factory=Spent)


@dataclass(frozen=True)
class TrainResult:
    parts: Parts = field(default_factory=dict)
    """The new values of the parts that were trained. Empty without data, or when `learn` was False."""
    scores: dict[str, Score] = field(default_factory=dict)
    problem: str | None = None
    """Why this job failed, such as divergence or a crash. The core tries again later."""
    spent: Spent | None = None
    """After a private job, all that the unit has spent."""
