"""The newest signed encoder: in memory, and stored as a checkpoint and the deltas since."""

from collections import deque
from contextlib import suppress

from fleetlink.errors import Refused
from fleetlink.protocol.effects import Effects
from fleetlink.protocol.messages import Release, Version
from fleetlink.protocol.release import apply_delta, is_intact
from fleetlink.security.identity import Signed
from fleetlink.weights.layout import Layout, Parts, pack_parts, unpack_parts
from fleetlink.wire import Stored, pack, stored_under, unpack

MAX_DELTAS = 64
DELTAS_PER_CHECKPOINT = 48  # a whole encoder is written this seldom, to spare SD cards
RECENT_VERSIONS = 4  # kept in memory, since the fleet vouches for a version a round or two after it came


def checkpoint(version: Signed, encoder: Parts) -> dict[str, bytes]:
    return {"checkpoint/version": pack(version), "checkpoint/encoder": pack_parts(encoder)}


class EncoderStore:
    def __init__(self, stored: Stored, out: Effects, epc_key: bytes | None = None) -> None:
        self._out = out
        self.layout = unpack(stored["layout"], Layout)
        self.signed_version = unpack(stored["checkpoint/version"], Signed)
        self.version = self.signed_version.peek(Version)
        self.encoder: Parts = {}
        self.recent: deque[tuple[Version, Parts]] = deque(maxlen=RECENT_VERSIONS)
        """The newest last."""
        self.deltas: list[tuple[Version, bytes]] = []
        """The latest releases, packed, which also bring other cars up to date."""
        self.damaged = False
        """The encoder is not the signed one. Only a whole release mends that."""
        self._checkpoint = self.version.number
        self._unusable: list[str] = []
        if not self._load(stored, epc_key):
            self.on_damage()
            self._unusable = [key for key in stored if key.startswith("delta/")]

    def advance(self, release: Release, encoder: Parts) -> None:
        self.signed_version, self.version = release.version, release.version.peek(Version)
        self.encoder, self.damaged = encoder, False
        self.recent.append((self.version, encoder))
        while self._unusable:
            self._out.store(self._unusable.pop(), None)
        if not release.whole:
            self.deltas.append((self.version, pack(release)))
            self._out.store(_delta_key(self.version), self.deltas[-1][1])
        unsaved = sum(version.number > self._checkpoint for version, _ in self.deltas)
        while self.deltas and (release.whole or self._deltas_are_too_many()):
            self._out.store(_delta_key(self.deltas.pop(0)[0]), None)
        if release.whole or unsaved > min(len(self.deltas), DELTAS_PER_CHECKPOINT):
            self._checkpoint = self.version.number
            for key, value in checkpoint(self.signed_version, encoder).items():
                self._out.store(key, value)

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
                self.deltas.append((version, parcel))
                if version.number > self._checkpoint:
                    self.signed_version, self.version = signed, version
                    if intact:
                        self.encoder = apply_delta(self.encoder, release.parts, self.layout)
                        self.recent.append((version, self.encoder))
            except Refused:
                intact = False
        return intact and is_intact(self.version, self.encoder, self.layout)

    def on_damage(self) -> None:
        self.damaged, self._unusable = True, [_delta_key(version) for version, _ in self.deltas]
        self.deltas.clear()
        self.recent.clear()

    def _deltas_are_too_many(self) -> bool:
        size_bytes = sum(len(parcel) for _, parcel in self.deltas)
        return len(self.deltas) > (1 if size_bytes > self.layout.whole_bytes else MAX_DELTAS)


def _delta_key(version: Version) -> str:
    return f"delta/{version.number:016}"
