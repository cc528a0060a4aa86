"""SUMO in a child process: libsumo allows one simulation a process, and this way it has its own core."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fleetlink.errors import UserError
from fleetlink.io.extras import require
from hw_tests.mobility.poses import Frames, Map


@dataclass(frozen=True)
class SumoDrive:
    road: Path | str
    """A .sumocfg, or the name of a generated road."""
    cars: int
    seed: int
    grid_m: float = 1200.0

    def start(self) -> tuple[Map, Frames]:
        require("libsumo")
        messages = self._messages()
        return next(messages), messages

    def _messages(self) -> Generator[Any, None, None]:
        with (
            tempfile.TemporaryDirectory(prefix="vehicle-hil-") as scratch,
            tempfile.TemporaryFile() as output,
        ):
            reading, writing = os.pipe()
            command = [sys.executable, "-m", "hw_tests.mobility.sumo_process", str(writing), scratch]
            child = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=output, stderr=output, pass_fds=[writing]
            )
            os.close(writing)
            try:
                assert child.stdin
                with child.stdin:
                    pickle.dump(self, child.stdin)
                with os.fdopen(reading, "rb") as pipe:
                    while pipe.peek(1):
                        message = pickle.load(pipe)
                        if isinstance(message, UserError):
                            raise message
                        yield message
                child.wait()
                output.seek(0)
                raise UserError(
                    f"SUMO cannot run {self.road}: {_cause(output.read().decode(errors='replace'))}"
                )
            finally:
                child.kill()
                child.wait()


def _cause(output: str) -> str:
    lines = output.strip().splitlines() or ["it stopped without a message"]
    errors = [line.removeprefix("Error: ") for line in lines if line.startswith("Error: ")]
    return " ".join(errors[:2]) or lines[-1]
