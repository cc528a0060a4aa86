"""Follows the EPC's signed line of versions and policies, whoever brings them."""

import math
from collections.abc import Iterable
from functools import partial

from fleetlink.drops import Complaints
from fleetlink.effects import Effects
from fleetlink.errors import Refused
from fleetlink.identity import Signed
from fleetlink.layout import Parts
from fleetlink.messages import NEWEST, Release, Version
from fleetlink.policy import Policy
from fleetlink.serving import Pick
from fleetlink.version import MAX_DELTAS, HashMismatch, Line, is_intact, open_release


class Versions:
    def __init__(self, line: Line, epc_key: bytes, out: Effects) -> None:
        self._line = line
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
        self._behind_since_s = math.inf
        if line.damaged:
            out.log("encoder_damaged", round=line.version.number)

    @property
    def wants(self) -> int | None:
        return NEWEST if (self._line.damaged or self._needs_whole) and not self.beyond_repair else None

    def keep(self, picks: Iterable[Pick]) -> dict[Pick, tuple[Version, Parts]]:
        """Those of the versions that the car holds. It holds on to them, and will take a copy of the rest."""
        self._picks = set(picks)
        held = self._earlier | {version.pick: (version, encoder) for version, encoder in self._line.recent}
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
        if serial > self._line.policy.serial:
            self._line.set_policy(signed)
            self.forget_rumours()
            self._out.log("policy_adopted", serial=serial)

    def on_rumour(self, round: int, policy: int, now_s: float) -> None:
        """Somebody holds this. It only prompts a request, so it need not be true."""
        if round > self._line.version.number or policy > self._line.policy.serial:
            self._behind_since_s = min(self._behind_since_s, now_s)

    def behind_for_s(self, now_s: float) -> float:
        """Negative when nothing newer is known of."""
        return now_s - self._behind_since_s

    def forget_rumours(self) -> None:
        self._behind_since_s = math.inf

    def _is_of_use(self, release: Release, version: Version) -> bool:
        if self._line.damaged:
            return release.whole and version.number >= self._line.version.number
        wanted = release.whole and version.pick in self._picks - self._earlier.keys()
        return wanted or version.number > self._line.version.number

    def _open_next(self) -> None:
        while self._waiting and not self.opening:
            release, via = self._waiting.pop(min(self._waiting))
            version = release.version.peek(Version)
            fits = release.whole or version.parent_sha256 == self._line.version.sha256
            if fits and self._is_of_use(release, version):
                self.opening = True
                work = partial(open_release, release, self._line.encoder, self._line.layout)
                self._out.compute(work, partial(self._opened, release, via))

    def _opened(self, release: Release, via: str, encoder: Parts | Refused, now_s: float) -> None:
        self.opening = False
        line, version = self._line, release.version.peek(Version)
        if isinstance(encoder, Refused):
            if self._refusals.log(line.version.number, via=via, reason=str(encoder)):
                self._find_the_damage(release, via, encoder)
        elif version.number > line.version.number or line.damaged:
            line.advance(release, encoder)
            self._needs_whole = self.beyond_repair = False
            self.forget_rumours()
            self._out.log("version_adopted", round=version.number, via=via, whole=release.whole)
        else:
            self._earlier[version.pick] = version, encoder
            self._out.log("version_fetched", round=version.number, via=via)
        self._open_next()

    def _find_the_damage(self, release: Release, via: str, refusal: Refused) -> None:
        """A neighbour may have spoilt a release on purpose, so only the EPC's own prove anything."""
        line = self._line
        if line.damaged:
            frozen = line.layout.parts.keys() != line.layout.travelling.keys()
            self.beyond_repair = frozen and via == "cellular" and isinstance(refusal, HashMismatch)
        elif not is_intact(line.version, line.encoder, line.layout):
            line.on_damage()
            self._out.log("encoder_damaged", round=line.version.number)
        elif via == "cellular" and not release.whole:
            self._needs_whole = True
