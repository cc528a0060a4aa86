"""Why a car is not training or not being counted. Each reason completes "waiting for ..."."""

from typing import TYPE_CHECKING

from fleetlink.redaction import redact

if TYPE_CHECKING:
    from agent.core.vehicle import Vehicle


def waiting_for(car: "Vehicle", now_s: float, for_the_epc: bool = False) -> list[str]:
    """Empty while all is well, also between rounds."""
    ledger = car.learner.ledger
    # An error's text may quote a sample.
    problem = "see the unit's own status" if for_the_epc and ledger.settings else car.learner.problem
    policy, uplink, modem = car.line.policy, car.uplink, car.election.modem
    refusal = car.head.forwarder.refusal
    reasons = {
        "a new identity: this one is revoked": car.name in policy.revoked,
        "data: add some with `vehicle-agent add-data`": not car.conditions.has_data,
        "the operator: learning is paused or finished": not policy.learns_at(car.line.version.step),
        f"the trainer to recover: {problem}": car.learner.problem is not None,
        "a larger privacy.epsilon: the budget is used up": ledger.is_used_up,
        "a connection to the broker": modem and not uplink.online,
        "an answer from the EPC": uplink.is_ignored(now_s),
        f"the operator: {uplink.problem}": bool(uplink.problem),
        f"the EPC to accept an update: the last was refused ({refusal})": bool(refusal),
        "a position fix, to find neighbours": car.clusters and car.vib.fix is None,
        "a head: this car has no modem": not car.settings.uplink.enabled and car.election.head is None,
        "a head to send through meanwhile": car.conditions.budget_spent and car.election.head is None,
    }
    texts = [
        *car.conditions.holds,
        *(reason for reason, holds in reasons.items() if holds),
        *car.conditions.faults,
    ]
    return [redact(text) for text in texts] if for_the_epc else texts
