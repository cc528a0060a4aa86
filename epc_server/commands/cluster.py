import asyncio
import logging
import os
import signal
from contextlib import suppress
from pathlib import Path

import click

from fleetlink.errors import UserError

_key_option = click.option(
    "--key", required=True, metavar="FILE", type=click.Path(path_type=Path), help="The cluster key."
)


@click.group()
def command() -> None:
    """Run a Dask cluster for intake workers or the bench."""


@command.command("make-key")
@click.argument("file", type=click.Path(path_type=Path))
def make_key(file: Path) -> None:
    """Write a new cluster key. Whoever has it can run code on every machine of the cluster."""
    from fleetlink.io.cluster.key import new_key
    from fleetlink.io.files import write_atomically

    if file.exists():
        raise UserError(f"{file} already exists. Choose another path, or delete it to replace the key.")
    if not file.parent.is_dir():
        raise UserError(f"{file.parent} is not a folder. Make it first.")
    write_atomically(file, new_key().encode(), 0o600)
    click.echo(f"Wrote {file}. Copy it to each machine of the cluster, and never to a car.")


@command.command()
@click.argument("address")
@_key_option
def scheduler(address: str, key: Path) -> None:
    """Run the scheduler at ADDRESS, tls://HOST:PORT, until SIGTERM or Ctrl-C."""
    from fleetlink.io.cluster.joining import Cluster
    from fleetlink.io.cluster.nodes import run_scheduler
    from fleetlink.io.cluster.processes import free_port

    cluster = Cluster.at(address, key)
    free_port(cluster.host, cluster.port)
    logging.getLogger("distributed").setLevel(logging.WARNING)
    click.echo(f"Scheduler at {cluster.address}")

    async def until_stopped() -> None:
        running = asyncio.ensure_future(run_scheduler(cluster))
        for stop in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(stop, running.cancel)
        with suppress(asyncio.CancelledError):
            await running

    asyncio.run(until_stopped())


@command.command()
@click.argument("address")
@_key_option
@click.option("--host", required=True, help="This machine's address, as the other machines reach it.")
@click.option("--count", type=click.IntRange(1), help="Worker processes. The default is one a core.")
def workers(address: str, key: Path, host: str, count: int | None) -> None:
    """Run workers for the scheduler at ADDRESS, until SIGTERM or Ctrl-C. One that ends is started again."""
    from fleetlink.io.cluster.joining import Cluster, one_host
    from fleetlink.io.cluster.processes import free_port, running_workers

    cluster = Cluster.at(address, key)
    free_port(one_host(host))
    cluster.join().close()  # a worker would wait in silence for a wrong address
    count = count or len(os.sched_getaffinity(0))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), running_workers(cluster, host, count, logging.ERROR):
        click.echo(f"Workers on {host} for {cluster.address}: {count}")
        signal.pause()
