import click

from epc_server.folder.fleet import Fleet, fleet_argument
from fleetlink.errors import UserError

ERASE_WITHIN_S = 300.0  # a full log and history are a gigabyte to rewrite


@click.command()
@fleet_argument
@click.argument("name")
def command(fleet: Fleet, name: str) -> None:
    """Erase a revoked car's records and tracks from the fleet's folder."""
    from epc_server.folder.forgotten import FORGOTTEN
    from epc_server.folder.orders import REVOKED, revoked
    from epc_server.runtime.erasure import Erased, erase_from_archives
    from epc_server.runtime.server import give_order
    from fleetlink.wire import unpack

    with fleet.store() as store:
        if name not in revoked(store):
            raise UserError(
                f"{name} is not revoked. First shut it out for good: epc-server revoke {fleet.path} {name}"
                if f"card/{name}" in store
                else f"no car named {name!r} is enrolled in {fleet.path}. See `epc-server status`."
            )
        order = FORGOTTEN + name
        give_order(fleet, {REVOKED + name: b"", order: b""}, lambda: bool(store[order]), ERASE_WITHIN_S)
        erased = unpack(store[order], Erased)
    if erased.problem:
        raise UserError(f"{name} is only partly erased: {erased.problem}. Mend that, and run this again.")
    click.echo(f"Erased {name} from {erased.records:,} stored records and {erased.events:,} logged events.")
    for sentence in erase_from_archives(fleet.path, name, fleet.epc_keys()):
        click.echo(sentence)
    click.echo(
        "Its name and its certificate's serial number stay on the revocation list, to keep it shut out. "
        "What it taught the encoder stays too.\n"
        "Delete its packs, and any backups and reports outside this folder, yourself."
    )
