from pathlib import Path

import click


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.argument("cards", metavar="CARD...", nargs=-1, required=True, type=click.Path(path_type=Path))
def command(folder: Path, cards: tuple[Path, ...]) -> None:
    """Let these cars count towards a group. Take a card only from a real car's keeper, never from the EPC."""
    from epc_server.keyholder.folder import KeyholderFolder

    for card in KeyholderFolder.open(folder).admit(cards):
        click.echo(f"Admitted {card.vehicle}, with the fingerprint {card.fingerprint}.")
