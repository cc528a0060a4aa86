from pathlib import Path

import click

from epc_server.folder.fleet import Fleet, fleet_argument
from fleetlink.config.address import BrokerAddress


@click.command()
@fleet_argument
@click.argument("name")
@click.option(
    "--out", required=True, metavar="UNIT", type=click.Path(path_type=Path), help="The folder to make."
)
@click.option(
    "--request",
    "request_file",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="From `vehicle-agent make-key`, so that the private keys never leave the unit.",
)
def command(fleet: Fleet, name: str, out: Path, request_file: Path | None) -> None:
    """Make a car's folder: its keys, settings and the fleet's encoder."""
    from epc_server.admin import nats
    from epc_server.admin.creation import enroll
    from fleetlink.io.unit_keys import read_request

    request = None if request_file is None else read_request(request_file)
    enroll(fleet, name, out, request)
    if request is not None:
        click.echo(f"Enrolled {name}, with the fingerprint {request.fingerprint}.")
        click.echo(f"Next: take {out} to the unit, and add it to the folder there: cp -a {out.name}/. UNIT")
    else:
        click.echo(f"Enrolled {name}. {out} holds its private keys: move it to the unit, and keep no copy.")
        click.echo(
            f"Next: vehicle-agent add-data TASK PATH --home {out}, then vehicle-agent start --home {out}"
        )
    if BrokerAddress.parse(fleet.settings().broker.address).nodes:
        click.echo(f"The broker does not know it yet: {nats.TO_UPDATE}")
    if fleet.settings().aggregation.masked:
        click.echo("This fleet masks its updates. On the unit, also run `vehicle-agent mask-card`.")
