"""Walks a record from its oldest round, with public keys alone, and stops at the first fault."""

from collections.abc import Callable
from typing import Literal

from epc_server.record.chain import NEW_TRIAL, RESTORED, Entry, Link, digest
from epc_server.record.leaves import KeyOf, Stub, root
from epc_server.record.sources import Entries, Source
from epc_server.record.statement import Repeats, Trial
from fleetlink.errors import Refused
from fleetlink.protocol.messages import Receipt, Version
from fleetlink.security.identity import Signed
from fleetlink.wire import unpack

Kind = Literal["altered", "missing", "reordered", "key", "not held"]
Kept = Callable[[int], Signed | None]
"""The fleet's own copy of a version, if it still has one. Refuses a damaged one."""


class Fault(Exception):
    def __init__(self, kind: Kind, round: int | None, text: str) -> None:
        super().__init__(text)
        self.kind, self.round = kind, round


def altered(number: int, why: object) -> Fault:
    return Fault("altered", number, f"round {number} is altered: {why}")


def _missing(first: int | None, last: int, how_known: str) -> Fault:
    """`first` is None if nothing is left to tell where the record began."""
    if first is None:
        return Fault("missing", last, f"round {last} is missing, with any before it: {how_known}")
    rounds = f"round {first} is" if first == last else f"rounds {first} to {last} are"
    return Fault("missing", first, f"{rounds} missing: {how_known}")


def _reordered(number: int, how: str) -> Fault:
    return Fault("reordered", number, f"round {number} is reordered: {how}")


def _absent(first: int | None, link: Link, later: Entries) -> Fault:
    """The rounds from `first` to the one before this link may yet come later."""
    strays = [number for number, _ in later if (first or 0) <= number <= link.previous_number]
    if strays:
        return _reordered(min(strays), f"it follows round {link.number}")
    return _missing(first, link.previous_number, f"round {link.number} commits to it")


class Audit:
    """Takes a fleet's sources in order. After a fault, its findings are those of the rounds before."""

    def __init__(self, key: bytes | None = None, held: bytes | None = None) -> None:
        self.key = key
        self.trials: list[Trial] = []
        self.notes: list[str] = []
        self.last: Link | None = None
        self.record: bytes | None = None
        """The hash of the last link."""
        self.held_round: int | None = None
        """The round whose record is `held`."""
        self.kept: Kept = lambda _: None
        self._held = held
        self._last_version: bytes | None = None
        self._repeats = Repeats()

    def archive(self, source: Source) -> None:
        count = self._walk(source, ends_with_its_trial=True)
        if self.last is None or not count:
            raise Fault("missing", None, "the archive holds no round")
        after = self.last.number + 1
        if count == 1 or self.last.reason != NEW_TRIAL:
            raise _missing(after, after, "the archive ends before its trial did")

    def store(self, source: Source, newest: Signed) -> None:
        self._walk(source, ends_with_its_trial=False)
        version = newest.peek(Version)
        number, last = version.number, self.last.number if self.last else None
        if self.key is not None or version.record is not None:
            try:
                newest.verify(Version, self._fleet_key())
            except Refused:
                raise altered(number, "the newest version is not signed by the fleet's key") from None
        if last is not None and (number < last or (number == last and version.record != self.record)):
            raise altered(last, f"the fleet's newest version, round {number}, does not commit to it")
        if version.record is None and number:
            self._note_unrecorded(number)
        elif number > (last or 0):
            raise _missing(last and last + 1, number, "the record ends before the fleet's newest version")

    def _fleet_key(self) -> bytes:
        if self.key is None or len(self.key) != 32:
            raise Fault("key", None, "the fleet's public key is missing from the record. Give it with --key")
        return self.key

    def _walk(self, source: Source, ends_with_its_trial: bool) -> int:
        """Returns the number of entries."""
        self.key = self.key or source.keys.fleet
        if source.keys.fleet not in (None, self.key):
            raise Fault(
                "key", None, f"the record names another fleet key, {(source.keys.fleet or b'').hex()}"
            )
        count = 0
        for count, (number, packed) in enumerate(source.entries, 1):
            try:
                entry = unpack(packed, Entry)
                link, record = entry.open(self._fleet_key())
                if link.number != number:
                    raise _reordered(number, f"round {link.number} is in its place")
                if count == 1:
                    self._check_start(link, record, source.entries)
                else:
                    self._check_place(link, source.entries)
                counted = self._receipts(entry, link, source.keys.of)
                self._check_version(link, record)
            except Refused as refusal:
                raise altered(number, refusal) from None
            self._accept(link, record)
            if not (ends_with_its_trial and count > 1 and link.reason == NEW_TRIAL):
                self._book(link, counted)
        return count

    def _check_start(self, link: Link, record: bytes, later: Entries) -> None:
        """A source begins with the entry that closed the archive before it, if there is one."""
        if self.last is None:
            if link.reason != NEW_TRIAL or link.previous_record is None:
                self._check_place(link, later)
        elif link.number > self.last.number:
            raise _absent(self.last.number, link, later)
        elif record != self.record:
            raise Refused("the archive before it ends with another round")

    def _check_place(self, link: Link, later: Entries) -> None:
        previous, after = link.previous_number, self.last.number if self.last else 0
        if link.number <= after:
            raise _reordered(link.number, f"it follows round {after}")
        if previous > after and link.previous_record is None:
            self._note_unrecorded(previous)
        elif previous > after:
            raise _absent(after + 1 if self.last else None, link, later)
        elif link.previous_record != self.record or self._last_version not in (None, link.previous_version):
            raise altered(after, f"it is not the one that round {link.number} commits to")

    def _receipts(self, entry: Entry, link: Link, key_of: KeyOf) -> list[Stub]:
        counted = list(entry.stubs)
        if any(stub.vehicle.name and stub.head.name for stub in counted):
            raise Refused("a receipt is erased, though neither of its cars is forgotten")
        for packed in entry.receipts():
            signed = unpack(packed, Signed)
            receipt = signed.peek(Receipt)
            key = key_of(receipt.vehicle)
            try:
                signed.verify(Receipt, key)
            except Refused:
                raise Refused(f"a receipt does not match the key of {receipt.vehicle}") from None
            if receipt.base >= link.number:
                raise Refused(f"it counts an update of {receipt.vehicle} to a later round")
            self._repeats.refuse(receipt)
            counted.append(Stub.of(packed, receipt))
        if root(sorted(stub.leaf(key_of) for stub in counted)) != link.receipts:
            raise Refused("its receipts, or their cars' keys, are not those that it commits to")
        return counted

    def _check_version(self, link: Link, record: bytes) -> None:
        try:
            signed = self.kept(link.number)
            version = None if signed is None else signed.verify(Version, self._fleet_key())
        except Refused:
            raise Refused("the fleet's copy of its version is not the one that was signed") from None
        if version is not None and (version.record, version.sha256) != (record, link.encoder_sha256):
            raise Refused("its signed version commits to another record")
        self._last_version = None if signed is None else digest(signed.body)

    def _accept(self, link: Link, record: bytes) -> None:
        self.last, self.record = link, record
        if record == self._held:
            self.held_round = link.number

    def _book(self, link: Link, counted: list[Stub]) -> None:
        if not self.trials or self.trials[-1].trial != link.trial:
            self.trials.append(Trial(link.trial, link.number, link.number))
        trial = self.trials[-1]
        trial.last_round = link.number
        trial.credit(counted)
        if link.reason and link.reason != NEW_TRIAL:
            trial.reissues[link.reason] += 1
        if link.reason == RESTORED:
            self.notes.append(
                f"The EPC was restored from a backup, and signed that round {link.number} follows round "
                f"{link.previous_number}. What it had signed since that backup is lost."
            )

    def _note_unrecorded(self, last: int) -> None:
        first = self.last.number + 1 if self.last else None
        rounds = f"Rounds up to {last}" if first is None else f"Rounds {first} to {last}"
        self.notes.append(
            f"{rounds} were signed by a release that kept no record. "
            f"The audit can check only what follows round {last}."
        )
