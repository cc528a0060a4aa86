"""Listens to a live bus.

Sending nothing is not enough: a controller in its normal mode acknowledges every frame, and destroys with
error frames what it cannot read, as at a wrong bit rate. So adapters are opened in their listen-only mode.
"""

import json
import logging
import subprocess
import time
from collections.abc import Generator
from contextlib import suppress
from typing import Any

import can

from agent.sensors.canbus.dbc import Decoder
from agent.sensors.events import Reading, SensorError, cause_of
from agent.sensors.settings import CanSettings

SOCKETCAN = "socketcan"
LISTEN_ONLY: dict[str, dict[str, Any]] = {
    "cantact": {"monitor": True},
    "kvaser": {"driver_mode": False},  # DRIVER_MODE_SILENT
    "pcan": {"state": can.BusState.PASSIVE},
    "seeedstudio": {"operation_mode": "silent"},
    "slcan": {"listen_only": True},
    # Opening these starts no controller. A SocketCAN link has the mode in which it was brought up.
    SOCKETCAN: {},
    "udp_multicast": {},
    "virtual": {},
}

logging.getLogger("can").setLevel(logging.CRITICAL)  # what it logs, it raises too


def interface_and_channel(source: str) -> tuple[str, str]:
    first, colon, rest = source.partition(":")[2].strip().partition(":")
    interface, channel = (first.lower(), rest) if colon else (SOCKETCAN, first)
    if not channel or interface not in can.VALID_INTERFACES:
        raise SensorError(
            source, "a bus is can:can0, or can:INTERFACE:CHANNEL with one of python-can's interfaces"
        )
    return interface, channel


def listen(settings: CanSettings, decoder: Decoder) -> Generator[Reading, None, None]:
    """Until the bus fails or goes silent, which raises."""
    bus = _open(settings, decoder)
    try:
        heard_at_s = time.monotonic()
        while True:
            # After a wait of our own, what is queued is read before the bus is blamed.
            frame = bus.recv(max(0.0, heard_at_s + settings.stale_after_s - time.monotonic()))
            if frame is not None and (reading := decoder.decode(frame)):
                yield reading
                heard_at_s = time.monotonic()
            elif time.monotonic() - heard_at_s >= settings.stale_after_s:
                fits = " that fits the DBC" if decoder.undecodable else ""
                silence = f"no {decoder.message_names} message{fits} for {settings.stale_after_s:g} s"
                raise SensorError(settings.source, silence)
    except (can.CanError, OSError, ValueError) as error:
        raise SensorError(settings.source, f"the bus was lost: {cause_of(error)}") from None
    finally:
        with suppress(can.CanError, OSError):  # an adapter that is unplugged cannot be told to close
            bus.shutdown()


def acknowledges(source: str) -> bool | None:
    """Whether the controller takes part in the bus. None if that cannot be told."""
    interface, channel = interface_and_channel(source)
    if interface != SOCKETCAN:
        return interface not in LISTEN_ONLY
    with suppress(OSError, ValueError, LookupError, subprocess.SubprocessError):
        command = ["ip", "-details", "-json", "link", "show", "dev", channel]
        link = json.loads(subprocess.run(command, capture_output=True, timeout=5).stdout)[0]["linkinfo"]
        if link["info_kind"] in ("vcan", "vxcan"):
            return False
        return "LISTEN-ONLY" not in link["info_data"].get("ctrlmode", ())
    return None


def _open(settings: CanSettings, decoder: Decoder) -> can.BusABC:
    interface, channel = interface_and_channel(settings.source)
    if interface not in LISTEN_ONLY and not settings.may_acknowledge:
        raise SensorError(
            settings.source,
            f"{interface} has no listen-only mode here, so the adapter would acknowledge frames. Use it "
            "through SocketCAN, or allow that with can.may_acknowledge or --may-acknowledge",
        )
    options = dict(LISTEN_ONLY.get(interface, {}))
    if settings.bitrate:
        options["bitrate"] = settings.bitrate
    options["can_filters"] = [
        {"can_id": number, "can_mask": 0x1FFFFFFF if extended else 0x7FF, "extended": extended}
        for number, extended in decoder.ids
    ]
    if interface == SOCKETCAN:
        options["fd"] = True  # classic frames come too
    try:
        # python-can's own configuration files could ask for anything.
        number_or_name = int(channel) if channel.isdecimal() else channel
        return can.Bus(number_or_name, interface, ignore_config=True, **options)
    except Exception as error:  # each vendor's driver fails in its own way
        raise SensorError(settings.source, f"the bus cannot be opened: {cause_of(error)}") from None
