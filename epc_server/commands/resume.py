import click

from epc_server.folder.fleet import Fleet, fleet_argument


@click.command()
@fleet_argument
def command(fleet: Fleet) -> None:
    """Go on training after `pause`."""
    from epc_server.folder.orders import PAUSED
    from epc_server.runtime.server import give_order

    give_order(fleet, {PAUSED: None})
    click.echo("Resumed.")
