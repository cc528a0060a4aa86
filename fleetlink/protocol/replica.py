"""A node's copy of what the EPC has signed: the newest version and the policy."""

from collections.abc import Sequence

import numpy as np

from fleetlink.protocol.effects import Effects
from fleetlink.protocol.encoder_store import EncoderStore, checkpoint
from fleetlink.protocol.messages import PolicyParcel, Release, Version
from fleetlink.protocol.policy import Policy, PolicyStore
from fleetlink.protocol.release import whole_release
from fleetlink.security.identity import Signed
from fleetlink.weights.codec import decode_parts
from fleetlink.weights.layout import Layout, Parts
from fleetlink.wire import Stored, pack, unpack


def first_state(layout: Layout, version: Signed, encoder: Parts, policy: Signed) -> dict[str, bytes]:
    """What a new EPC or a new unit starts from."""
    return {"layout": pack(layout), "policy": pack(policy), **checkpoint(version, encoder)}


class Replica:
    """Read-only, for all of a core's parts. Only the one that holds the two stores can change it."""

    def __init__(self, policies: PolicyStore, encoders: EncoderStore) -> None:
        self._policies = policies
        self._encoders = encoders
        self.layout: Layout = encoders.layout

    @classmethod
    def read(cls, stored: Stored) -> "Replica":
        return cls(PolicyStore(stored, Effects()), EncoderStore(stored, Effects()))

    @property
    def policy(self) -> Policy:
        return self._policies.policy

    @property
    def signed_policy(self) -> Signed:
        return self._policies.signed

    @property
    def version(self) -> Version:
        return self._encoders.version

    @property
    def signed_version(self) -> Signed:
        return self._encoders.signed_version

    @property
    def encoder(self) -> Parts:
        return self._encoders.encoder

    @property
    def damaged(self) -> bool:
        return self._encoders.damaged

    @property
    def recent(self) -> Sequence[tuple[Version, Parts]]:
        return self._encoders.recent

    @property
    def newest_delta(self) -> bytes | None:
        return self._encoders.deltas[-1][1] if self._encoders.deltas else None

    @property
    def lead(self) -> Parts:
        """From an averaged version's weights to those that are trained. A whole copy does not tell it."""
        if not (self.version.lag and self.newest_delta):
            return {}
        changes = decode_parts(unpack(self.newest_delta, Release).parts, self.layout)
        return {
            name: np.float32(self.version.lag) * change
            for name, change in changes.items()
            if self.layout.parts[name].kind == "weights" and name not in self.version.settled
        }

    @property
    def is_learning(self) -> bool:
        """False while the fleet is paused or finished."""
        return self.policy.learns_at(self.version.step)

    @property
    def max_parcel_bytes(self) -> int:
        """A whole encoder, and room for a policy or a cluster's receipts."""
        return self.layout.whole_bytes + (1 << 20)

    def is_stale(self, base: int) -> bool:
        """Whether an update to this version can no longer count."""
        return base < self.version.lineage or self.policy.too_old(base, self.version.number)

    def policy_parcel(self) -> bytes:
        return pack(PolicyParcel(self.signed_policy))

    def whole_parcel(self) -> bytes:
        return pack(whole_release(self.signed_version, self.encoder, self.layout))

    def catch_up(self, number: int, sha256: bytes) -> list[tuple[int, bytes]]:
        """Numbered releases that bring a car here: the deltas since its version, or else one whole copy."""
        if number >= self.version.number or self.damaged:
            return []
        deltas = self._encoders.deltas
        for start in reversed(range(len(deltas))):
            first = deltas[start][0]
            if first.parent_sha256 == sha256 and first.number > number:
                return [(version.number, parcel) for version, parcel in deltas[start:]]
        return [(self.version.number, self.whole_parcel())]
