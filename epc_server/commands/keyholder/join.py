from pathlib import Path

import click


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.argument("file", metavar="INVITATION", type=click.Path(path_type=Path))
def command(folder: Path, file: Path) -> None:
    """Serve the fleet that sent this invitation."""
    from epc_server.keyholder.folder import KeyholderFolder, read_invitation

    keyholder, invitation = KeyholderFolder.open(folder), read_invitation(file)
    keyholder.join(invitation)
    click.echo(f"It serves the fleet with the key {invitation.fleet.hex()}, at {invitation.broker}.")
    click.echo(f"Next: epc-server keyholder admit {folder} CARD..., then epc-server keyholder start {folder}")
