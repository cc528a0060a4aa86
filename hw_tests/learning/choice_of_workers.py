"""The options that say where a command's training runs."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import click

from fleetlink.errors import UserError
from fleetlink.io.cluster.joining import Cluster
from fleetlink.io.cluster.processes import local_cluster
from fleetlink.io.extras import naming_extra, require

F = TypeVar("F", bound=Callable[..., Any])
_START_WITHIN_S = 120


def worker_options(command: F) -> F:
    options = [
        click.option(
            "--workers", type=click.IntRange(1), help="Training processes. The default is one a core."
        ),
        click.option(
            "--cluster",
            metavar="local|ADDRESS",
            help="Train on a Dask cluster: a new one, or tls://HOST:PORT.",
        ),
        click.option(
            "--cluster-key", metavar="FILE", type=click.Path(path_type=Path), help="That address's key."
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@contextmanager
def chosen_workers(workers: int | None, cluster: str | None, key: Path | None) -> Iterator[int | Cluster]:
    count = workers or len(os.sched_getaffinity(0))
    is_local = cluster is not None and cluster.strip().lower() == "local"
    if key and (cluster is None or is_local):
        raise UserError("--cluster-key is for --cluster ADDRESS.")
    if cluster is None:
        yield count
        return
    with naming_extra("cluster"):
        require("distributed")
    if is_local:
        with local_cluster(count) as started:
            with started.join() as client:
                client.wait_for_workers(count, _START_WITHIN_S)
            yield started
    elif workers:
        raise UserError("a running cluster has its own workers. Leave out --workers.")
    elif key is None:
        raise UserError("--cluster ADDRESS needs --cluster-key FILE, the key that its scheduler was given.")
    else:
        yield Cluster.at(cluster, key)
