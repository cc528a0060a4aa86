"""Whether this car masks its updates, on which terms, and what its reports then leave out."""

from collections.abc import Callable, Mapping
from functools import partial
from random import Random
from typing import Any

from msgspec.structs import replace

from agent.core.coding import CodedUpdate, mask_update
from agent.core.settings import Masking
from fleetlink.errors import Refused
from fleetlink.protocol.masking import MaskTerms, Ticket
from fleetlink.protocol.messages import LabelCheck, Report, Version
from fleetlink.protocol.replica import Replica
from fleetlink.protocol.serving import Score
from fleetlink.security.identity import SECRET_BYTES, Identity, Keys, Signed
from fleetlink.security.masks import Session, UpdateSecret
from fleetlink.weights.codec import Coded
from fleetlink.weights.layout import Parts

FULL_EVIDENCE = 64  # samples. It is no setting, or the EPC could silence some of a group's cars with it


class Masks:
    def __init__(self, identity: Identity, settings: Masking, replica: Replica, random: Random) -> None:
        self.on = bool(settings.keyholder)
        """Only the unit's own settings decide that."""
        self._identity = identity
        self._settings = settings
        self._replica = replica
        self._random = random
        self._verified: dict[Signed, bool] = {}

    @property
    def waiting_for(self) -> str | None:
        """Why the car may not make an update to the version that it holds."""
        terms, fleet_masks = self._replica.version.masking, self._replica.policy.settings.aggregation.masked
        if not self.on:
            lacks = fleet_masks or terms is not None
            return "masking.keyholder in agent.toml: this fleet masks its updates" if lacks else None
        if self._identity.mask_keys is None:
            return "a mask key: run `vehicle-agent mask-card`, and start the agent again"
        if terms is None and not fleet_masks:
            return "aggregation.masked at the EPC: this unit sends only masked updates"
        if terms is None:
            return "the EPC to hear from the keyholder"
        if not self._is_of_our_keyholder(terms):
            return "the keyholder that agent.toml names: the EPC uses another"
        if terms.least_group < (least := self._settings.least_group):
            return f"aggregation.least_group = {least} at the EPC: this unit joins no smaller group"
        return None

    def prepare(
        self, version: Version, trained: Parts, base: Parts, residual: Coded, evidence: Mapping[str, int]
    ) -> tuple[Callable[[], CodedUpdate], Ticket]:
        """The work of masking one update, and its ticket. `version` is one that the car did not wait on."""
        identity, keys, terms = self._identity, self._identity.mask_keys, version.masking
        assert keys is not None and terms is not None
        # Random, so that even a unit that is restored from a backup uses no mask twice.
        one_time, session = Keys(self._random.randbytes(SECRET_BYTES)), terms.session.peek(Session)
        secret = UpdateSecret(
            one_time.agree(session.exchange_key) + keys.agree(session.exchange_key),
            *(identity.credentials.epc_key, terms.sha256, identity.name, version.number),
            nonce=one_time.exchange_key,
        )
        shares = {part: min(1.0, evidence.get(part, FULL_EVIDENCE) / FULL_EVIDENCE) for part in trained}
        layout = self._replica.layout
        work = partial(mask_update, trained, base, residual, version.clip, layout, shares, terms, secret)
        return work, Ticket(keys.exchange_key, secret.nonce, secret.tag(tuple(sorted(trained))))

    def censor(self, report: Report) -> Report:
        """The serving gate needs the versions' scores, but no exact count and no score of an own model."""
        if not self.on:
            return report
        served = {
            task: replace(each, score=None if each.own else each.score and _coarse(each.score))
            for task, each in report.served.items()
        }
        checks = {task: check and _coarse_check(check) for task, check in report.label_checks.items()}
        scores = {task: _coarse(score) for task, score in report.scores.items()}
        return replace(report, scores=scores, served=served, label_checks=checks)

    def describe(self) -> dict[str, Any] | None:
        return (
            {"keyholder": self._settings.keyholder, "least_group": self._settings.least_group}
            if self.on
            else None
        )

    def _is_of_our_keyholder(self, terms: MaskTerms) -> bool:
        if terms.session not in self._verified:
            try:
                terms.session.verify(Session, bytes.fromhex(self._settings.keyholder))
                self._verified = {terms.session: True}
            except Refused:
                self._verified = {terms.session: False}
        return self._verified[terms.session]


def _coarse(score: Score) -> Score:
    samples = _power_of_two(score.samples)
    return replace(score, samples=samples, accuracy=score.accuracy and _out_of(samples, score.accuracy))


def _coarse_check(check: LabelCheck) -> LabelCheck:
    samples = _power_of_two(check.samples)
    return replace(check, samples=samples, agreement=_out_of(samples, check.agreement))


def _out_of(samples: int, share: float) -> float:
    """An exact 0.7922 would give the count away, as 61 of 77."""
    return round(share * samples, 0) / max(samples, 1)


def _power_of_two(count: int) -> int:
    return 1 << count.bit_length() >> 1
