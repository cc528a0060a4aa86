import click

from epc_server.folder.fleet import Fleet, fleet_argument


@click.command()
@fleet_argument
@click.argument("number", metavar="ROUND", type=click.IntRange(0))
def command(fleet: Fleet, number: int) -> None:
    """Return the fleet, and what its cars serve, to an earlier encoder, under a new round number."""
    from epc_server.core.commands import RESTART
    from epc_server.folder.history import kept_version
    from epc_server.folder.orders import PAUSED, RestartOrder, releases
    from epc_server.runtime.server import give_order
    from fleetlink.weights.layout import pack_parts
    from fleetlink.wire import pack

    with fleet.store() as store, store.snapshot():
        replica, version, encoder = kept_version(store, number)
        released = any(releases(store).values())
    if version.trial != replica.version.trial:
        raise click.ClickException(
            f"round {number} belongs to an earlier trial, whose seed the cars no longer use. "
            "`epc-server release` can make them serve it."
        )
    stopped = not replica.is_learning
    order = pack(RestartOrder(pack_parts(encoder), version.step, learnt=version.learnt))
    give_order(fleet, {RESTART: order} | ({PAUSED: b""} if stopped else {}))
    with fleet.store() as store, store.snapshot():
        new = kept_version(store, None)[1].rollback
    click.echo(
        f"Round {new} has round {number}'s encoder ({version.sha256.hex()[:12]}), and the cars will serve it."
    )
    if released:
        click.echo("Cars that were given a release keep that, until `epc-server release FLEET auto`.")
    click.echo(
        "Learning had stopped, and stays paused until `epc-server resume`."
        if stopped
        else "Learning goes on from it."
    )
