"""What a GNSS receiver writes, and a way to listen to a source."""

import asyncio
import functools
import json
import operator
from contextlib import aclosing
from datetime import datetime

from fleetlink.protocol.geo import Fix, distance_m


def sentence(body):
    return f"${body}*{functools.reduce(operator.xor, body.encode()):02X}\r\n".encode()


def rmc(time="120000", place="4430.000,N,01115.000,E", knots="20.0", course="90.0", date="150326", **other):
    talker, status = other.get("talker", "GP"), other.get("status", "A")
    return sentence(f"{talker}RMC,{time},{status},{place},{knots},{course},{date},,")


def gga(time="120000", place="4430.000,N,01115.000,E", quality=1):
    return sentence(f"GPGGA,{time},{place},{quality},08,0.9,54.0,M,46.9,M,,")


def listen(source, until, meanwhile=None):
    """What the source yields until `until(heard)` holds. `meanwhile(heard)` plays the other side."""

    async def run():
        heard = []
        other_side = asyncio.create_task(meanwhile(heard)) if meanwhile else None
        async with aclosing(source.fixes()) as fixes:
            async for fix in fixes:
                heard.append(fix)
                if until(heard):
                    break
        if other_side:
            other_side.cancel()
        return heard

    return asyncio.run(asyncio.wait_for(run(), 60))


def gpsd_readings(check_file):
    """The reports with a position in one of gpsd's .chk files."""
    lines = check_file.read_text(errors="replace").splitlines()
    reports = [json.loads(line) for line in lines if line.startswith('{"class":"TPV"')]
    return [report for report in reports if report["mode"] >= 2 and "lat" in report]


def time_of(report):
    return datetime.fromisoformat(report["time"].replace("Z", "+00:00")).timestamp()


def agrees(fix, report):
    if distance_m(fix, Fix(report["lat"], report["lon"])) > 0.01:
        return False
    if "speed" not in report:
        return True
    same_speed = fix.speed_mps is not None and abs(fix.speed_mps - report["speed"]) < 0.001
    return same_speed and (report["speed"] < 0.5 or fix.heading_deg == report.get("track"))
