"""What a car's core asks of its trainer, and what comes back. Decoders and samples are in neither."""

from collections.abc import Callable
from dataclasses import dataclass, field

from fleetlink.config.model_spec import ModelSpec
from fleetlink.config.privacy import Privacy, Spent
from fleetlink.config.training import Training
from fleetlink.protocol.messages import LabelCheck, Version
from fleetlink.protocol.release import changes_between, with_changes
from fleetlink.protocol.serving import Pick, Score, Served, Vouched
from fleetlink.weights.layout import Layout, Parts

Entropy = Callable[[int], bytes]
"""Gives that many random bytes."""


@dataclass(frozen=True)
class ServingOrders:
    """What decides which models the car serves, besides its own samples."""

    digest: bytes = b""
    """With the job's round, the `Pick` of its version."""
    rollback: int = 0
    released: Pick | None = None
    vouched: Vouched = field(default_factory=dict)
    versions: dict[Pick, tuple[Version, Parts]] = field(default_factory=dict)
    """The released and vouched versions, as far as the car holds them."""
    unlearnt: frozenset[str] = frozenset()
    """The tasks that no car has trained into the job's version."""
    mislabelled: bool = False
    """The fleet has outvoted the car's labels, so they judge nothing."""
    at_once: bool = True
    """False while more versions follow, so that some may be left unwritten."""


@dataclass(frozen=True)
class TrainUpdate:
    """Train this version once, for the fleet."""


@dataclass(frozen=True)
class TrainOffline:
    """Train on without the EPC. The job's encoder is then the car's own."""

    round: int
    """Since the last signed version, counted from 1."""


@dataclass(frozen=True)
class PublishOnly:
    """Train nothing."""


Purpose = TrainUpdate | TrainOffline | PublishOnly


@dataclass(frozen=True)
class TrainJob:
    """Whatever its purpose, a job ends by choosing what the car serves."""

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
    purpose: Purpose = field(default_factory=TrainUpdate)
    privacy: Privacy | None = None
    spent: Spent = field(default_factory=Spent)
    serving: ServingOrders = field(default_factory=ServingOrders)
    solo: bool = False
    """The car's labels are in dispute, so it trains and serves an encoder of its own."""
    lead: Parts = field(default_factory=dict)
    """From the encoder, which is served, to the weights that are trained."""

    @property
    def trains(self) -> bool:
        return not isinstance(self.purpose, PublishOnly)

    def start(self) -> Parts:
        """Where training starts."""
        return with_changes(self.encoder, self.lead, self.layout)

    def moved(self, start: Parts, trained: Parts) -> Parts:
        """The encoder's trained parts, moved as far as training has moved them from `start`."""
        changes = changes_between(start, trained, self.layout)
        moved = with_changes(self.encoder, changes, self.layout)
        return {
            name: part if start[name] is self.encoder[name] else moved[name] for name, part in trained.items()
        }


@dataclass(frozen=True)
class TrainResult:
    parts: Parts = field(default_factory=dict)
    """The job's encoder as training has moved it: only the trained parts. Empty without data, or if the job
    only publishes."""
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
