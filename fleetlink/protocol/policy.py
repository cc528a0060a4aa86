"""The signed policy, which carries the fleet's settings and the operator's orders to the cars."""

from typing import ClassVar

import msgspec

from fleetlink.config.fleet import FleetSettings
from fleetlink.config.model_spec import ModelSpec
from fleetlink.protocol.effects import Effects
from fleetlink.protocol.messages import Version
from fleetlink.protocol.serving import EVERY_CAR, Pick
from fleetlink.security.identity import Signed
from fleetlink.wire import Bytes32, Stored, pack, unpack


class Policy(msgspec.Struct, frozen=True, omit_defaults=True):
    """Signed by the EPC. Cars follow the highest serial."""

    signed_as: ClassVar[bytes] = b"Policy"

    settings: FleetSettings
    model: ModelSpec
    paused: bool = False
    revoked: tuple[str, ...] = ()
    serial: int = 0
    releases: dict[str, Pick | None] = {}
    """What the operator wants a car, or `EVERY_CAR`, to serve. None exempts a car."""
    seeds: dict[int, int] = {}
    """Each trial's seed, for the versions of release 0.1, which do not record it."""
    keyholder: Bytes32 | None = None
    """The key that the EPC expects it to sign with. A unit trusts only the one in its own settings."""

    def model_for(self, version: Version) -> ModelSpec:
        """With the version's own class anchors, since a new trial's policy may come before its version."""
        seed = self.seeds.get(version.trial, self.model.seed) if version.seed is None else version.seed
        return msgspec.structs.replace(self.model, seed=seed)

    def released_to(self, vehicle: str) -> Pick | None:
        return self.releases.get(vehicle, self.releases.get(EVERY_CAR))

    def learns_at(self, step: int) -> bool:
        return not self.paused and not 0 < self.settings.rounds.stop_at <= step

    def too_old(self, base: int, newest: int) -> bool:
        return newest - base > self.settings.rounds.max_age


class PolicyStore:
    def __init__(self, stored: Stored, out: Effects) -> None:
        self._out = out
        self.signed = unpack(stored["policy"], Signed)
        self.policy = self.signed.peek(Policy)

    def adopt(self, signed: Signed) -> None:
        self.signed, self.policy = signed, signed.peek(Policy)
        self._out.store("policy", pack(signed))
