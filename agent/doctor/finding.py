"""What a check is given, and what it returns."""

from dataclasses import dataclass
from typing import Literal

from agent.runtime.status import Status
from agent.settings import UnitSettings
from fleetlink.io.unit_folder import UnitFolder


@dataclass(frozen=True)
class Examination:
    unit: UnitFolder
    settings: UnitSettings
    status: Status | None
    """Of the running agent."""
    status_problem: str | None = None


@dataclass(frozen=True)
class Finding:
    result: Literal["ok", "skipped", "warning", "failed"]
    detail: str
    remedy: str | None = None


def ok(detail: str) -> Finding:
    return Finding("ok", detail)


def skipped(why: str) -> Finding:
    return Finding("skipped", why)


def warning(detail: str, remedy: str) -> Finding:
    return Finding("warning", detail, remedy)


def failed(detail: str, remedy: str) -> Finding:
    return Finding("failed", detail, remedy)
