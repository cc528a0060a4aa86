"""Figures as people read them. An unknown one is a dash."""

from datetime import datetime, timezone
from typing import Any

UNKNOWN = "\N{EN DASH}"


def percent(share: float | None) -> str:
    return UNKNOWN if share is None else f"{100 * share:.1f}%"


def number(value: float | None, digits: int = 0) -> str:
    return UNKNOWN if value is None else f"{value:,.{digits}f}"


def size(count: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count:.0f} B"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    if seconds < 100:
        return f"{seconds:.1f} s"
    if seconds > 3 * 86400:
        return f"{seconds / 86400:,.0f} days"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def clock(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def utc(time_s: float) -> str:
    return datetime.fromtimestamp(time_s, timezone.utc).strftime("%Y-%m-%d %H:%M:%S UTC")


def setting(value: Any) -> str:
    if isinstance(value, dict):
        given = (f"{key} = {setting(each)}" for key, each in value.items() if each is not None)
        return f"({', '.join(given)})"
    if isinstance(value, list | tuple):
        return ", ".join(map(setting, value)) or UNKNOWN
    return str(value).lower() if isinstance(value, bool) else UNKNOWN if value is None else str(value)
