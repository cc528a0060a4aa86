import shlex
from pathlib import Path

import click

from epc_server.folder.fleet import Fleet, fleet_argument
from fleetlink.config.address import BrokerAddress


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
    """Write the broker's configuration, certificate and access rules.

    They are Mosquitto's, or those of NATS if the fleet's address starts with mqtts+cluster://.
    """
    from epc_server.admin import nats
    from epc_server.admin.mosquitto import SERVICE_FILE, start_command, write_config

    folder = seen_as or out.absolute()
    if nodes := BrokerAddress.parse(fleet.settings().broker.address).nodes:
        nats.write_config(fleet, out, folder)
        click.echo(f"Add deploy/nats/nats-server.conf to it, and copy it to {folder} on {', '.join(nodes)}.")
        click.echo("Then start NATS there, or reload it if it runs. docs/cluster.md has the steps.")
        return
    write_config(fleet, out, seen_as, user)
    click.echo(f"Run: {shlex.join(start_command(folder))}")
    click.echo(
        f"For Mosquitto's service, copy {folder / SERVICE_FILE} to /etc/systemd/system/mosquitto.service.d/"
    )
