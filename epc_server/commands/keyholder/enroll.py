from pathlib import Path

import click

from epc_server.folder.fleet import Fleet, fleet_argument


@click.command()
@fleet_argument
@click.argument("request_file", metavar="REQUEST", type=click.Path(path_type=Path))
@click.option("--out", required=True, metavar="FILE", type=click.Path(path_type=Path), help="The invitation.")
def command(fleet: Fleet, request_file: Path, out: Path) -> None:
    """At the EPC: make this the fleet's keyholder, and write its invitation."""
    import msgspec

    from epc_server.admin import nats
    from epc_server.admin.keyholder import invite, take_on
    from fleetlink.config.address import BrokerAddress
    from fleetlink.io.unit_keys import read_carried
    from fleetlink.security.enrolment import EnrolmentRequest

    request = read_carried(request_file, EnrolmentRequest, "a request from `epc-server keyholder init`")
    invitation = invite(fleet, request)
    out.write_bytes(msgspec.json.encode(invitation) + b"\n")
    take_on(fleet, invitation)
    click.echo(f"The fleet's keyholder has the key {invitation.keyholder.hex()}.")
    if not fleet.settings().aggregation.masked:
        click.echo(f"To use it, set masked = true under [aggregation] in {fleet.settings_file}.")
    if BrokerAddress.parse(invitation.broker).nodes:
        click.echo(f"The broker does not know it yet: {nats.TO_UPDATE}")
    click.echo(f"Next, at the keyholder: epc-server keyholder join DIR {out.name}")
