"""What this car has learnt without the EPC: its own encoder minus its last signed version."""

import numpy as np

from fleetlink.codec import norm
from fleetlink.contribution import bound
from fleetlink.effects import Effects
from fleetlink.layout import Parts
from fleetlink.messages import Version
from fleetlink.policy import freshness
from fleetlink.version import Line, with_changes
from fleetlink.wire import Message, Stored, pack, pack_parts, unpack, unpack_parts


class _Kept(Message, frozen=True):
    base: Version
    rounds: int
    parts: bytes


class Drift:
    def __init__(self, stored: Stored, line: Line, out: Effects) -> None:
        self._line = line
        self._out = out
        kept = unpack(stored["drift"], _Kept) if "drift" in stored else None
        self._base = kept.base if kept else None
        self.rounds = kept.rounds if kept else 0
        """Of training behind it, here or on other cars."""
        self.parts = unpack_parts(kept.parts) if kept else {}

    @property
    def is_overtaken(self) -> bool:
        """Whether a newer signed version has come since."""
        return self._base is not None and self._base.number != self._line.version.number

    def encoder(self) -> Parts:
        return with_changes(self._line.encoder, self.parts, self._line.layout)

    def move(self, base: Version, before: Parts, after: Parts, rounds: int) -> None:
        """Adds a step and takes no new position, since training and averaging go on side by side."""
        if self._base is not None and self._base.number != base.number:
            return
        layout = self._line.layout
        self.parts = self.parts | {
            name: values
            if layout.parts[name].kind == "statistics"
            else self.parts.get(name, 0) + (values - before.get(name, 0))
            for name, values in after.items()
        }
        self._base, self.rounds = base, max(self.rounds, rounds)
        self._out.store("drift", pack(_Kept(base, self.rounds, pack_parts(self.parts))))

    def as_trained(self) -> Parts:
        """The newest version, as if a round of training had added the clipped drift. Empty if it is stale."""
        line, base = self._line, self._base
        assert base is not None
        version = line.version
        if line.is_stale(base.number):
            return {}
        # The car's update to `base` itself was made before, so the next version is the first that is on time.
        weight = np.float32(freshness(version.number - base.number - 1))
        clipped = bound(self.parts, {name: norm(values) for name, values in self.parts.items()}, version.clip)
        changes = {
            name: values if line.layout.parts[name].kind == "statistics" else weight * values
            for name, values in clipped.items()
        }
        moved = with_changes(line.encoder, changes, line.layout)
        return {name: moved[name] for name in changes}

    def clear(self) -> None:
        self._base, self.rounds, self.parts = None, 0, {}
        self._out.store("drift", None)
