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
    import secrets

    import msgspec

    from agent.settings import load_settings
    from fleetlink.io.files import write_atomically
    from fleetlink.security.identity import SECRET_BYTES, Keys
    from fleetlink.security.masks import MaskCard

    if not (keyholder := load_settings(unit).masking.keyholder):
        raise UserError(
            f"{unit.settings_file} names no keyholder. Under [masking], set keyholder to the key that "
            "`epc-server keyholder init` printed."
        )
    # Always a new one, since a key that came with the enrolment could be known at the EPC.
    identity, keys = unit.identity(with_masks=False), Keys(secrets.token_bytes(SECRET_BYTES))
    card = MaskCard(identity.name, keys.exchange_key, identity.credentials.epc_key, bytes.fromhex(keyholder))
    out.write_bytes(msgspec.json.encode(card) + b"\n")
    write_atomically(unit.mask_secret_file, keys.secret, 0o600)
    click.echo(f"The card's fingerprint is {card.fingerprint}. A running agent uses the key after a restart.")
    click.echo(
        f"Next, at the keyholder, and not by way of the EPC: epc-server keyholder admit DIR {out.name}"
    )
