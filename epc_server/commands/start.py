import asyncio

import click

from epc_server.folder.fleet import Fleet, fleet_argument
from fleetlink.io.cli import set_option
from fleetlink.io.files import sole_use


@click.command()
@fleet_argument
@set_option
def command(fleet: Fleet, overrides: tuple[str, ...]) -> None:
    """Run the EPC, and its broker, until SIGTERM or Ctrl-C."""
    from epc_server.admin.certificates import Authority
    from epc_server.runtime.server import Server

    with sole_use(fleet.path, "EPC"), fleet.store() as store:
        asyncio.run(Server(fleet, store, overrides).serve(lambda name: Authority.load(fleet.keys).lend(name)))
