"""A unit's event log, in GNSS time, with its track and how well it hears each neighbour."""

import math
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from agent.evidence.description import describe_unit, source_kind
from agent.settings import UnitSettings
from fleetlink.io.event_log import EventLog
from fleetlink.protocol.geo import Fix, distance_m
from fleetlink.security.identity import Identity

TRACK_EVERY_S = 0.9  # each fix of a 1 Hz receiver, whatever its jitter
PARKED_EVERY_S = 30.0
PARKED_WITHIN_M = 3.0
CLOCK_SLACK_S = 1.0  # a fix reaches us up to this long after its time
LINKS_EVERY_S = 30.0
BURST_BYTES = {"cellular_up": 4000, "cellular_down": 4000, "v2v": 40_000}  # over half a minute's idle traffic
CONTACT_ENDS_S = 10.0  # after this a neighbour has driven off, and what it sent was not lost on a link

_since_boot_s = partial(time.clock_gettime, time.CLOCK_BOOTTIME)


class UnitLog(EventLog):
    """Its time runs steadily from the system's, until a receiver sets it. Each such step is logged."""

    def __init__(
        self,
        folder: Path,
        identity: Identity,
        settings: UnitSettings,
        steady_s: Callable[[], float] = _since_boot_s,
    ) -> None:
        super().__init__(folder, identity.name, settings.log.max_mb)
        self._identity = identity
        self._settings = settings
        self._steady_s = steady_s
        self._epoch_s = time.time() - steady_s()
        self._live_receiver = source_kind(settings) != "replay"
        self._on_gnss_time = False
        self._tracked: Fix | None = None
        self._tracked_at_s = -math.inf
        self._latest_hello: dict[str, tuple[int, float]] = {}
        self._hellos: dict[str, list[int]] = {}
        self._links_at_s = steady_s()
        self._logged_bytes: dict[str, int] = {}

    def now_s(self) -> float:
        return self._epoch_s + self._steady_s()

    def begin(self) -> None:
        self.write("unit", **describe_unit(self._identity, self._settings))

    def on_fix(self, fix: Fix | None) -> None:
        if fix is None:
            return
        if fix.time_s is not None and self._live_receiver:
            step_s = fix.time_s - self.now_s()
            if abs(step_s) > CLOCK_SLACK_S or not self._on_gnss_time:
                self._epoch_s, self._on_gnss_time = self._epoch_s + step_s, True
                self.write("clock", step_s=round(step_s, 3))
        parked = self._tracked is not None and distance_m(self._tracked, fix) < PARKED_WITHIN_M
        due = self._steady_s() - self._tracked_at_s >= (PARKED_EVERY_S if parked else TRACK_EVERY_S)
        if due and self._settings.log.track:
            self._tracked, self._tracked_at_s = fix, self._steady_s()
            speed_mps, heading_deg = (None if value is None else round(value, 1) for value in fix[2:4])
            self.write(
                "position",
                lat=round(fix.lat, 7),
                lon=round(fix.lon, 7),
                speed_mps=speed_mps,
                heading_deg=heading_deg,
                time_s=fix.time_s,
            )

    def on_hello(self, sender: str, count: int, now_s: float) -> None:
        """Only counts. HELLOs are numbered, so the next one shows how many were missed."""
        before, heard_at_s = self._latest_hello.get(sender, (count, -math.inf))
        heard_and_missed = self._hellos.setdefault(sender, [0, 0])
        heard_and_missed[0] += 1
        if now_s - heard_at_s < CONTACT_ENDS_S:
            heard_and_missed[1] += max(0, count - before - 1)
        self._latest_hello[sender] = count, now_s

    def on_bytes(self, totals: dict[str, int]) -> None:
        """A burst is logged at once, so that it stays in its round and a power cut does not hide it."""
        if self._steady_s() - self._links_at_s >= LINKS_EVERY_S:
            self.write_links(totals)
        elif any(
            size - self._logged_bytes.get(link, 0) >= BURST_BYTES[link] for link, size in totals.items()
        ):
            self._write_bytes(totals)

    def write_links(self, link_bytes: dict[str, int]) -> None:
        self._links_at_s = self._steady_s()
        self._write_bytes(link_bytes)
        if self._hellos:
            self.write("neighbours", hellos=self._hellos)
        self._latest_hello = {name: self._latest_hello[name] for name in self._hellos}
        self._hellos = {}

    def _write_bytes(self, totals: dict[str, int]) -> None:
        self._logged_bytes = totals
        self.write("bytes", **totals)
