import asyncio
from pathlib import Path

import click

from fleetlink.io.files import sole_use
from fleetlink.io.store import StateStore


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
def command(folder: Path) -> None:
    """Run the keyholder until SIGTERM or Ctrl-C."""
    from epc_server.keyholder.folder import KeyholderFolder
    from epc_server.keyholder.service import Service

    keyholder = KeyholderFolder.open(folder)
    with sole_use(keyholder.path, "keyholder"), StateStore(keyholder.state_file) as store:
        asyncio.run(Service(keyholder, store).serve())
