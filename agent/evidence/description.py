"""Which unit this is: its fleet, board, software and settings."""

import os
import platform
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from msgspec import to_builtins

from agent.settings import UnitSettings
from fleetlink.security.identity import Identity
from fleetlink.security.redaction import redact_all

_BOARD_NAMES = ("/sys/firmware/devicetree/base/model", "/sys/class/dmi/id/product_name")  # Arm, then x86


def describe_unit(identity: Identity, settings: UnitSettings) -> dict[str, Any]:
    """Reports get published, so it gives no path, and no address of a sensor or the broker."""
    table = to_builtins(settings)
    table["position"]["source"] = source_kind(settings)
    del table["uplink"]["broker"], table["camera"]["source"], table["can"]["source"], table["can"]["dbc"]
    described = {
        "fleet": identity.credentials.epc_key.hex(),
        "software": f"vehicle-agent {version('vehicle-agent')}",
        "board": _board(),
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "cores": os.cpu_count(),
        "memory_mb": os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 10**6,
        "python": platform.python_version(),
    }
    return described | _libraries() | {"settings": redact_all(table)}


def source_kind(settings: UnitSettings) -> str:
    return settings.position.source.partition(":")[0].strip().lower()


@cache
def _libraries() -> dict[str, str]:
    found = {}
    for package in ("torch", "onnxruntime", "onnxruntime-gpu", "numpy"):
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found


def _board() -> str:
    for path in _BOARD_NAMES:
        with suppress(OSError):
            return Path(path).read_text(errors="replace").strip("\0\n ")
    return f"unnamed {platform.machine()} machine"
