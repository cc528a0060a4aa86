"""A car's fixes, as gpsd reports them (gpsd_json(5))."""

import json
from collections.abc import Callable
from datetime import datetime, timezone
from typing import Any

from fleetlink.protocol.geo import Fix

DEVICE = "/dev/bench"
_MODE_NO_FIX, _MODE_2D = 1, 2


class GpsdSession:
    """One client's. It hears of fixes once it has asked with ?WATCH."""

    def __init__(self, reply: Callable[[bytes], None]) -> None:
        self._reply = reply
        self._request = b""
        self._watching = False
        self._send("VERSION", release="bench", rev="bench", proto_major=3, proto_minor=14)

    def feed(self, data: bytes) -> None:
        self._request = (self._request + data)[-200:]  # a request has at most 80 characters
        if not self._watching and b"?WATCH=" in self._request:
            self._watching = True
            self._send("DEVICES", devices=[{"class": "DEVICE", "path": DEVICE}])
            self._send("WATCH", enable=True, json=True)

    def report(self, fix: Fix | None, time_s: float) -> None:
        if not self._watching:
            return
        if fix is None:
            self._send("TPV", device=DEVICE, mode=_MODE_NO_FIX)
            return
        stamp = datetime.fromtimestamp(time_s, timezone.utc).isoformat(timespec="milliseconds")
        place = {"lat": fix.lat, "lon": fix.lon, "speed": fix.speed_mps, "track": fix.heading_deg}
        known = {key: value for key, value in place.items() if value is not None}  # gpsd never writes null
        self._send("TPV", device=DEVICE, mode=_MODE_2D, time=stamp.replace("+00:00", "Z"), **known)

    def _send(self, kind: str, **fields: Any) -> None:
        self._reply(json.dumps({"class": kind, **fields}, separators=(",", ":")).encode() + b"\r\n")
