import click

from epc_server.folder.fleet import Fleet, fleet_argument


@click.command()
@fleet_argument
def command(fleet: Fleet) -> None:
    """Go on training after `pause`."""
    from epc_server.core.plateau import stored_converged_round
    from epc_server.folder.history import fleet_replica
    from epc_server.folder.orders import PAUSED
    from epc_server.folder.state import why_finished
    from epc_server.runtime.server import give_order

    with fleet.store() as store:
        was_paused = PAUSED in store
    give_order(fleet, {PAUSED: None})
    with fleet.store() as store, store.snapshot():
        finished = why_finished(fleet_replica(store), stored_converged_round(store))
    if finished:
        raise click.ClickException(f"the fleet has finished, and does not learn on: {finished}.")
    click.echo("Resumed." if was_paused else "The fleet was not paused. See `epc-server status`.")
