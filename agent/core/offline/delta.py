"""What this car has learnt without the EPC: its own encoder minus its last signed version."""

import numpy as np

from fleetlink.protocol.effects import Effects
from fleetlink.protocol.messages import Evidence, Version
from fleetlink.protocol.release import with_changes
from fleetlink.protocol.replica import Replica
from fleetlink.protocol.weighing import staleness_weight
from fleetlink.weights.layout import Parts, pack_parts, unpack_parts
from fleetlink.weights.sums import clipped
from fleetlink.wire import Message, Stored, pack, unpack

_KEY = "drift"  # the name under which existing folders store it


class _StoredDelta(Message, frozen=True):
    base: Version
    rounds: int
    parts: bytes
    evidence: Evidence = {}  # noqa: RUF012


class OfflineDelta:
    def __init__(self, stored: Stored, replica: Replica, out: Effects) -> None:
        self._replica = replica
        self._out = out
        kept = unpack(stored[_KEY], _StoredDelta) if _KEY in stored else None
        self._base = kept.base if kept else None
        self.rounds = kept.rounds if kept else 0
        """Of training behind it, here or on other cars."""
        self.parts = unpack_parts(kept.parts) if kept else {}
        self.evidence = kept.evidence if kept else {}

    @property
    def is_overtaken(self) -> bool:
        """Whether a newer signed version has come since."""
        return self._base is not None and self._base.number != self._replica.version.number

    def encoder(self) -> Parts:
        return with_changes(self._replica.encoder, self.parts, self._replica.layout)

    def move(
        self, base: Version, before: Parts, after: Parts, rounds: int, evidence: Evidence | None = None
    ) -> None:
        """Adds the step from `before` to `after`, since other training or averaging may have come between."""
        if self._base is not None and self._base.number != base.number:
            return
        layout = self._replica.layout
        self.parts = self.parts | {
            name: values
            if layout.parts[name].kind == "statistics"
            else self.parts.get(name, 0) + (values - before.get(name, 0))
            for name, values in after.items()
        }
        self._base, self.rounds = base, max(self.rounds, rounds)
        self.evidence = self.evidence if evidence is None else evidence
        self._out.store(_KEY, pack(_StoredDelta(base, self.rounds, pack_parts(self.parts), self.evidence)))

    def as_trained(self) -> Parts:
        """The newest version, as if a round of training had added the clipped delta. Empty if it is stale."""
        replica, base = self._replica, self._base
        assert base is not None
        version = replica.version
        if replica.is_stale(base.number):
            return {}
        # The car's update to `base` itself was made before, so the next version is the first that is on time.
        weight = np.float32(staleness_weight(version.number - base.number - 1))
        changes = {
            name: values if replica.layout.parts[name].kind == "statistics" else weight * values
            for name, values in clipped(self.parts, version.clip).items()
        }
        moved = with_changes(replica.encoder, changes, replica.layout)
        return {name: moved[name] for name in changes}

    def clear(self) -> None:
        self._base, self.rounds, self.parts = None, 0, {}
        self._out.store(_KEY, None)
