import shlex
from pathlib import Path

import click

from epc_server.folder.fleet import Fleet, fleet_argument


@click.command()
@fleet_argument
@click.option(
    "--out", required=True, metavar="DIR", type=click.Path(path_type=Path), help="The folder to write."
)
@click.option(
    "--seen-as", type=click.Path(path_type=Path), help="That folder's path on the broker's machine."
)
@click.option("--user", help="The user that Mosquitto runs as, who must own the files.  [default: you]")
def command(fleet: Fleet, out: Path, seen_as: Path | None, user: str | None) -> None:
    """Write Mosquitto's configuration, certificate, access rules and revocation list."""
    from epc_server.admin.mosquitto import SERVICE_FILE, start_command, write_config

    write_config(fleet, out, seen_as, user)
    folder = seen_as or out.absolute()
    click.echo(f"Run: {shlex.join(start_command(folder))}")
    click.echo(
        f"For Mosquitto's service, copy {folder / SERVICE_FILE} to /etc/systemd/system/mosquitto.service.d/"
    )
