import click

from epc_server.folder.fleet import Fleet, fleet_argument
from fleetlink.errors import UserError


def _round_or_auto(_context: object, _parameter: object, written: str) -> int | None:
    text = written.strip().lower()
    if text != "auto" and not (text.isascii() and text.isdecimal() and len(text) < 16):
        raise click.BadParameter(f"{written!r} is neither a round's number nor auto.")
    return None if text == "auto" else int(text)


@click.command()
@fleet_argument
@click.argument("number", metavar="ROUND|auto", callback=_round_or_auto)
@click.option("--car", "cars", multiple=True, metavar="NAME", help="Only this car.  [default: every car]")
def command(fleet: Fleet, number: int | None, cars: tuple[str, ...]) -> None:
    """Make cars serve one round, whatever it scores. Learning goes on.

    With auto, they choose for themselves again.
    """
    from epc_server.folder.history import kept_version
    from epc_server.folder.orders import RELEASED, releases, revoked
    from epc_server.runtime.server import give_order
    from fleetlink.protocol.serving import EVERY_CAR
    from fleetlink.wire import pack

    with fleet.store() as store, store.snapshot():
        replica, version, _ = kept_version(store, number)
        earlier, stored = releases(store), [key for key in store if key.startswith(RELEASED)]
        for name in cars:
            if f"card/{name}" not in store or name in revoked(store):
                raise UserError(f"no car named {name!r} takes part in {fleet.path}. See `epc-server status`.")
    if version.seed is None and version.trial not in (replica.version.trial, *replica.policy.seeds):
        raise UserError(
            f"round {number} is of an earlier trial, and does not record that trial's class anchors."
        )
    pick = None if number is None else version.pick
    # For a car, auto is an order only while it exempts the car from a release to all.
    order = pack(pick) if pick or (cars and EVERY_CAR in earlier) else None
    ended = {} if cars else dict.fromkeys(stored)
    give_order(fleet, ended | {RELEASED + name: order for name in cars or [EVERY_CAR]})
    whom = ", ".join(cars) or "Every car"
    if pick is None:
        click.echo(f"{whom} will choose what to serve again.")
    else:
        untrained = " That round is untrained." * (version.step == 0)
        click.echo(f"{whom} will serve round {number} until `epc-server release FLEET auto`.{untrained}")
