"""Everything that crosses a link. No field here can hold a sample or a decoder."""

from typing import Annotated, Literal

from msgspec import Meta

from fleetlink.codec import Coded
from fleetlink.group_key import Epoch, GroupKey
from fleetlink.identity import SealedKey, Signed
from fleetlink.training import Score
from fleetlink.turns import Turn
from fleetlink.wire import Bytes32, Id, Magnitude, Message, Name, Number, Text

MAX_MEMBERS = 16  # their names fit in one HELLO
MAX_MISSING = 240  # their indices fit in one frame
MAX_PENDING = 64  # contributions that a car keeps for the EPC
MAX_KEYS = 64  # tasks, parts or counters in one message

Role = Literal["IN", "SE", "CH", "CM"]
Latitude = Annotated[float, Meta(ge=-90, le=90)]
Longitude = Annotated[float, Meta(ge=-180, le=180)]
Speed = Annotated[float, Meta(ge=0, le=1e4)]
Heading = Annotated[float, Meta(ge=0, le=360)]
Position = tuple[Latitude, Longitude, Speed | None, Heading | None]
Norms = Annotated[dict[Text, Magnitude], Meta(max_length=MAX_KEYS)]

# Signed documents


class Version(Message, frozen=True):
    """Signed by the EPC."""

    number: Number
    sha256: Bytes32
    parent_sha256: Bytes32
    step: Number
    """Rounds of learning behind it. A reissue raises the number and not the step."""
    trial: Number
    policy: Number
    """The serial of the oldest policy under which it may be trained."""
    clip: Norms
    """The longest update to it that counts in full, by part."""
    turn: Turn | None = None
    """The cars that are to train it. None is all."""


class Receipt(Message, frozen=True):
    """Signed once by a car: only `head` may deliver its update to version `base`."""

    vehicle: Name
    base: Number
    update: Id
    head: Name
    norms: Norms
    """By the parts that it trained."""


class Contribution(Message, frozen=True):
    """One update, or a cluster's mean. A part weighs as much as the receipts that name it."""

    base: Signed
    parts: Coded
    receipts: Annotated[tuple[Signed, ...], Meta(max_length=4 * MAX_MEMBERS)] = ()


class Report(Message, frozen=True):
    """Signed by a car: how it stands, and what it needs."""

    vehicle: Name
    boot: Number
    session: Number
    """Random at each start. It tells apart two units that share an identity."""
    count: Number
    role: Role
    head: Name | None
    round: Number
    sha256: Bytes32
    policy: Number
    learning: bool
    spent: bool
    """Its one update to this version has left its hands."""
    updates_trained: Number
    scores: Annotated[dict[Text, Score], Meta(max_length=MAX_KEYS)]
    scored_round: Number
    link_bytes: Annotated[dict[Text, Number], Meta(max_length=MAX_KEYS)]
    waiting_for: Annotated[tuple[Text, ...], Meta(max_length=16)]
    pending: Annotated[tuple[Id, ...], Meta(max_length=MAX_PENDING)] = ()
    fetch: bool = False
    position: Position | None = None
    proof: tuple[Signed, Signed] | None = None
    """Its version and policy, when the EPC seems to have forgotten them."""
    key_epoch: Epoch = 0


class Verdict(Message, frozen=True):
    contribution: Id
    outcome: Literal["counted", "refused", "apart", "unknown"]
    """`apart` refuses one of its receipts, and asks for each update by itself."""
    reason: Text = ""


class Answer(Message, frozen=True):
    """Signed by the EPC. To the whole fleet, it asks every car for a report."""

    vehicle: Name | None
    round: Number
    sha256: Bytes32
    policy: Number
    policy_id: Id
    verdicts: tuple[Verdict, ...] = ()
    problem: Text = ""
    group_key: SealedKey | None = None


# Parcels, which travel in chunks


class Release(Message, frozen=True, tag=1):
    """A version's values: whole, or as the change from its parent."""

    version: Signed
    whole: bool
    parts: Coded


class PolicyParcel(Message, frozen=True, tag=2):
    policy: Signed


class UpdateParcel(Message, frozen=True, tag=3):
    """From a member to its head."""

    vehicle: Name
    update: Contribution


class ContributionParcel(Message, frozen=True, tag=4):
    contribution: Signed


class ReportParcel(Message, frozen=True, tag=5):
    report: Signed


class AnswerParcel(Message, frozen=True, tag=6):
    answer: Signed


class DriftParcel(Message, frozen=True, tag=7):
    """What was learnt without the EPC: a member's, for its head, or their mean, for the members."""

    base: Bytes32
    """The hash of the signed version that it adds to."""
    rounds: Number
    parts: Coded
    answers: Annotated[tuple[Id, ...], Meta(max_length=MAX_MEMBERS)] = ()
    """In a mean: the members' parcels that are in it."""


FromEpc = Release | PolicyParcel | AnswerParcel
ToEpc = ContributionParcel | ReportParcel
FromNeighbour = Release | PolicyParcel | UpdateParcel | ReportParcel | DriftParcel

# V2V messages, one to a frame


class Hello(Message, frozen=True, tag=1):
    """It carries the whole state of a join, so a lost one needs no retry."""

    count: Number
    role: Role
    position: Position
    score: Speed | None
    """The mean speed relative to its neighbours."""
    online: bool
    candidate: bool
    """It stands for election."""
    round: Number
    policy: Number
    owes_update: bool
    head: Name | None = None
    """The head that it has, or asks to join."""
    token: Number = 0
    """Random for each join, so that a replayed HELLO accepts nobody."""
    members: Annotated[dict[Name, Number], Meta(max_length=MAX_MEMBERS)] = {}  # noqa: RUF012
    """A head's members, with their tokens."""
    cut_off: bool = False
    """It learns in clusters without the EPC, and cannot reach it. For a head, nor can any member."""
    tasks: Number = 0
    """With `clustering.by_tasks`, a bit for each task that it has data for."""
    cluster_tasks: Number = 0
    """The same for a head with all its members, while one of them could give up its seat."""


class Chunk(Message, frozen=True, tag=2):
    parcel: Id
    index: Number
    count: Number
    data: bytes
    round: Number | None = None
    """Set for a release, so that cars which hold it need not collect it."""
    for_members: bool = False
    """A broadcast that only the sender's members collect."""


class Missing(Message, frozen=True, tag=3):
    parcel: Id
    indices: Annotated[tuple[Number, ...], Meta(max_length=MAX_MISSING)]


class Want(Message, frozen=True, tag=4):
    """Asks a neighbour for whatever is newer than this."""

    round: Number
    sha256: Bytes32
    policy: Number


class Confirm(Message, frozen=True, tag=5):
    """The head has checked and stored the whole update."""

    update: Id


class Reject(Message, frozen=True, tag=6):
    update: Id
    reason: Text


class Commit(Message, frozen=True, tag=7):
    receipt: Signed


class Settle(Message, frozen=True, tag=8):
    """The head has stored the receipt, so the member may forget the update."""

    update: Id


V2VMessage = Hello | Chunk | Missing | Want | Confirm | Reject | Commit | Settle | GroupKey
