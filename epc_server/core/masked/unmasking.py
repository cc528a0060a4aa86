"""All that the rest of the EPC knows of masks: their terms, who may be in a sum, and how it is opened."""

import math
import statistics
from collections.abc import Set

from msgspec.structs import replace

from epc_server.core.intake import BadReceipt, Checked, LeftOut
from epc_server.core.masked.keyholder_link import KeyholderLink
from epc_server.core.masked.steps import Steps, first_steps
from epc_server.core.masked.suspects import BARRED, DOUBTED, SUSPECTED, Suspects
from epc_server.core.masked.waiting import WaitingParts
from epc_server.core.pool import Pool
from epc_server.core.rounds import Round
from fleetlink.errors import Refused
from fleetlink.protocol.effects import Effects
from fleetlink.protocol.masking import TERMS_CHANGED, Group, MaskTerms, Reply
from fleetlink.protocol.messages import Version
from fleetlink.protocol.replica import Replica
from fleetlink.protocol.weighing import staleness_weight
from fleetlink.security.identity import Keys
from fleetlink.security.masks import admission_id
from fleetlink.weights.ring import bits_for, most_updates
from fleetlink.weights.whole_steps import read_sum
from fleetlink.wire import Stored

ROOM_FOR_LATE = 1.5  # updates that a sum can hold, for each car
NOT_ADMITTED = "the keyholder has not admitted this car's mask card"
NO_KEYHOLDER = "a keyholder: enrol one with `epc-server keyholder enroll`"
AWAY = "the keyholder, which does not answer"


def why_left_out(refusal: str) -> str:
    """A car's last refusal, if it keeps the car out of the sums. Any other may be long past."""
    return refusal if refusal in (NOT_ADMITTED, SUSPECTED, DOUBTED, BARRED) else ""


class Unmasking:
    def __init__(self, keys: Keys, stored: Stored, replica: Replica, out: Effects) -> None:
        self._replica = replica
        self._out = out
        self.link = KeyholderLink(keys, stored, out)
        self._waiting = WaitingParts(stored, replica, out)
        self._suspects = Suspects(stored, out)
        self._steps = Steps()
        self._new_steps: dict[str, float] | None = None
        """Set when the next version is to have new terms."""
        self._sealed: Pool | None = None
        self._reply: Reply | None = None
        self._left_out: dict[str, str] = {}
        self._unadmitted: dict[str, bytes] = {}
        """The cars that were refused, and the admissions that they lack."""
        self.lack: str | None = None
        """What no round can close without."""

    @property
    def is_sealed(self) -> bool:
        """The keyholder has been asked, so the open round can take no more."""
        return self._sealed is not None

    @property
    def is_answered(self) -> bool:
        return self._reply is not None

    @property
    def holds_rounds(self) -> bool:
        masked = self._replica.policy.settings.aggregation.masked
        return masked and (self.lack is not None or self.link.session is None)

    @property
    def notes(self) -> list[str]:
        least = self._replica.policy.settings.aggregation.least_group
        return [
            f"{least} cars to train the encoder's part {part}, which waits: {cars} so far"
            for part, cars in (self._waiting.cars if self._replica.version.masking else {}).items()
        ]

    def tick(self, learning: Set[str], now_s: float) -> Set[str]:
        """Returns those of the learning cars whose updates would count."""
        policy, self.lack = self._replica.policy, None
        if not policy.settings.aggregation.masked:
            return learning
        if policy.keyholder is None:
            self.lack = NO_KEYHOLDER
        else:
            self.link.call_if_due(now_s)
            self.lack = AWAY if self.link.is_away(now_s) else None
        admitted = learning - self._unadmitted.keys()
        least = policy.settings.rounds.min_vehicles
        self._left_out = self._suspects.left_out(admitted, self._replica.version.doubts, least)
        return admitted - self._left_out.keys()

    def on_keyholder(self, payload: bytes, now_s: float) -> None:
        self._reply = self.link.on_delivered(payload, self._replica.policy.keyholder, now_s) or self._reply

    def on_revoked(self, revoked: Set[str]) -> None:
        self._waiting.drop_those_with(revoked)
        self._suspects.forget(revoked)

    def why_renew(self, round: Round) -> str | None:
        """Why the newest version needs other terms at once, if it does."""
        terms, aggregation = self._replica.version.masking, self._replica.policy.settings.aggregation
        if not aggregation.masked or self.holds_rounds:
            return "masking was turned off" if terms and not aggregation.masked else None
        if terms is None:
            return "masking was turned on"
        is_jammed = len(round.updates) >= most_updates(terms.bits) and len(round.vehicles) < terms.least_group
        may_join_now = not self.link.admitted.isdisjoint(self._unadmitted.values())
        reasons = {
            "the keyholder has restarted": terms.session != self.link.session,
            "the least group has changed": terms.least_group != aggregation.least_group,
            "the keyholder has admitted more cars": terms.bits < self._bits() or may_join_now,
            "too few cars have filled the sum": is_jammed,
        }
        return next((reason for reason, holds in reasons.items() if holds), None)

    def renew(self) -> None:
        """The next version gets new terms, so no update to an earlier one will count."""
        terms, replica = self._replica.version.masking, self._replica
        self._unadmitted = {
            name: each for name, each in self._unadmitted.items() if each not in self.link.admitted
        }
        self._new_steps = terms.steps if terms else first_steps(replica.encoder, replica.layout)

    def written_into(self, version: Version) -> Version:
        """For a version that is about to be signed."""
        terms, aggregation = version.masking, self._replica.policy.settings.aggregation
        steps, self._new_steps = self._new_steps, None
        if steps is None:
            if terms is None or version.lineage != version.number:
                return version
            return replace(version, masking=replace(terms, since=version.number))
        if not aggregation.masked or self.link.session is None:
            return replace(version, masking=None)
        terms = MaskTerms(self.link.session, aggregation.least_group, self._bits(), steps, version.number)
        return replace(version, masking=terms)

    def check(self, checked: Checked, updates_in_sum: int) -> None:
        """Nothing can be taken out of a sum, so whatever would spoil it is refused before."""
        if (terms := checked.base.masking) is None:
            if self._replica.policy.settings.aggregation.masked:
                raise Refused(TERMS_CHANGED)
            return
        for receipt in checked.receipts:
            assert receipt.ticket is not None
            if (
                admission := admission_id(receipt.vehicle, receipt.ticket.mask_key)
            ) not in self.link.admitted:
                self._unadmitted[receipt.vehicle] = admission
                raise LeftOut(receipt.vehicle, NOT_ADMITTED)
            self._unadmitted.pop(receipt.vehicle, None)
            if receipt.vehicle in self._left_out:
                raise LeftOut(receipt.vehicle, self._left_out[receipt.vehicle])
        if len(checked.receipts) > 1 and checked.sender in self._left_out:
            raise LeftOut(checked.sender, self._left_out[checked.sender])
        if updates_in_sum + len(checked.receipts) > most_updates(terms.bits):
            raise BadReceipt("the round has as many updates as its sum can hold")

    def seal(self, round: Round, now_s: float) -> None:
        """Asks for the masks of each part that enough cars have trained."""
        terms, layout = self._terms, self._replica.layout
        self._sealed = pool = self._waiting.joined_with(round.pool, terms)
        ready = [part for part in sorted(pool.sums) if len(pool.vehicles(part)) >= terms.least_group]
        claims = list(dict.fromkeys(claim for part in ready for claim in pool.claims[part]))
        places = {claim: place for place, claim in enumerate(claims)}
        rings = {part: terms.ring(part, layout) for part in ready}
        groups = {
            part: Group(ring.bits, ring.size, [places[claim] for claim in pool.claims[part]])
            for part, ring in rings.items()
        }
        self.link.ask(terms, claims, groups, now_s)

    def unseal(self) -> None:
        self._sealed = self._reply = None
        self.link.withdraw()

    def open(self, round: Round) -> None:
        """Gives the round the means that the reply unmasks. If this refuses, the round is lost."""
        pool, reply = self._sealed, self._reply
        assert pool is not None and reply is not None
        self.unseal()
        version, layout, terms = self._replica.version, self._replica.layout, self._terms
        self._suspects.bar(reply.forged, version.number)
        if reply.refusal:
            raise Refused(f"the keyholder refused: {reply.refusal}")
        if not reply.masks.keys() <= pool.sums.keys():
            raise Refused("the keyholder sent the masks of other parts")
        masks = terms.unpack(reply.masks, layout) if reply.masks else {}
        summed = {name for part in masks for name in pool.vehicles(part)}
        median_rms = {}
        for part, mask in masks.items():
            claims, total = pool.claims[part], terms.ring(part, layout).signed(pool.sums[part] - mask)
            try:
                mean, rms = read_sum(total, layout.parts[part], terms.steps[part], len(claims))
            except Refused:
                self._suspects.on_spoilt(pool.vehicles(part) | round.heads, version.number)
                raise
            if layout.parts[part].kind == "weights":
                mean *= statistics.fmean(staleness_weight(version.number - claim.base) for claim in claims)
                median_rms[part] = rms
            round.add_unmasked(part, mean, rms * math.sqrt(mean.size), pool.vehicles(part))
        self._suspects.on_sound(summed | round.heads, version.number)
        round.tasks -= {task for task, parts in pool.needs.items() if not parts <= masks.keys()}
        self._waiting.keep(pool.only(pool.sums.keys() - masks.keys()), terms)
        steps = self._steps.after(terms.steps, median_rms, self._replica.encoder, is_first=not version.step)
        self._new_steps = None if steps == terms.steps else steps

    @property
    def _terms(self) -> MaskTerms:
        assert self._replica.version.masking is not None
        return self._replica.version.masking

    def _bits(self) -> int:
        settings = self._replica.policy.settings
        cars = min(len(self.link.admitted), settings.rounds.max_vehicles or math.inf)
        return bits_for(math.ceil(ROOM_FOR_LATE * max(cars, settings.aggregation.least_group)))
