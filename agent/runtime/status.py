"""A unit's status. A running daemon answers on a socket in its folder, so that nothing is written."""

import asyncio
import json
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from random import SystemRandom
from typing import Any

from agent.core.settings import VehicleSettings
from agent.core.vehicle import Vehicle
from agent.sensors.position import track_line
from agent.serving.model_watch import ModelWatch
from fleetlink.errors import UserError
from fleetlink.io.files import disk_problem, is_in_use
from fleetlink.io.store import StateStore
from fleetlink.io.unit_folder import UnitFolder
from fleetlink.protocol.geo import Fix

ANSWER_WITHIN_S = 10.0

Status = dict[str, Any]


def describe(car: Vehicle, fix: Fix | None, now_s: float) -> Status:
    position = None if fix is None else track_line(fix)
    return car.status(now_s) | {"running": True, "position": position, "cellular_today": None}


def unit_status(unit: UnitFolder) -> Status:
    with _socket_path(unit) as path, socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(ANSWER_WITHIN_S)
        try:
            connection.connect(str(path))
            with connection.makefile("rb") as answer:
                status: Status = json.load(answer)
            return status
        except (FileNotFoundError, ConnectionError, json.JSONDecodeError):
            return _stored_status(unit)
        except PermissionError:
            raise UserError(
                f"this user may not ask the agent in {unit.path}. Run it as the agent's user."
            ) from None
        except TimeoutError:
            raise UserError(f"the agent in {unit.path} runs, but does not answer.") from None


async def serve_status(unit: UnitFolder, status: Callable[[], Status]) -> None:
    def answer(_reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.write(json.dumps(status()).encode())
        writer.close()

    with _socket_path(unit) as path:
        while True:
            try:
                server = await asyncio.start_unix_server(answer, path)
                break
            except OSError:  # a full or read-only disk
                await asyncio.sleep(ANSWER_WITHIN_S)
        try:
            path.chmod(0o600)  # it tells where the car is
            await asyncio.Future()
        finally:
            server.close()
            with suppress(OSError):
                path.unlink()


def _stored_status(unit: UnitFolder) -> Status:
    with StateStore(unit.state_file) as store, store.snapshot():
        car = Vehicle(unit.identity(), VehicleSettings(), store, SystemRandom())
    # On a disk that cannot be written, a running agent has no socket.
    disk = disk_problem(unit.path)
    running = disk is not None and is_in_use(unit.path)
    frozen = ModelWatch(unit.models).frozen_problem(car.replica.layout.frozen, 0)
    reasons = {
        "the agent to start: `vehicle-agent start`": not running,
        f"a disk that can be written: {disk}": disk,
        f"a remedy: {frozen}": frozen,
    }
    return describe(car, None, 0) | {
        "running": running,
        "waiting_for": [why for why, holds in reasons.items() if holds],
    }


@contextmanager
def _socket_path(unit: UnitFolder) -> Iterator[Path]:
    """By way of a descriptor, since a socket's path may have only 107 bytes."""
    folder = os.open(unit.path, os.O_PATH)
    try:
        yield Path(f"/proc/self/fd/{folder}/status.sock")
    finally:
        os.close(folder)
