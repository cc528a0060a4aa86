"""Everything that crosses a link. No field here can hold a sample or a decoder."""

from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from fleetlink.protocol.masking import TERMS_CHANGED, MaskTerms, Ticket
from fleetlink.protocol.serving import Pick, Score, Served, Vouched
from fleetlink.protocol.turns import Turn
from fleetlink.security.group_key import Epoch, GroupKey
from fleetlink.security.identity import SealedKey, Signed
from fleetlink.weights.codec import Coded
from fleetlink.wire import Bytes32, Id, Magnitude, Message, Name, Number, Text

MAX_MEMBERS = 16  # their names fit in one HELLO
MAX_MISSING = 240  # their indices fit in one frame
MAX_PENDING = 64  # contributions that a car keeps for the EPC
MAX_KEYS = 64  # tasks, parts or counters in one message
MAX_TASK_BYTES = 128  # of names in a receipt, which must fit one frame
MAX_DOUBTS = 256  # cars that a version doubts; about 25 bytes each
LINKS = ("cellular_up", "cellular_down", "v2v")
NEWEST = 2**53
LINEAGE_ENDED = "a rollback, new trial or restore came first"
BLAMELESS = (LINEAGE_ENDED, TERMS_CHANGED)
"""Why an update is dropped through no fault of its car."""

Role = Literal["IN", "SE", "CH", "CM"]
Latitude = Annotated[float, Meta(ge=-90, le=90)]
Longitude = Annotated[float, Meta(ge=-180, le=180)]
Speed = Annotated[float, Meta(ge=0, le=1e4)]
Heading = Annotated[float, Meta(ge=0, le=360)]
Position = tuple[Latitude, Longitude, Speed | None, Heading | None]
Norms = Annotated[dict[Text, Magnitude], Meta(max_length=MAX_KEYS)]
Evidence = Annotated[dict[Text, Number], Meta(max_length=MAX_KEYS)]


class Doubt(Message, frozen=True):
    """The EPC's doubt about one car."""

    trust: Annotated[float, Meta(ge=1e-3, le=1)]
    reason: Text
    """`length`, `direction` or `labels`; `disputed` if no majority says who is wrong; else `watched`."""


class LabelCheck(Message, frozen=True):
    """How the fleet's version answers some of a car's training samples. Chance is 0, and 1 is best."""

    agreement: Annotated[float, Meta(ge=-1, le=1)]
    confidence: Annotated[float, Meta(ge=-1, le=1)]
    """The agreement that its own probabilities promise."""
    samples: Number


Tasks = Annotated[tuple[Text, ...], Meta(max_length=MAX_KEYS)] | None
"""The tasks that an update was trained on. None from a private car, or one with too many to list."""

# Signed documents


class Version(Message, frozen=True):
    """Signed by the EPC."""

    signed_as: ClassVar[bytes] = b"Version"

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
    lineage: Number = 0
    """The version that began its lineage: the first, or that of a rollback, new trial or restore."""
    rollback: Number = 0
    """The version that the latest rollback made. No earlier one may be served, unless it is released."""
    seed: int | None = None
    """Its trial's seed, which gives the class anchors. None in the versions of release 0.1."""
    vouched: Vouched = {}  # noqa: RUF012
    evidence_caps: Evidence = {}  # noqa: RUF012
    """By part, the evidence that gives an update its full weight. Without one, all weigh the same."""
    doubts: Annotated[dict[Name, Doubt], Meta(max_length=MAX_DOUBTS)] = {}  # noqa: RUF012
    learnt: tuple[str, ...] | None = None
    """The tasks that some car has trained in this trial. None if that was not recorded."""
    record: Bytes32 | None = None
    """A hash of the receipts counted in it, and of all versions before. None in a fleet's first."""
    masking: MaskTerms | None = None
    """With `aggregation.masked`, once the keyholder has been heard."""
    lag: Annotated[float, Meta(ge=0)] = 0.0
    """Above 0 it is an average, and learning goes on from this many of its deltas ahead of it."""
    settled: tuple[str, ...] = ()
    """The parts that nobody trained. Their delta only caught up with the learning, so none is ahead."""

    def has_learnt(self, task: str) -> bool:
        return self.step > 0 and (self.learnt is None or task in self.learnt)

    @property
    def pick(self) -> Pick:
        return Pick(self.number, self.sha256[:8])


class Receipt(Message, frozen=True):
    """Signed once by a car: only `head` may deliver its update to version `base`."""

    signed_as: ClassVar[bytes] = b"Receipt"

    vehicle: Name
    base: Number
    update: Id
    head: Name
    norms: Norms
    """By the parts that it trained. They are 0 if it is masked."""
    evidence: Evidence = {}  # noqa: RUF012
    """The samples behind each of them."""
    tasks: Tasks = None
    ticket: Ticket | None = None


class Contribution(Message, frozen=True):
    """One update, or a cluster's mean. A part weighs as much as the receipts that name it."""

    signed_as: ClassVar[bytes] = b"Contribution"

    base: Signed
    parts: Coded
    receipts: Annotated[tuple[Signed, ...], Meta(max_length=4 * MAX_MEMBERS)] = ()


class Report(Message, frozen=True):
    """Signed by a car: how it stands, and what it needs."""

    signed_as: ClassVar[bytes] = b"Report"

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
    """It has made its one update to this version, and no longer holds it."""
    updates_trained: Number
    scores: Annotated[dict[Text, Score], Meta(max_length=MAX_KEYS)]
    """Of the version `scored_round`, whether the car serves it or not."""
    scored_round: Number
    link_bytes: Annotated[dict[Text, Number], Meta(max_length=MAX_KEYS)]
    waiting_for: Annotated[tuple[Text, ...], Meta(max_length=16)]
    pending: Annotated[tuple[Id, ...], Meta(max_length=MAX_PENDING)] = ()
    fetch: bool = False
    position: Position | None = None
    proof: tuple[Signed, Signed] | None = None
    """Its version and policy, when the EPC seems to have forgotten them."""
    key_epoch: Epoch = 0
    wire_format: Number = 1
    served: Annotated[dict[Text, Served], Meta(max_length=MAX_KEYS)] = {}  # noqa: RUF012
    label_checks: Annotated[dict[Text, LabelCheck | None], Meta(max_length=MAX_KEYS)] = {}  # noqa: RUF012
    """Of the version `scored_round`, for each task with classes that the car trains."""
    wants: Number | None = None
    """A version of which it needs a whole copy, or `NEWEST`."""
    wants_answer: bool = False
    """Even if this report comes by way of its head."""
    privacy: Signed | None = None
    """What it has `Spent`."""


class Verdict(Message, frozen=True):
    contribution: Id
    outcome: Literal["counted", "refused", "split", "unknown"]
    """`split` refuses one of its receipts, and asks for each update by itself."""
    reason: Text = ""


class Answer(Message, frozen=True):
    """Signed by the EPC. To the whole fleet, it asks every car for a report."""

    signed_as: ClassVar[bytes] = b"Answer"

    vehicle: Name | None
    round: Number
    sha256: Bytes32
    policy: Number
    policy_id: Id
    verdicts: tuple[Verdict, ...] = ()
    problem: Text = ""
    group_key: SealedKey | None = None
    session: Number | None = None
    """That of the report which it answers. An answer from before the car's start is told apart by it."""
    boot: Number | None = None
    """The car's highest so far, if its present one is not above that."""
    privacy: Signed | None = None
    """What the car has `Spent`, if it seems to have forgotten some."""
    vouched: Vouched | None = None
    """If that has changed since the version `round`, and no other is about to follow."""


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


class OfflineParcel(Message, frozen=True, tag=7):
    """What was learnt without the EPC: a member's, for its head, or their mean, for the members."""

    base: Bytes32
    """The hash of the signed version that it adds to."""
    rounds: Number
    parts: Coded
    answers: Annotated[tuple[Id, ...], Meta(max_length=MAX_MEMBERS)] = ()
    """In a mean: the members' parcels that are in it."""


class MemberParcel(Message, frozen=True, tag=8):
    """For a head to hand to a member that has no modem."""

    vehicle: Name
    parcel: bytes


FromEpc = Release | PolicyParcel | AnswerParcel | MemberParcel
ToEpc = ContributionParcel | ReportParcel
FromNeighbour = Release | PolicyParcel | UpdateParcel | ReportParcel | AnswerParcel | OfflineParcel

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
    """The same for a head with all its members, while one of them could leave without loss."""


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


class Renumber(Message, frozen=True, tag=10):
    """The newest frame that the sender has had from the car that it writes to."""

    boot: Number
    count: Number


V2VMessage = Hello | Chunk | Missing | Want | Confirm | Reject | Commit | Settle | GroupKey | Renumber
