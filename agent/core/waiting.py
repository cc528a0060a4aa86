"""Why a car is not training or not being counted. Each reason completes "waiting for ..."."""

from typing import TYPE_CHECKING

from fleetlink.redaction import redact
from fleetlink.standing import DISPUTE

if TYPE_CHECKING:
    from agent.core.vehicle import Vehicle


def waiting_for(car: "Vehicle", now_s: float, for_the_epc: bool = False) -> list[str]:
    """Empty while all is well, also between rounds."""
    ledger = car.learner.ledger
    # An error's text may quote a sample.
    problem = "see the unit's own status" if for_the_epc and ledger.settings else car.learner.problem
    policy, uplink, modem = car.line.policy, car.uplink, car.election.modem
    refusal = car.head.forwarder.refusal
    beyond_repair, unsound = car.versions.beyond_repair, sorted(car.conditions.unsound_models)
    reasons = {
        "a new identity: this one is revoked": car.name in policy.revoked,
        "data: add some with `vehicle-agent add-data`": not car.conditions.has_data,
        "the operator: learning is paused or finished": not policy.learns_at(car.line.version.step),
        f"the trainer to recover: {problem}": car.learner.problem is not None,
        "a larger privacy.epsilon: the budget is used up": ledger.is_used_up,
        "the EPC to say what privacy this unit has spent": ledger.awaits_the_epc,
        "privacy.epsilon in agent.toml: this unit has trained privately": ledger.would_undo_privacy,
        "a whole copy of the encoder: the stored one is damaged": car.line.damaged and not beyond_repair,
        "state.db from a backup, or a new enrolment: the frozen layers are damaged": beyond_repair,
        f"the trainer to write {', '.join(unsound)} anew: the served file is missing or unsound": unsound,
        DISPUTE: not for_the_epc
        and any(each.reason == "disputed" for each in car.line.version.doubts.values()),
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
