from pathlib import Path

import click

from agent.home import home_option
from fleetlink.errors import UserError
from fleetlink.io.unit_folder import UnitFolder


@click.command()
@home_option
@click.option("--out", required=True, metavar="FILE", type=click.Path(path_type=Path), help="The card.")
def command(unit: UnitFolder, out: Path) -> None:
    """Make a new mask key here, and a card by which the keyholder admits it."""
    import msgspec

    from agent.settings import load_settings
    from fleetlink.io.unit_keys import new_mask_card

    if not (keyholder := load_settings(unit).masking.keyholder):
        raise UserError(
            f"{unit.settings_file} names no keyholder. Under [masking], set keyholder to the key that "
            "`epc-server keyholder init` printed."
        )
    with out.open("wb") as file:  # first, so that a wrong path does not cost the key in use
        card = new_mask_card(unit, bytes.fromhex(keyholder))
        file.write(msgspec.json.encode(card) + b"\n")
    click.echo(f"The card's fingerprint is {card.fingerprint}. A running agent uses the key after a restart.")
    click.echo(
        f"Next, at the keyholder, and not by way of the EPC: epc-server keyholder admit DIR {out.name}"
    )
