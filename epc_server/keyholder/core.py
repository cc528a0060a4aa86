"""The keyholder's whole protocol. It stores nothing: all that it must remember ends with its session."""

import hmac
import math
from collections.abc import Mapping
from dataclasses import dataclass
from random import Random

import numpy as np
from msgspec.structs import replace

from fleetlink.errors import Refused
from fleetlink.protocol.drops import Drops
from fleetlink.protocol.effects import Effect, Effects, Subscribe
from fleetlink.protocol.events import Connected, Delivered, Event
from fleetlink.protocol.masking import MAX_PARCEL_BYTES, Claim, Group, MaskTerms, Reply, Request
from fleetlink.security.identity import EPC, SECRET_BYTES, Keys, Signed
from fleetlink.security.masks import KEYHOLDER, Session, UpdateSecret, admission_id
from fleetlink.transport import topics
from fleetlink.transport.transfer import MQTT_CHUNK_BYTES, Inbox, publish, published_chunk
from fleetlink.weights.codec import Masked
from fleetlink.weights.ring import Ring
from fleetlink.wire import content_id, pack, unpack

WINDOW = 128  # versions; more than any `rounds.max_age`


@dataclass(frozen=True)
class Admit:
    mask_keys: Mapping[str, bytes]
    """Of all the cars that the keyholder's operator has admitted."""


class Forged(Refused):
    def __init__(self, vehicles: set[str]) -> None:
        super().__init__("some tags are wrong")
        self.vehicles = sorted(vehicles)


class Spent:
    """The versions for which each car's mask of each part was in a sum, as a sliding window (RFC 6479)."""

    def __init__(self) -> None:
        self._windows: dict[tuple[str, str], tuple[int, int]] = {}

    def has(self, claim: Claim, part: str) -> bool:
        newest, seen = self._windows.get((claim.vehicle, part), (-1, 0))
        age = newest - claim.base
        return age >= WINDOW or (age >= 0 and bool(seen >> age & 1))

    def add(self, claim: Claim, part: str) -> None:
        newest, seen = self._windows.get((claim.vehicle, part), (claim.base, 0))
        if claim.base > newest:
            newest, seen = claim.base, seen << min(claim.base - newest, WINDOW)
        seen |= 1 << min(newest - claim.base, WINDOW)
        self._windows[claim.vehicle, part] = newest, seen % (1 << WINDOW)


class Keyholder:
    """`fleet` is the EPC's public key. `random` makes the session, so a real one passes `SystemRandom`."""

    wake_at_s = math.inf

    def __init__(self, keys: Keys, fleet: bytes, random: Random) -> None:
        self._keys = keys
        self._fleet = fleet
        self._session_keys = Keys(random.randbytes(SECRET_BYTES))
        self._session = keys.sign(Session(self._session_keys.exchange_key))
        self._out = out = Effects()
        self._drops = Drops(out)
        self._inbox = Inbox(MQTT_CHUNK_BYTES, MAX_PARCEL_BYTES, MAX_PARCEL_BYTES)
        self._spent = Spent()
        self._last_sum: tuple[bytes, bytes] = b"", b""
        """The last request for masks that was granted, and the reply, which may have been lost."""
        self._admit({})
        out.log("started")

    def handle(self, event: Event | Admit, now_s: float) -> list[Effect]:
        try:
            match event:
                case Connected():
                    self._out.add(Subscribe(topics.down(KEYHOLDER)))
                case Admit():
                    self._admit(event.mask_keys)
                    self._out.log("admitted", vehicles=len(event.mask_keys))
                case Delivered():
                    if (whole := self._inbox.add(EPC, published_chunk(event.payload), now_s)) is not None:
                        publish(self._out, topics.up(KEYHOLDER), self._answer(unpack(whole, Signed)))
        except Refused as refusal:
            self._drops.count(refusal)
        self._drops.log_now_and_then(now_s)
        return self._out.take()

    def _admit(self, mask_keys: Mapping[str, bytes]) -> None:
        self._mask_keys = dict(mask_keys)
        self._admitted = sorted(admission_id(name, key) for name, key in mask_keys.items())
        self._admitted_id = content_id(pack(self._admitted))

    def _answer(self, signed: Signed) -> bytes:
        request, request_id = signed.verify(Request, self._fleet), content_id(signed.body)
        if request_id == self._last_sum[0]:
            return self._last_sum[1]
        news = None if request.admitted_id == self._admitted_id else self._admitted
        reply = Reply(request_id, self._session, news)
        if request.terms is not None:
            try:
                reply = replace(reply, masks=self._masks(request, request.terms))
                self._out.log(
                    "unmasked", updates={part: len(each.claims) for part, each in request.groups.items()}
                )
            except Refused as refusal:
                forged = refusal.vehicles if isinstance(refusal, Forged) else []
                reply = replace(reply, refusal=str(refusal), forged=forged)
                self._out.log("refused", reason=str(refusal), vehicles=forged)
        parcel = pack(self._keys.sign(reply))
        if reply.masks:
            self._last_sum = request_id, parcel
        return parcel

    def _masks(self, request: Request, terms: MaskTerms) -> dict[str, Masked]:
        """The terms are part of every mask's key, so the least group is the one that each car agreed to."""
        if terms.session != self._session:
            raise Refused("the keyholder has restarted since")
        if sum(group.bits * group.size for group in request.groups.values()) > 8 * MAX_PARCEL_BYTES:
            raise Refused("the model is too large")
        secrets = self._secrets(request.claims, terms.sha256)
        groups = {
            part: self._group(part, group, request.claims, terms) for part, group in request.groups.items()
        }
        masks = {}
        for part, group in request.groups.items():
            ring = Ring(group.bits, group.size)
            total = np.zeros(ring.size, ring.dtype)
            for place, claim in zip(group.claims, groups[part], strict=True):
                self._spent.add(claim, part)
                total += secrets[place].mask(part, ring)
            masks[part] = ring.pack(total)
        return masks

    def _secrets(self, claims: list[Claim], terms_sha256: bytes) -> list[UpdateSecret]:
        secrets, forged = [], set()
        for claim in claims:
            ticket, agree = claim.ticket, self._session_keys.agree
            if self._mask_keys.get(claim.vehicle) != ticket.mask_key:
                raise Refused("a car is not admitted")
            try:
                pair_key = agree(ticket.nonce) + agree(ticket.mask_key)
            except Refused:  # X25519 refuses a few keys, and the car must not go unnamed
                forged.add(claim.vehicle)
                continue
            secret = UpdateSecret(
                pair_key, self._fleet, terms_sha256, claim.vehicle, claim.base, ticket.nonce
            )
            if not hmac.compare_digest(secret.tag(claim.parts), ticket.tag):
                forged.add(claim.vehicle)
            secrets.append(secret)
        if forged:
            raise Forged(forged)
        return secrets

    def _group(self, part: str, group: Group, claims: list[Claim], terms: MaskTerms) -> list[Claim]:
        if not all(place < len(claims) and part in claims[place].parts for place in group.claims):
            raise Refused("a car did not train the part")
        members = [claims[place] for place in group.claims]
        if len({claim.vehicle for claim in members}) < terms.least_group:
            raise Refused("fewer cars than the least group")
        repeats = len({(claim.vehicle, claim.base) for claim in members}) < len(members)
        if repeats or any(self._spent.has(claim, part) for claim in members):
            raise Refused("an update was in another sum")
        return members
