"""Starts Flower's processes on loopback, and measures them from outside as ours are."""

import json
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import psutil

from agent.benchmark.rehearsal import noise
from agent.samples import Batch
from fleetlink.config.model_spec import ModelSpec
from fleetlink.errors import UserError
from hw_tests.benchmarks.flower import environment
from hw_tests.benchmarks.footprint import ONE_SAMPLE
from hw_tests.benchmarks.plain_torch import PlainLoop
from hw_tests.benchmarks.tap import Tap, bytes_per_round
from hw_tests.benchmarks.targets import Figures
from hw_tests.benchmarks.usage import CpuMeter, family, memory_mib
from hw_tests.benchmarks.workload import MODEL, TASK
from hw_tests.local_fleet import free_port

PEER = ("python", "-m", "hw_tests.benchmarks.flower.peer")
TRAINED_ROUNDS = 3
QUICK_ROUNDS = {"deployment": 3, "legacy": 200}  # seconds of each, since CPU time is sampled
SECAGG_ROUNDS = 2  # the first also starts the run, and is not measured
LOOK_EVERY_S = 0.1
PATIENCE_S = 1800.0

_APP = """\
from hw_tests.benchmarks.flower import {module} as peer

server_app = peer.server_app
client_app = peer.client_app
"""
_PROJECT = """\
[project]
name = "peer"
version = "1.0.0"

[tool.flwr.app]
publisher = "bench"
components = { serverapp = "peer_app:server_app", clientapp = "peer_app:client_app" }
"""
_CONNECTIONS = """\
[superlink]
default = "bench"
bench = {{ address = "127.0.0.1:{port}", insecure = true }}
"""


class Flower:
    def __init__(
        self,
        env: Path,
        home: Path,
        model: ModelSpec,
        hands: Sequence[Mapping[str, Batch]],
        rounds: Sequence[Mapping[str, object]] = (),
        trains_backbone: bool = False,
    ) -> None:
        """`hands` has each client's samples, and `rounds` each round's training settings."""
        self._variables, self.home = environment.variables(env, home), home
        self.processes: list[psutil.Popen] = []
        self.rounds, self._cars = rounds, len(hands)
        home.mkdir()
        plan = {"tasks": list(hands[0]), "model": model, "cars": len(hands), "rounds": rounds}
        (home / "plan.json").write_bytes(msgspec.json.encode(plan | {"trains_backbone": trains_backbone}))
        first = {task: (batch.x, batch.y) for task, batch in hands[0].items()}
        weights = PlainLoop(model, first, trains_backbone).shared()
        _save(home / "encoder.npz", {name: values.numpy() for name, values in weights.items()})
        for number, hand in enumerate(hands):
            arrays = {f"{task}.{axis}": getattr(hand[task], axis) for task in hand for axis in "xy"}
            _save(home / f"car{number}.npz", arrays)

    def __enter__(self) -> "Flower":
        return self

    def __exit__(self, *_: object) -> None:
        for process in [each for started in self.processes for each in family(started.pid)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        for process in self.processes:
            process.wait()

    def start(self, *command: object) -> psutil.Popen:
        with (self.home / "output.log").open("ab") as output:
            process = psutil.Popen(
                list(map(str, command)),
                env=self._variables,
                cwd=self.home,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self.processes.append(process)
        return process

    def wait_until(self, condition: Callable[[], object]) -> None:
        end_s = time.monotonic() + PATIENCE_S
        while not condition():
            if any(process.poll() for process in self.processes) or time.monotonic() > end_s:
                raise self.failure()
            time.sleep(LOOK_EVERY_S)

    def has_finished(self) -> bool:
        closed, replies = len(self.noted("closed")) == len(self.rounds), self.noted("replies")
        if set(replies) - {self._cars} or (closed and len(replies) != len(self.rounds)):
            raise self.failure()
        return closed

    def failure(self) -> UserError:
        return UserError(f"Flower failed: {(self.home / 'output.log').read_text(errors='replace')[-600:]}")

    def noted(self, name: str) -> list[float]:
        path = self.home / f"{name}.txt"
        return list(map(float, path.read_text().split("\n")[:-1])) if path.exists() else []


def measure(mode: str, env: Path, home: Path, samples: list[Batch]) -> Figures:
    port, cars = free_port(), len(samples)
    rounds: list[dict[str, int]] = [{} for _ in range(TRAINED_ROUNDS)]
    rounds += QUICK_ROUNDS[mode] * [ONE_SAMPLE]
    with Flower(env, home, MODEL, [{TASK: batch} for batch in samples], rounds) as flower, Tap(port) as tap:
        address = f"127.0.0.1:{tap.address.port}"
        client = (_deployment if mode == "deployment" else _legacy)(flower, port, address, cars)
        memory: list[tuple[float, float]] = []
        cpu = CpuMeter(process.pid for process in flower.processes)

        def finished() -> bool:
            memory.append((time.time(), memory_mib(client.pid)))
            cpu.sample()
            return flower.has_finished()

        flower.wait_until(finished)
        closed_at_s = flower.noted("closed")
        trained_at_s, quick_at_s = closed_at_s[:TRAINED_ROUNDS], closed_at_s[TRAINED_ROUNDS - 1 :]
        return {
            "memory_mib": {
                "between_rounds": min(mib for at_s, mib in memory if closed_at_s[0] < at_s < closed_at_s[-1]),
                "peak": max(mib for _, mib in memory),
            },
            "round_s": float(np.median(np.diff(trained_at_s))),
            "round_without_training_s": float(np.median(np.diff(quick_at_s))),
            "round_without_training_cpu_s": cpu.per_round_s(quick_at_s),
            "bytes_per_round": bytes_per_round(tap, trained_at_s, cars),
        }


def bytes_sent(
    env: Path, home: Path, model: ModelSpec, hands: Sequence[Mapping[str, Batch]], trains_backbone: bool
) -> dict[str, float]:
    """In the legacy mode, which sends less. Its bytes do not depend on the steps, so a round has one."""
    port, rounds = free_port(), TRAINED_ROUNDS * [{"steps": 1, "batch_size": 2, "optimizer": "adamw"}]
    with Flower(env, home, model, hands, rounds, trains_backbone) as flower, Tap(port) as tap:
        _legacy(flower, port, f"127.0.0.1:{tap.address.port}", len(hands))
        flower.wait_until(flower.has_finished)
        return bytes_per_round(tap, flower.noted("closed"), len(hands))


def secagg_plus(env: Path, home: Path, model: ModelSpec, hands: Sequence[Mapping[str, Batch]]) -> Figures:
    """Only the deployment mode has it. Nothing is trained."""
    port = free_port()
    with Flower(env, home, model, hands, SECAGG_ROUNDS * [ONE_SAMPLE]) as flower, Tap(port) as tap:
        _deployment(flower, port, f"127.0.0.1:{tap.address.port}", len(hands), "secagg_peer")
        cpu = CpuMeter(process.pid for process in flower.processes)

        def finished() -> bool:
            cpu.sample()
            return flower.has_finished()

        flower.wait_until(finished)
        closed_at_s = flower.noted("closed")
        return {
            "round_s": float(np.median(np.diff(closed_at_s))),
            "round_cpu_s": cpu.per_round_s(closed_at_s),
            "bytes_per_round": bytes_per_round(tap, closed_at_s, len(hands)),
        }


def fedavg(env: Path, home: Path, cars: int) -> Figures:
    with Flower(env, home, MODEL, [{TASK: noise(MODEL.tasks[TASK])}]) as flower:
        if flower.start(*PEER, "fedavg", cars).wait():
            raise flower.failure()
    figures: Figures = json.loads((home / "fedavg.json").read_text())
    return figures


def _deployment(flower: Flower, port: int, address: str, cars: int, module: str = "peer") -> psutil.Popen:
    app = flower.home / "app"
    app.mkdir()
    (app / "peer_app.py").write_text(_APP.format(module=module))
    (app / "pyproject.toml").write_text(_PROJECT)
    (flower.home / "config.toml").write_text(_CONNECTIONS.format(port=port))
    local = ("--insecure", "--host", "127.0.0.1", "--port")
    flower.start("flower-superlink", *local, port)
    flower.wait_until(lambda: _listens(port))
    nodes = [
        flower.start(
            "flower-supernode", *local, free_port(), "--superlink", address, f"--node-config=car={car}"
        )
        for car in range(cars)
    ]
    flower.start("flwr", "run", app, "bench")
    return nodes[0]


def _legacy(flower: Flower, port: int, address: str, cars: int) -> psutil.Popen:
    flower.start(*PEER, "legacy_server", f"127.0.0.1:{port}")
    flower.wait_until(lambda: _listens(port))
    clients = [flower.start(*PEER, "legacy_client", address, car) for car in range(cars)]
    return clients[0]


def _save(path: Path, arrays: dict[str, Any]) -> None:
    np.savez(path, **arrays)


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
