from pathlib import Path

import click

from agent.home import new_home_option
from fleetlink.errors import UserError
from fleetlink.io.unit_folder import UnitFolder


@click.command()
@new_home_option
@click.option("--out", required=True, metavar="FILE", type=click.Path(path_type=Path), help="The request.")
def command(unit: UnitFolder, out: Path) -> None:
    """Make this unit's private keys here, and a request to enrol them."""
    import msgspec

    from fleetlink.io.unit_keys import make_keys

    if unit.credentials_file.exists():
        raise UserError(f"{unit.path} is enrolled already. For a new identity, choose an empty folder.")
    request = make_keys(unit.secret_file)
    out.write_bytes(msgspec.json.encode(request) + b"\n")
    click.echo(f"The private keys stay in {unit.keys}. The request's fingerprint is {request.fingerprint}.")
    click.echo(f"Next, at the EPC: epc-server enroll FLEET NAME --request {out.name} --out REPLY")
