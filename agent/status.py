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

from msgspec import to_builtins

from agent.core.settings import VehicleSettings
from agent.core.vehicle import Vehicle
from agent.core.waiting import waiting_for
from agent.position import track_line
from fleetlink.errors import UserError
from fleetlink.geo import distance_m
from fleetlink.io.files import disk_problem, is_in_use
from fleetlink.io.store import StateStore
from fleetlink.io.unit_folder import UnitFolder
from fleetlink.standing import DOUBTS, describe_served

ANSWER_WITHIN_S = 10.0

Status = dict[str, Any]


def describe(car: Vehicle, now_s: float) -> Status:
    fix, answered_at_s, progress = car.vib.fix, car.uplink.answered_at_s, car.learner.progress
    doubt = car.line.version.doubts.get(car.name)
    return {
        "name": car.name,
        "running": True,
        "role": car.election.role,
        "head": car.election.head,
        "members": sorted(car.election.members),
        "round": car.line.version.number,
        "encoder_sha256": car.line.version.sha256.hex(),
        "waiting_for": waiting_for(car, now_s),
        "position": None if fix is None else track_line(fix),
        "neighbours": {
            name: {
                "role": each.hello.role,
                "distance_m": None if fix is None else round(distance_m(fix, each.fix)),
            }
            for name, each in sorted(car.vib.neighbours.items())
        },
        "online": car.uplink.online,
        "epc_answered_s_ago": None if answered_at_s is None else round(now_s - answered_at_s, 1),
        "training": car.learner.busy,
        "updates_trained": progress.updates_trained,
        "served": describe_served(car.serving.served, progress.scores, progress.scored_round),
        "scores": to_builtins(progress.scores),
        "scored_round": progress.scored_round if progress.scores else None,
        "problems": [DOUBTS[doubt.reason]] if doubt and doubt.reason in DOUBTS else [],
        "privacy": _privacy(car),
        "rounds_cut_off": car.drift.rounds,
        "bytes": car.conditions.link_bytes,
        "cellular_today": None,
        "dropped": dict(car.drops.totals),
    }


def _privacy(car: Vehicle) -> dict[str, Any] | None:
    ledger = car.learner.ledger
    spent, settings = ledger.spent, ledger.settings
    if settings is None and not spent.charges:
        return None
    return {
        "epsilon": spent.epsilon,
        "delta": spent.delta or (settings and settings.delta),
        "budget": settings and settings.epsilon,
        "rounds": spent.rounds,
        "used_up": ledger.is_used_up,
        "unprotected_rounds": car.learner.progress.unprotected_rounds,
    }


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
    reasons = {
        "the agent to start: `vehicle-agent start`": not running,
        f"a disk that can be written: {disk}": disk,
    }
    return describe(car, 0) | {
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
