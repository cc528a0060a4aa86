"""Follows the EPC's signed versions and policies, whoever brings them."""

import math
from collections.abc import Iterable
from functools import partial

from fleetlink.errors import Refused
from fleetlink.protocol.drops import Complaints
from fleetlink.protocol.effects import Effects
from fleetlink.protocol.encoder_store import MAX_DELTAS, EncoderStore
from fleetlink.protocol.messages import NEWEST, Release, Version
from fleetlink.protocol.policy import Policy, PolicyStore
from fleetlink.protocol.release import HashMismatch, is_intact, open_release
from fleetlink.protocol.replica import Replica
from fleetlink.protocol.serving import Pick
from fleetlink.security.identity import Signed
from fleetlink.weights.layout import Parts
from fleetlink.wire import Stored


class Versions:
    def __init__(self, stored: Stored, epc_key: bytes, out: Effects) -> None:
        self._policies, self._encoders = PolicyStore(stored, out), EncoderStore(stored, out, epc_key)
        self.replica = replica = Replica(self._policies, self._encoders)
        self._epc_key = epc_key
        self._out = out
        self._waiting: dict[int, tuple[Release, str]] = {}
        self._earlier: dict[Pick, tuple[Version, Parts]] = {}
        self._picks: set[Pick] = set()
        self._refusals = Complaints("version_refused", out)
        self.opening = False
        self.beyond_repair = False
        """A whole copy did not mend the encoder, so the damage is in the layers that never travel."""
        self._needs_whole = False
        # Two, or versions that come quickly would put off the fetching of a policy for ever.
        self._version_rumour_s = self._policy_rumour_s = math.inf
        if replica.damaged:
            out.log("encoder_damaged", round=replica.version.number)

    @property
    def wants(self) -> int | None:
        return NEWEST if (self.replica.damaged or self._needs_whole) and not self.beyond_repair else None

    def is_of_this_fleet(self) -> bool:
        try:
            self.replica.signed_version.verify(Version, self._epc_key)
            self.replica.signed_policy.verify(Policy, self._epc_key)
        except Refused:
            return False
        return True

    def keep(self, picks: Iterable[Pick]) -> dict[Pick, tuple[Version, Parts]]:
        """Returns the picked versions that the car has, and keeps them. It will accept copies of the rest."""
        self._picks = set(picks)
        held = self._earlier | {version.pick: (version, encoder) for version, encoder in self.replica.recent}
        self._earlier = {pick: each for pick, each in held.items() if pick in self._picks}
        return dict(self._earlier)

    def holds(self, number: int | None) -> bool:
        return any(pick.round == number for pick in self._earlier)

    def on_release(self, release: Release, via: str, now_s: float) -> None:
        version = release.version.verify(Version, self._epc_key)
        self.on_rumour(version.number, 0, now_s)  # in case it does not fit ours
        if self._is_of_use(release, version) and len(self._waiting) <= MAX_DELTAS:
            self._waiting[version.number] = release, via
            self._open_next()

    def on_policy(self, signed: Signed) -> None:
        serial = signed.verify(Policy, self._epc_key).serial
        if serial > self.replica.policy.serial:
            self._policies.adopt(signed)
            self._policy_rumour_s = math.inf
            self._out.log("policy_adopted", serial=serial)

    def on_rumour(self, round: int, policy: int, now_s: float) -> None:
        """Somebody claims to hold these. That only prompts a request, so it need not be true."""
        if round > self.replica.version.number:
            self._version_rumour_s = min(self._version_rumour_s, now_s)
        if policy > self.replica.policy.serial:
            self._policy_rumour_s = min(self._policy_rumour_s, now_s)

    def behind_for_s(self, now_s: float) -> float:
        """Negative when nothing newer is known of."""
        return now_s - min(self._version_rumour_s, self._policy_rumour_s)

    def forget_rumours(self) -> None:
        self._version_rumour_s = self._policy_rumour_s = math.inf

    def _is_of_use(self, release: Release, version: Version) -> bool:
        if self.replica.damaged:
            return release.whole and version.number >= self.replica.version.number
        wanted = release.whole and version.pick in self._picks - self._earlier.keys()
        return wanted or version.number > self.replica.version.number

    def _open_next(self) -> None:
        while self._waiting and not self.opening:
            release, via = self._waiting.pop(min(self._waiting))
            version = release.version.peek(Version)
            fits = release.whole or version.parent_sha256 == self.replica.version.sha256
            if fits and self._is_of_use(release, version):
                self.opening = True
                work = partial(open_release, release, self.replica.encoder, self.replica.layout)
                self._out.compute(work, partial(self._opened, release, via))

    def _opened(self, release: Release, via: str, encoder: Parts | Refused, now_s: float) -> None:
        self.opening = False
        replica, version = self.replica, release.version.peek(Version)
        if isinstance(encoder, Refused):
            if self._refusals.log(replica.version.number, via=via, reason=str(encoder)):
                self._find_the_damage(release, via, encoder)
        elif version.number > replica.version.number or replica.damaged:
            self._encoders.advance(release, encoder)
            self._needs_whole = self.beyond_repair = False
            self._version_rumour_s = math.inf
            self._out.log("version_adopted", round=version.number, via=via, whole=release.whole)
        else:
            self._earlier[version.pick] = version, encoder
            self._out.log("version_fetched", round=version.number, via=via)
        self._open_next()

    def _find_the_damage(self, release: Release, via: str, refusal: Refused) -> None:
        """A neighbour may have spoilt a release on purpose, so only the EPC's own prove anything."""
        replica = self.replica
        if replica.damaged:
            frozen = replica.layout.parts.keys() != replica.layout.travelling.keys()
            self.beyond_repair = frozen and via == "cellular" and isinstance(refusal, HashMismatch)
        elif not is_intact(replica.version, replica.encoder, replica.layout):
            self._encoders.on_damage()
            self._out.log("encoder_damaged", round=replica.version.number)
        elif via == "cellular" and not release.whole:
            self._needs_whole = True
