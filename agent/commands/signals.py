import json
import math
from collections.abc import Iterator
from pathlib import Path

import click

from agent.samples.batch import Skipped
from agent.sensors.events import Event, Reading
from agent.sensors.settings import CanSettings, is_bus
from fleetlink.errors import UserError
from fleetlink.io.cli import json_option


@click.command()
@click.argument("source")
@click.argument("more", metavar="", nargs=-1)
@click.option("--dbc", type=click.Path(path_type=Path), help="Describes the signals of a log or a bus.")
@click.option("--signal", "signals", multiple=True, metavar="NAME...", help="Without it, all are listed.")
@click.option("--channel", metavar="NAME", help="The bus to read, in a log of several.")
@click.option("--bitrate", type=click.IntRange(min=1), help="For an adapter that is not SocketCAN.")
@click.option("--may-acknowledge", is_flag=True, help="Allow an adapter that has no listen-only mode.")
@json_option
def command(
    source: str,
    more: tuple[str, ...],
    dbc: Path | None,
    signals: tuple[str, ...],
    channel: str | None,
    bitrate: int | None,
    may_acknowledge: bool,
    as_json: bool,
) -> None:
    """Show signals as the agent reads them, a line for each frame that holds one. It needs no unit.

    SOURCE is a candump, ASC or BLF log, can:can0 for SocketCAN, can:INTERFACE:CHANNEL for another of
    python-can's interfaces, or a ROS bag. It only listens.
    """
    from agent.sensors.recording import is_bag

    if more and not signals:
        raise UserError(f"expected one source, but got {more[0]} too. Name signals with --signal.")
    names = [name.strip() for given in (*signals, *more) for name in given.split(",") if name.strip()]
    skipped = Skipped()
    events: Iterator[Event]
    if not is_bus(source) and is_bag(Path(source)):
        from agent.sensors.bag import Bag

        bag = Bag(Path(source))
        resolved = bag.resolve(names)
        known, events = bag.topics(), bag.events(None, resolved)
    elif dbc is None:
        raise UserError("a CAN log or bus needs --dbc FILE, which describes its signals.")
    else:
        settings = CanSettings(source, str(dbc), bitrate, may_acknowledge, channel)
        known, resolved, events = _can(settings, dbc, names, skipped)
    if not names:
        click.echo("\n".join(json.dumps({"signal": name}) if as_json else name for name in known))
        return
    for event in events:
        assert isinstance(event, Reading)
        held = {
            name: event.values[full]
            for name, full in zip(names, resolved, strict=True)
            if full in event.values
        }
        click.echo(_line(event.time_s, held, as_json))
    for line in skipped.lines():
        click.echo(f"Skipped {line}.", err=True)


def _can(
    settings: CanSettings, path: Path, names: list[str], skipped: Skipped
) -> tuple[list[str], list[str], Iterator[Event]]:
    from agent.sensors.canbus.bus import listen
    from agent.sensors.canbus.dbc import Dbc, Decoder
    from agent.sensors.canbus.logs import CanLog

    dbc = Dbc(path)
    log = None if is_bus(settings.source) else CanLog(Path(settings.source), skipped.note, settings.channel)
    resolved = [dbc.resolve([name], log.holds if log else None)[0] for name in names]  # they are no sum
    for name, full in zip(names, resolved, strict=True):
        if others := [each for each in dbc.called(name) if each != full]:
            click.echo(f"{name} is read from {full}, not from {' or '.join(others[:8])}.", err=True)
    decoder = Decoder(dbc, resolved)
    return list(dbc.messages), resolved, log.readings(decoder) if log else listen(settings, decoder)


def _line(time_s: float, values: dict[str, float], as_json: bool) -> str:
    if as_json:
        numbers = {name: value if math.isfinite(value) else None for name, value in values.items()}
        return json.dumps({"t": round(time_s, 6), **numbers})
    return "  ".join([f"{time_s:.6f}", *(f"{name} {value:.10g}" for name, value in values.items())])
