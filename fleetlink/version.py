"""The newest signed encoder and policy, as the EPC and every car hold them."""

from collections import deque
from contextlib import suppress

from fleetlink.codec import Coded, decode_parts, exact
from fleetlink.effects import Effects
from fleetlink.errors import Refused
from fleetlink.identity import Signed
from fleetlink.layout import Layout, Parts
from fleetlink.messages import PolicyParcel, Release, Version
from fleetlink.policy import Policy
from fleetlink.wire import Stored, pack, pack_parts, stored_under, unpack, unpack_parts

MAX_DELTAS = 64
DELTAS_PER_CHECKPOINT = 48  # a whole encoder is written this seldom, to spare SD cards
RECENT_VERSIONS = 4  # kept in memory, since the fleet vouches for a version a round or two after it came


def apply_delta(encoder: Parts, changes: Coded, layout: Layout) -> Parts:
    return with_changes(encoder, decode_parts(changes, layout), layout)


def with_changes(encoder: Parts, changes: Parts, layout: Layout) -> Parts:
    """Weights travel as differences, running statistics as plain values."""
    changed = {
        name: values if layout.parts[name].kind == "statistics" else encoder[name] + values
        for name, values in changes.items()
    }
    return encoder | changed


class HashMismatch(Refused):
    def __init__(self) -> None:
        super().__init__("a version does not match its signed hash")


def open_release(release: Release, encoder: Parts, layout: Layout) -> Parts:
    """The encoder that a verified release makes of this one."""
    if release.whole:
        result = encoder | decode_parts(release.parts, layout)
    else:
        result = apply_delta(encoder, release.parts, layout)
    if not is_intact(release.version.peek(Version), result, layout):
        raise HashMismatch
    return result


def is_intact(version: Version, encoder: Parts, layout: Layout) -> bool:
    sizes = {name: values.size for name, values in encoder.items()}
    whole = sizes == {name: part.size for name, part in layout.parts.items()}
    return whole and layout.sha256(encoder) == version.sha256


def first_state(layout: Layout, version: Signed, encoder: Parts, policy: Signed) -> dict[str, bytes]:
    """What a new EPC or a new unit starts from."""
    return {
        "layout": pack(layout),
        "policy": pack(policy),
        "checkpoint/version": pack(version),
        "checkpoint/encoder": pack_parts(encoder),
    }


class Line:
    """Also keeps the latest deltas, for cars that are behind."""

    def __init__(self, stored: Stored, out: Effects, epc_key: bytes | None = None) -> None:
        self._out = out
        self.layout = unpack(stored["layout"], Layout)
        self.signed_policy = unpack(stored["policy"], Signed)
        self.policy = self.signed_policy.peek(Policy)
        self.signed_version = unpack(stored["checkpoint/version"], Signed)
        self.version = self.signed_version.peek(Version)
        self.encoder: Parts = {}
        self.whole_bytes = 4 * sum(part.size for part in self.layout.travelling.values())
        self.recent: deque[tuple[Version, Parts]] = deque(maxlen=RECENT_VERSIONS)
        """The newest last."""
        self._checkpoint = self.version.number
        self._deltas: list[tuple[Version, bytes]] = []
        self._unusable: list[str] = []
        self.damaged = False
        """The encoder is not the signed one. Only a whole release mends that."""
        if not self._load(stored, epc_key):
            self.on_damage()
            self._unusable = [key for key in stored if key.startswith("delta/")]

    def _load(self, stored: Stored, epc_key: bytes | None) -> bool:
        with suppress(Refused):
            parts = unpack_parts(stored["checkpoint/encoder"])
            self.encoder = {name: values for name, values in parts.items() if name in self.layout.parts}
        intact = is_intact(self.version, self.encoder, self.layout)
        self.recent.append((self.version, self.encoder))
        for _, parcel in stored_under(stored, "delta/"):
            try:
                release = unpack(parcel, Release)
                signed = release.version
                version = signed.verify(Version, epc_key) if epc_key else signed.peek(Version)
                self._deltas.append((version, parcel))
                if version.number > self._checkpoint:
                    self.signed_version, self.version = signed, version
                    if intact:
                        self.encoder = apply_delta(self.encoder, release.parts, self.layout)
                        self.recent.append((version, self.encoder))
            except Refused:
                intact = False
        return intact and is_intact(self.version, self.encoder, self.layout)

    def on_damage(self) -> None:
        self.damaged, self._unusable = True, [_delta_key(version) for version, _ in self._deltas]
        self._deltas.clear()
        self.recent.clear()

    def is_stale(self, base: int) -> bool:
        """Whether an update to this version can no longer count."""
        return base < self.version.lineage or self.policy.too_old(base, self.version.number)

    @property
    def max_parcel_bytes(self) -> int:
        """A whole encoder, and room for a policy or a cluster's receipts."""
        return self.whole_bytes + (1 << 20)

    @property
    def newest_delta(self) -> bytes | None:
        return self._deltas[-1][1] if self._deltas else None

    def set_policy(self, signed: Signed) -> None:
        self.signed_policy, self.policy = signed, signed.peek(Policy)
        self._out.store("policy", pack(signed))

    def policy_parcel(self) -> bytes:
        return pack(PolicyParcel(self.signed_policy))

    def advance(self, release: Release, encoder: Parts) -> None:
        self.signed_version, self.version, self.encoder = (
            release.version,
            release.version.peek(Version),
            encoder,
        )
        self.recent.append((self.version, encoder))
        self.damaged = False
        while self._unusable:
            self._out.store(self._unusable.pop(), None)
        if not release.whole:
            self._deltas.append((self.version, pack(release)))
            self._out.store(_delta_key(self.version), self._deltas[-1][1])
        unsaved = sum(version.number > self._checkpoint for version, _ in self._deltas)
        while self._deltas and (release.whole or self._deltas_are_too_many()):
            self._out.store(_delta_key(self._deltas.pop(0)[0]), None)
        if release.whole or unsaved > min(len(self._deltas), DELTAS_PER_CHECKPOINT):
            self._checkpoint = self.version.number
            self._out.store("checkpoint/version", pack(self.signed_version))
            self._out.store("checkpoint/encoder", pack_parts(encoder))

    def catch_up(self, number: int, sha256: bytes) -> list[tuple[int, bytes]]:
        """Numbered releases that bring a car here: the deltas since its version, or else one whole copy."""
        if number >= self.version.number or self.damaged:
            return []
        for start in reversed(range(len(self._deltas))):
            first = self._deltas[start][0]
            if first.parent_sha256 == sha256 and first.number > number:
                return [(version.number, parcel) for version, parcel in self._deltas[start:]]
        return [(self.version.number, pack(whole_release(self.signed_version, self.encoder, self.layout)))]

    def _deltas_are_too_many(self) -> bool:
        size_bytes = sum(len(parcel) for _, parcel in self._deltas)
        return len(self._deltas) > (1 if size_bytes > self.whole_bytes else MAX_DELTAS)


def whole_release(version: Signed, encoder: Parts, layout: Layout) -> Release:
    return Release(version, True, {name: exact(encoder[name]) for name in layout.travelling})


def _delta_key(version: Version) -> str:
    return f"delta/{version.number:016}"
