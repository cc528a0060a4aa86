"""The terms on which cars mask their updates, and what passes between the EPC and the keyholder."""

import hashlib
from typing import Annotated, ClassVar

from msgspec import Meta

from fleetlink.errors import Refused
from fleetlink.security.identity import Signed
from fleetlink.weights.codec import Coded, Masked
from fleetlink.weights.layout import Layout
from fleetlink.weights.ring import Residues, Ring
from fleetlink.weights.whole_steps import ring_of
from fleetlink.wire import Bytes32, Id, Message, Name, Number, Text, pack

TERMS_CHANGED = "the terms of masking changed first"
"""Why an update is dropped through no fault of its car."""
MAX_PARCEL_BYTES = 256 << 20  # between the EPC and the keyholder; the claims of a million cars

Sums = dict[str, Residues]
"""Masked values, by part."""


class MaskTerms(Message, frozen=True):
    """In a version. All updates in a sum have the same, so no step can make one car's stand out."""

    session: Signed
    least_group: Annotated[int, Meta(ge=2)]
    bits: Annotated[int, Meta(ge=3, le=24)]
    steps: dict[Text, Annotated[float, Meta(ge=1e-12, le=1e6)]]
    """By part."""
    since: Number
    """The first version that had them."""

    @property
    def sha256(self) -> bytes:
        return hashlib.sha256(pack(self)).digest()

    def ring(self, part: str, layout: Layout) -> Ring:
        if part not in layout.travelling:
            raise Refused("made for another model")
        return ring_of(layout.parts[part], self.bits)

    def unpack(self, coded: Coded, layout: Layout) -> Sums:
        if not coded:
            raise Refused("empty")
        return {part: self.ring(part, layout).unpack(values) for part, values in coded.items()}

    def pack(self, sums: Sums, layout: Layout) -> Coded:
        return {part: self.ring(part, layout).pack(values) for part, values in sums.items()}


def add_to(total: Sums, more: Sums) -> None:
    for part, values in more.items():
        total[part] = total[part] + values if part in total else values


def is_masked(coded: Coded) -> bool:
    return all(isinstance(values, Masked) for values in coded.values())


class Ticket(Message, frozen=True):
    """In a receipt: what the keyholder needs to make the update's masks again."""

    mask_key: Bytes32
    nonce: Bytes32
    tag: Id


class Claim(Message, frozen=True):
    vehicle: Name
    base: Number
    parts: tuple[Text, ...]
    ticket: Ticket


class Group(Message, frozen=True):
    """The updates in one part's sum."""

    bits: Annotated[int, Meta(ge=3, le=64)]
    size: Number
    claims: list[Number]
    """By their places in the request."""


class Request(Message, frozen=True):
    """Signed by the EPC. Without groups, it only asks how the keyholder stands."""

    signed_as: ClassVar[bytes] = b"MaskRequest"

    asked_at: float
    """On the EPC's own clock. It only tells one request from another."""
    admitted_id: Id
    """Of the admissions that the EPC knows of."""
    terms: MaskTerms | None = None
    claims: list[Claim] = []  # noqa: RUF012
    groups: dict[Text, Group] = {}  # noqa: RUF012


class Reply(Message, frozen=True):
    """Signed by the keyholder."""

    signed_as: ClassVar[bytes] = b"MaskReply"

    request: Id
    session: Signed
    admitted: list[Id] | None = None
    """If the EPC knows of others."""
    masks: Coded = {}  # noqa: RUF012
    """The sum of each group's."""
    refusal: Text = ""
    forged: list[Name] = []  # noqa: RUF012
    """The cars whose tags are wrong."""
