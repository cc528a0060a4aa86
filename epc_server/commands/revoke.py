import click

from epc_server.folder.fleet import Fleet, fleet_argument
from fleetlink.config.address import BrokerAddress
from fleetlink.errors import UserError


@click.command()
@fleet_argument
@click.argument("name")
def command(fleet: Fleet, name: str) -> None:
    """Shut a car out of the fleet for good."""
    from epc_server.admin import nats
    from epc_server.admin.mosquitto import reload_mosquitto, write_config
    from epc_server.folder.orders import KEYHOLDER_KEY, REVOKED
    from epc_server.runtime.server import give_order

    with fleet.store() as store:
        if f"card/{name}" not in store:
            raise UserError(f"no car named {name!r} is enrolled in {fleet.path}. See `epc-server status`.")
        has_keyholder = KEYHOLDER_KEY in store
    give_order(fleet, {REVOKED + name: b""})
    click.echo(f"Revoked {name}. The EPC and the other cars ignore it from now on.")
    if has_keyholder:
        click.echo(f"Have the keyholder delete cars/{name}.card, or its key still counts towards a group.")
    broker = fleet.settings().broker
    if BrokerAddress.parse(broker.address).nodes:
        click.echo(f"To bar it from the broker: {nats.TO_UPDATE}")
    elif not broker.embedded:
        write_config(fleet, fleet.broker)
        click.echo(
            "Mosquitto has been told to bar it too."
            if reload_mosquitto(fleet.broker)
            else f"To bar it from the broker, give Mosquitto the new files in {fleet.broker} and a SIGHUP."
        )
