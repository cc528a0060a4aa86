import click

from epc_server.folder.fleet import Fleet, fleet_argument


@click.command()
@fleet_argument
def command(fleet: Fleet) -> None:
    """Stop training on every car, until `resume`."""
    from epc_server.folder.orders import PAUSED
    from epc_server.runtime.server import give_order

    give_order(fleet, {PAUSED: b""})
    click.echo("Paused.")
