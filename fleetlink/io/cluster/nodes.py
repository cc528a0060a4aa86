"""Dask's scheduler or one worker, in this process. As a program, it reads its orders on standard input."""

import asyncio
import json
import logging
import signal
import sys
from typing import Any

import dask.config
from distributed import Scheduler, Worker

from fleetlink.config.address import bracketed
from fleetlink.io.children import ending_with
from fleetlink.io.cluster.joining import Cluster

_SETTINGS = {
    "scheduler.http.routes": [],
    "worker.http.routes": [],
    "scheduler.worker-ttl": "60s",  # a silent machine holds its jobs this long; Dask waits 5 minutes
    "scheduler.active-memory-manager.start": False,  # it drops copies of data, which are then sent again
    # What only feeds the dashboard, and costs an idle process several percent of a core.
    "worker.profile.enabled": False,
    "admin.tick.interval": "1s",
    "admin.system-monitor.interval": "5s",
}
# Dask has no switch for its HTTP server. It gets no routes and a port on loopback, which `_serve` closes.
_NO_HTTP: dict[str, Any] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}


async def run_scheduler(cluster: Cluster) -> None:
    _configure()
    await _serve(Scheduler(port=cluster.port, **_listening(cluster, cluster.host)))


async def run_worker(cluster: Cluster, host: str) -> None:
    """It waits for the scheduler, runs one job at a time, and ends when the scheduler is lost."""
    _configure()
    await _serve(Worker(cluster.address, nthreads=1, memory_limit=0, **_listening(cluster, host)))


def _configure() -> None:
    dask.config.set({f"distributed.{name}": value for name, value in _SETTINGS.items()})


def _listening(cluster: Cluster, host: str) -> dict[str, Any]:
    return {"host": bracketed(host), "protocol": "tls", "security": cluster.security(), **_NO_HTTP}


async def _serve(node: Any) -> None:
    async with node:
        node.http_server.stop()
        await node.finished()


if __name__ == "__main__":
    orders = json.load(sys.stdin)
    ending_with(orders["parent"], signal.SIGKILL)()
    logging.getLogger("distributed").setLevel(orders["log_level"])
    joined = Cluster(**orders["cluster"])
    asyncio.run(run_worker(joined, orders["worker_host"]) if orders["worker_host"] else run_scheduler(joined))
