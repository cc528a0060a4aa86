"""Dask's processes on this machine. One that ends is started again, and none outlives its parent."""

import json
import logging
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict

from fleetlink.errors import UserError
from fleetlink.io.cluster.joining import Cluster
from fleetlink.io.cluster.key import new_key
from fleetlink.io.extras import require

LOOPBACK = "127.0.0.1"
_RESTART_AFTER_S = 1.0


@contextmanager
def local_cluster(workers: int) -> Iterator[Cluster]:
    """A scheduler and workers on loopback, with a key of their own. It does not wait for them to start."""
    cluster = Cluster(LOOPBACK, free_port(LOOPBACK), new_key())
    quiet = logging.CRITICAL  # the client hears of every failure, and words it
    with closing(_Node(cluster, None, quiet)), running_workers(cluster, LOOPBACK, workers, quiet):
        yield cluster


@contextmanager
def running_workers(cluster: Cluster, host: str, count: int, log_level: int) -> Iterator[None]:
    """`host` is this machine's address, at which the others reach these workers."""
    with ExitStack() as stack:
        for _ in range(count):
            stack.enter_context(closing(_Node(cluster, host, log_level)))
        yield


def free_port(host: str, port: int = 0) -> int:
    """That port, or any, if this machine can listen there."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        with socket.create_server((host, port), family=family) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        where = f"{host}, port {port}" if port else host
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise UserError(f"cannot listen on {where}: {cause}. Give a free address of this machine.") from None


class _Node:
    """A worker at `worker_host`, or with none the scheduler."""

    def __init__(self, cluster: Cluster, worker_host: str | None, log_level: int) -> None:
        require("distributed")
        orders = {"cluster": asdict(cluster), "worker_host": worker_host, "log_level": log_level}
        orders["parent"] = os.getpid()
        self._orders = json.dumps(orders).encode()  # through a pipe, since anyone can read a command line
        self._closed = threading.Event()
        self._starting = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._keeper = threading.Thread(target=self._keep, daemon=True)
        self._keeper.start()

    def close(self) -> None:
        with self._starting:
            self._closed.set()
            if self._process:
                self._process.kill()
        self._keeper.join()

    def _keep(self) -> None:
        while not self._closed.is_set():
            with suppress(OSError):  # no memory or process is to be had just now
                with self._starting:
                    if self._closed.is_set():
                        return
                    self._process = _start()
                self._process.communicate(self._orders)
            self._closed.wait(_RESTART_AFTER_S)


def _start() -> "subprocess.Popen[bytes]":
    """With no `preexec_fn`, which can deadlock in the child when several threads start processes."""
    return subprocess.Popen(
        [sys.executable, "-m", "fleetlink.io.cluster.nodes"],
        stdin=subprocess.PIPE,
        env={**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        start_new_session=True,  # out of reach of the terminal's Ctrl-C
    )
