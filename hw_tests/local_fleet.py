"""A whole fleet as real processes on loopback, for the demo, the benchmarks and the system tests."""

import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from agent.runtime.status import Status, unit_status
from agent.samples import Batch
from agent.samples.store.sample_store import SampleStore
from epc_server.admin.creation import create_fleet, enroll
from epc_server.admin.mosquitto import start_command, write_config
from epc_server.folder.fleet import Fleet
from epc_server.folder.status import fleet_status
from fleetlink.config.address import BrokerAddress
from fleetlink.config.model_spec import ModelSpec
from fleetlink.errors import UserError
from fleetlink.io.children import ending_with_us
from fleetlink.io.extras import require
from fleetlink.io.unit_folder import UnitFolder

EPC, BROKER, KEYHOLDER = "epc", "broker", "keyholder"
STOP_WITHIN_S = 20.0

T = TypeVar("T")
Settings = Mapping[str, object]


def free_port(kind: int = socket.SOCK_STREAM) -> int:
    with socket.socket(socket.AF_INET, kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class LocalFleet:
    """Use it in a `with` block, from the main thread. With `mosquitto`, that program is the broker."""

    def __init__(
        self,
        folder: Path,
        model: ModelSpec,
        mosquitto: str | None = None,
        broker: BrokerAddress | None = None,
    ) -> None:
        """`broker` is one that the caller runs."""
        require("amqtt", "prometheus_client")
        self.folder = folder
        self.address = broker or BrokerAddress("127.0.0.1", free_port())
        self.v2v_link = f"udp://lo:{free_port(socket.SOCK_DGRAM)}"
        self.units: dict[str, UnitFolder] = {}
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self._commands: dict[str, list[str]] = {}
        create_fleet(folder / "fleet", model, self.address, embedded=not (mosquitto or broker))
        self.fleet = Fleet.open(folder / "fleet")
        if mosquitto is not None:
            write_config(self.fleet, self.fleet.broker)
            self._commands[BROKER] = [*start_command(self.fleet.broker), mosquitto]

    def __enter__(self) -> "LocalFleet":
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes.values():
            process.terminate()
        for name in list(self.processes):
            self.stop(name)

    def add_car(self, name: str, data: Mapping[str, Batch] | None = None) -> UnitFolder:
        unit = self.units[name] = enroll(self.fleet, name, self.folder / name)
        samples = SampleStore(unit.samples)
        for task, batch in (data or {}).items():
            samples.add(task, unit.model().tasks[task], [batch], test=False)
        samples.close()
        return unit

    def start_epc(self, settings: Settings | None = None) -> None:
        if BROKER in self._commands and BROKER not in self.processes:
            self.start(BROKER)
        self._commands[EPC] = _command("epc_server", "start", str(self.fleet.path), settings=settings or {})
        self.start(EPC)

    def start_car(self, name: str, settings: Settings | None = None) -> None:
        # Here the cars share one machine's cores, so none is to yield to the others.
        busy = {"trainer.priority": "normal", "governor.max_load": 1, "governor.cpu_budget_cores": 1}
        chosen = {"v2v.link": self.v2v_link, **busy, **(settings or {})}
        self._commands[name] = _command(
            "agent", "start", "--home", str(self.units[name].path), settings=chosen
        )
        self.start(name)

    def start_keyholder(self, folder: Path) -> None:
        self._commands[KEYHOLDER] = _command("epc_server", "keyholder", "start", str(folder), settings={})
        self.start(KEYHOLDER)

    def start(self, name: str) -> None:
        """Again, as it was started before."""
        with self.output_file(name).open("ab") as output:
            self.processes[name] = subprocess.Popen(
                self._commands[name],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # Ctrl-C reaches us alone, and we stop them in order
                preexec_fn=ending_with_us(signal.SIGTERM),
            )

    def stop(self, name: str, how: signal.Signals = signal.SIGTERM) -> int:
        """Returns the exit status."""
        process = self.processes.pop(name)
        process.send_signal(how)
        try:
            return process.wait(STOP_WITHIN_S)
        except subprocess.TimeoutExpired:
            process.kill()
            return process.wait()

    def output_file(self, name: str) -> Path:
        return self.folder / f"{name}.log"

    def car_status(self, name: str) -> Status:
        return unit_status(self.units[name])

    def epc_status(self) -> dict[str, Any]:
        return fleet_status(self.fleet)

    def check_running(self) -> None:
        for name, process in self.processes.items():
            if process.poll() is not None:
                raise UserError(f"{name} ended with status {process.returncode}: {self._last_words(name)}")

    def wait_until(self, condition: Callable[[], T], what: str, within_s: float = 180.0) -> T:
        deadline_s = time.monotonic() + within_s
        while not (result := condition()):
            self.check_running()
            if time.monotonic() > deadline_s:
                words = "; ".join(f"{name}: {self._last_words(name)}" for name in self.processes)
                raise UserError(f"waited {within_s:.0f} s in vain for {what}. {words}")
            time.sleep(0.25)
        return result

    def agreed_round(self) -> int | None:
        """The EPC's round, if every running car holds the same encoder."""
        epc = self.epc_status()
        cars = [self.car_status(name) for name in self.units if name in self.processes]
        held = {(each["round"], each["encoder_sha256"]) for each in (epc, *cars)}
        return int(epc["round"]) if len(held) == 1 else None

    def _last_words(self, name: str) -> str:
        return " | ".join(self.output_file(name).read_text(errors="replace").splitlines()[-3:])


def _command(package: str, *arguments: str, settings: Settings) -> list[str]:
    return [
        sys.executable,
        "-m",
        package,
        *arguments,
        *(f"--set={key}={value}" for key, value in settings.items()),
    ]
