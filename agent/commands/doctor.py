import json
import os
from dataclasses import asdict

import click

from agent.home import home_option
from fleetlink.errors import UserError
from fleetlink.io.cli import json_option, set_option
from fleetlink.io.unit_folder import UnitFolder

_COLOURS = {"ok": "green", "skipped": None, "warning": "yellow", "failed": "red"}


@click.command()
@home_option
@set_option
@json_option
def command(unit: UnitFolder, overrides: tuple[str, ...], as_json: bool) -> None:
    """Check the unit, and say what to do about each fault. Exits with 1 if a check failed.

    It can tell most while the agent runs. It then takes over that agent's --set; yours come on top.
    """
    from agent.doctor import examine

    if unit.keys.exists() and not os.access(unit.keys, os.R_OK):
        raise UserError(f"this user may not read {unit.keys}. Run doctor with sudo.")
    failures = 0
    for name, finding in examine(unit, overrides):
        failures += finding.result == "failed"
        if as_json:
            click.echo(json.dumps({"check": name, **asdict(finding)}))
            continue
        result = click.style(f"{finding.result:<8}", _COLOURS[finding.result])
        click.echo(f"{result} {name:<12} {finding.detail}")
        if finding.remedy:
            click.echo(f"{'':<22}{finding.remedy}")
    if failures:
        raise click.ClickException(f"{failures} of the checks failed.")
