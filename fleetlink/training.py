"""What a car's core asks of its trainer, and what comes back. Decoders and samples are in neither."""

from collections.abc import Callable
from dataclasses import dataclass, field

from fleetlink.layout import Layout, Parts
from fleetlink.messages import LabelCheck, Version
from fleetlink.model_spec import ModelSpec
from fleetlink.privacy import Privacy, Spent
from fleetlink.serving import Pick, Score, Served, Vouched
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


@dataclass(frozen=True)
class ServingOrders:
    """What decides which models the car serves, besides its own samples."""

    digest: bytes = b""
    """With the job's round, the `Pick` of its version."""
    rollback: int = 0
    released: Pick | None = None
    vouched: Vouched = field(default_factory=dict)
    versions: dict[Pick, tuple[Version, Parts]] = field(default_factory=dict)
    """Those among the picks that the car holds."""
    mislabelled: bool = False
    """The fleet has outvoted the car's labels, so they judge nothing."""
    at_once: bool = True
    """False while more versions follow, so that some may be left unwritten."""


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
    serving: ServingOrders = field(default_factory=ServingOrders)
    solo: bool = False
    """The car's labels are in dispute, so it trains and serves an encoder of its own."""


@dataclass(frozen=True)
class TrainResult:
    parts: Parts = field(default_factory=dict)
    """The new values of the parts that were trained. Empty without data, or when `learn` was False."""
    scores: dict[str, Score] = field(default_factory=dict)
    """Of the job's version, by task."""
    problem: str | None = None
    """Why this job failed, such as divergence or a crash. The core tries again later."""
    spent: Spent | None = None
    """After a private job, all that the unit has spent."""
    evidence: dict[str, int] = field(default_factory=dict)
    """By part."""
    served: dict[str, Served] = field(default_factory=dict)
    label_checks: dict[str, LabelCheck | None] = field(default_factory=dict)
