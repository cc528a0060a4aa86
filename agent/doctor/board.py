"""Checks of the board itself."""

import asyncio
import os
import shutil
from contextlib import aclosing, suppress

from agent.doctor.finding import Examination, Finding, failed, ok, skipped, warning
from agent.governor.sensors import Board
from agent.governor.throttle import COOL_BY_C
from agent.sensors.position import PositionSource, open_source
from agent.sensors.position.serial_port import BAUD_RATES
from agent.sensors.position.source import REOPEN_AFTER_S
from fleetlink.errors import UserError
from fleetlink.protocol.geo import Fix

MIN_FREE_MB = 50  # a round's state, models and log, several times over
_NEEDS_SKY = "The antenna needs a view of the sky, and a cold start takes minutes."


def fix(exam: Examination) -> Finding:
    if exam.status and (position := exam.status["position"]):
        return ok(f"{position['lat']:.5f}, {position['lon']:.5f}")
    settings = exam.settings.position
    try:
        source = open_source(settings.source, settings.stale_after_s)
    except UserError as error:
        return failed(str(error), f"Correct position.source in {exam.unit.settings_file}.")
    if source.is_off:
        report = warning if exam.settings.v2v.kind == "off" else failed
        return report(
            "no position source is set, so this car joins no cluster",
            f"Set position.source in {exam.unit.settings_file}, for example to gpsd://127.0.0.1:2947.",
        )
    if exam.status:  # a serial port has room for one reader
        said = (each.partition(f"{source.name}: ") for each in exam.status["waiting_for"])
        problem = next((name + why for _, name, why in said if name), f"{source.name}: the agent has no fix")
    else:
        if found := asyncio.run(_first_fix(source)):
            return ok(f"{found.lat:.5f}, {found.lon:.5f}")
        problem = str(source.problem)
    return failed(problem, f"Check the cable, and try `vehicle-agent track {settings.source}`. {_NEEDS_SKY}")


async def _first_fix(source: PositionSource) -> Fix | None:
    async def wait() -> Fix | None:
        async with aclosing(source.fixes()) as fixes:
            async for found in fixes:
                if found or not source.is_searching:
                    break
        return found

    with suppress(asyncio.TimeoutError):
        return await asyncio.wait_for(wait(), len(BAUD_RATES) * (source.stale_after_s + REOPEN_AFTER_S))
    return None


def disk(exam: Examination) -> Finding:
    home = exam.unit.path
    if os.statvfs(home).f_flag & os.ST_RDONLY:
        return failed(
            f"{home} is on a read-only disk", "Look for card errors in `dmesg`, and replace the card."
        )
    free_mb = shutil.disk_usage(home).free / 1e6
    allowed_mb = exam.settings.samples.max_mb + exam.settings.log.max_mb
    if free_mb < MIN_FREE_MB:
        return failed(f"only {free_mb:.0f} MB are free", "Free some space. Learning stops on a full disk.")
    if free_mb < allowed_mb:
        return warning(
            f"{free_mb:.0f} MB are free, but samples and logs may grow to {allowed_mb:.0f} MB",
            "Free some space, or lower samples.max_mb and log.max_mb.",
        )
    return ok(f"{free_mb / 1e3:.1f} GB are free")


def temperature(exam: Examination) -> Finding:
    now_c, limit_c = Board().temperature_c(), exam.settings.governor.max_temperature_c
    if now_c is None:
        return skipped("this board has no sensor that can be read")
    if now_c <= limit_c - COOL_BY_C:
        return ok(f"{now_c:.0f} °C")
    report = failed if now_c > limit_c else warning
    return report(
        f"{now_c:.0f} °C, and training waits above {limit_c:g} °C",
        "Fit a heat sink or a fan, and keep the unit out of the sun.",
    )


def power(_exam: Examination) -> Finding:
    board = Board()
    if not board.watches_voltage:
        return skipped("this board does not report under-voltage")
    if board.under_voltage():
        return failed(
            "the board reports under-voltage", "Use a stronger supply, or a shorter, thicker cable."
        )
    return ok("no under-voltage")
