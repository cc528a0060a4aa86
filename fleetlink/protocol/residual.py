"""Error feedback: what quantising dropped from one update or mean goes into the next."""

from fleetlink.protocol.effects import Effects
from fleetlink.protocol.messages import Version
from fleetlink.protocol.policy import Policy
from fleetlink.weights.codec import Coded
from fleetlink.wire import Stored


class Residual:
    """In memory only. Storing it would be most of a unit's writes, and a power cut costs about one update."""

    def __init__(self, stored: Stored, key: str, out: Effects) -> None:
        self._base: Version | None = None
        self._parts: Coded = {}
        if key in stored:  # a folder of release 0.1 has one, of a lineage that it does not name
            out.store(key, None)

    def take(self, base: Version, policy: Policy) -> Coded:
        """For an update to `base`. A residual ends with its lineage, and ages like an update."""
        kept, parts, self._parts = self._base, self._parts, {}
        fits = kept and kept.lineage == base.lineage and not policy.too_old(kept.number + 1, base.number)
        return parts if fits else {}

    def keep(self, base: Version, parts: Coded) -> None:
        self._base, self._parts = base, parts
