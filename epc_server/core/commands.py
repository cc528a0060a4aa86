"""What the operator tells a running EPC. They are events, like those of `fleetlink.protocol.events`."""

from dataclasses import dataclass

from fleetlink.protocol.policy import Policy
from fleetlink.security.identity import Card
from fleetlink.weights.layout import Parts

RESTART = "operator/restart"
"""Where an order to restart waits. The core deletes it in the transaction that carries it out."""


@dataclass(frozen=True)
class Enrol:
    card: Card


@dataclass(frozen=True)
class SetPolicy:
    policy: Policy
    """Its serial is the EPC's to choose."""


@dataclass(frozen=True)
class Restart:
    """Goes on from another encoder, under a higher number: a rollback, or a new trial."""

    encoder: Parts
    step: int
    new_trial: bool = False
    learnt: tuple[str, ...] | None = None
    """As in the version that a rollback returns to."""
    policy: Policy | None = None
    """It comes with the restart, so that the old encoder learns no round under it."""


@dataclass(frozen=True)
class IntakeState:
    """From the driver of an EPC that has intake workers."""

    problem: str | None
    """Why they cannot hear the cars. None once they can."""


Command = Enrol | SetPolicy | Restart
