import asyncio
import itertools
import json
from contextlib import aclosing, suppress
from datetime import datetime, timezone

import click

from agent.sensors.position import PositionSource, open_source, read_track, track_line
from agent.sensors.position.recording import Replay
from agent.sensors.position.spec import Fixed
from fleetlink.errors import UserError
from fleetlink.io.cli import json_option
from fleetlink.protocol.geo import Fix


@click.command()
@click.argument("source")
@click.option("--count", type=click.IntRange(min=1), metavar="N", help="Stop after N fixes.")
@click.option("--home", expose_value=False, metavar="PATH", help="Accepted, but not needed.")
@json_option
def command(source: str, count: int | None, as_json: bool) -> None:
    """Show the fixes that a position source gives.

    SOURCE is gpsd://HOST:PORT, serial:DEVICE[,BAUD], replay:FILE or fixed:LAT,LON[,SPEED_MPS,HEADING].
    A file is printed at once. A receiver is followed until Ctrl-C.
    """
    opened = open_source(source)
    if isinstance(opened, Replay):
        for fix in itertools.islice(read_track(opened.path), count):
            _show(fix, as_json)
    elif isinstance(opened, Fixed):
        if not isinstance(opened.report, Fix):
            raise UserError(f"{source!r} gives no position. Name a source, such as gpsd://127.0.0.1:2947.")
        _show(opened.report, as_json)
    else:
        with suppress(KeyboardInterrupt):
            asyncio.run(_follow(opened, count, as_json))


async def _follow(source: PositionSource, count: int | None, as_json: bool) -> None:
    shown = 0
    async with aclosing(source.fixes()) as fixes:
        async for fix in fixes:
            if fix is None:
                click.echo(f"{source.problem}; still trying", err=True)
                continue
            _show(fix, as_json)
            shown += 1
            if shown == count:
                return


def _show(fix: Fix, as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(track_line(fix)))
        return
    when = "" if fix.time_s is None else f"{datetime.fromtimestamp(fix.time_s, timezone.utc):%F %T.%f}"[:-5]
    speed = "?" if fix.speed_mps is None else f"{fix.speed_mps:.1f}"
    heading = "?" if fix.heading_deg is None else f"{fix.heading_deg:.0f}"
    place = f"lat {fix.lat:10.6f}  lon {fix.lon:11.6f}"
    click.echo(f"{when and when + ' UTC  '}{place}  speed {speed:>5} m/s  heading {heading:>3}")
