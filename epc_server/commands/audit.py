import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from fleetlink.io.cli import json_option


def _hash(_context: click.Context, _option: click.Parameter, text: str | None) -> bytes | None:
    if text is not None and not re.fullmatch("[0-9a-fA-F]{64}", text.strip()):
        raise click.BadParameter("it takes the 64 hexadecimal digits that `vehicle-agent status` shows.")
    return None if text is None else bytes.fromhex(text)


@click.command()
@click.argument("fleet", type=click.Path(path_type=Path))
@click.option(
    "--key", metavar="HEX", callback=_hash, help="The fleet key that you expect, as a car shows it."
)
@click.option(
    "--holds", metavar="HEX", callback=_hash, help="A record that a car shows. It must be in the chain."
)
@json_option
def command(fleet: Path, key: bytes | None, holds: bytes | None, as_json: bool) -> None:
    """Check the record of a fleet or an archived trial, and print each car's statement."""
    from epc_server.admin.records import audit_folder

    result = audit_folder(fleet.expanduser(), key, holds)
    click.echo(json.dumps(result) if as_json else "\n".join(_lines(result, key is not None)))
    if not result["verified"]:
        sys.exit(1)


def _lines(result: dict[str, Any], key_given: bool) -> Iterator[str]:
    trials = result["trials"]
    if problem := result["problem"]:
        yield f"The record does not verify: {problem['text']}."
    elif trials:
        yield f"The record verifies, from round {trials[0]['first_round']} to {trials[-1]['last_round']}."
    else:
        yield "The record has no round yet."
    yield from result["notes"]
    if result["fleet_key"]:
        yield f"fleet key  {result['fleet_key']} ({'as given' if key_given else 'as the folder says'})"
    if result["record"] and not problem:
        yield f"record     {result['record']} (round {result['round']})"
    if result["held_round"] is not None:
        yield f"The record given with --holds is that of round {result['held_round']}."
    for trial in trials:
        yield ""
        yield from _trial_lines(trial)


def _trial_lines(trial: dict[str, Any]) -> Iterator[str]:
    yield (
        f"trial {trial['trial']}, checked from round {trial['first_round']} to {trial['last_round']}: "
        f"{trial['updates_counted']:,} updates counted"
    )
    if trial["receipts_erased"]:
        yield (
            f"receipts erased by `forget`: {trial['receipts_erased']:,}, "
            f"of which {trial['updates_of_forgotten_cars']:,} were a forgotten car's own"
        )
    for reason, count in trial["reissues"].items():
        yield f"versions issued without a round: {count:,} ({reason})"
    if cars := trial["vehicles"]:
        width = max(map(len, ["car", *cars]))
        yield f"{'car':<{width}}  counted  carried for others"
        for name, car in cars.items():
            yield f"{name:<{width}}  {car['updates_counted']:>7,}  {car['updates_carried']:>18,}"
