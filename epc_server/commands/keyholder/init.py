from pathlib import Path

import click


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
def command(folder: Path) -> None:
    """Make a keyholder's folder and keys. Run it on a machine that the EPC's operator cannot read."""
    from epc_server.keyholder.folder import KeyholderFolder

    made = KeyholderFolder.create(folder)
    click.echo(f"The keyholder's key is {made.public_key().hex()}.")
    click.echo(f"Next: take {made.request_file} to the EPC, and run there:")
    click.echo(f"  epc-server keyholder enroll FLEET {made.request_file.name} --out invitation")
