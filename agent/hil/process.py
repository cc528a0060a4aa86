"""`vehicle-agent start` with a power switch, and the lines that it logs."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import IO

from fleetlink.errors import UserError
from fleetlink.io.children import ending_with_us
from fleetlink.io.event_log import FILE_NAME
from fleetlink.io.unit_folder import UnitFolder

STOP_WITHIN_S = 15.0


def on_stop_signals(action: Callable[[int], object]) -> None:
    """Ctrl-C, SIGTERM, and a closed terminal unless `nohup` has asked to outlive it."""
    hang_up = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
    for number in (signal.SIGINT, signal.SIGTERM, *hang_up):
        asyncio.get_running_loop().add_signal_handler(number, action, int(number))


class AgentProcess:
    def __init__(
        self,
        unit: UnitFolder,
        settings: Sequence[str],
        console: IO[str] | None,
        on_line: Callable[[bytes], None],
    ) -> None:
        options = [word for setting in settings for word in ("--set", setting)]
        self._command = [sys.executable, "-m", "agent", "start", "--home", str(unit.path), *options]
        self._console = console
        self._on_line = on_line
        self._log_path = unit.logs / FILE_NAME
        self._log: IO[bytes] | None = None
        self._unfinished = b""
        self._process: subprocess.Popen[bytes] | None = None

    def switch(self, on: bool) -> None:
        """Off is SIGKILL: as in a power cut, the agent gets no warning."""
        if on == (self._process is not None):
            return
        self._start() if on else self._kill()
        self._on_line(json.dumps({"event": "power", "on": on}).encode())

    def look(self) -> None:
        """Passes on new lines, and raises if the agent has ended by itself."""
        status = self._process.poll() if self._process else None
        self._follow_log()
        if status is not None:
            how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise UserError(f"the agent ended by itself ({how})")

    def terminate(self) -> None:
        """Blocks until the agent has stopped, or has had time to."""
        if self._process:
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(STOP_WITHIN_S)

    def close(self) -> None:
        self._kill()
        if self._log:
            self._log.close()
            self._log = None

    def _start(self) -> None:
        self._process = subprocess.Popen(
            self._command,
            stdin=subprocess.DEVNULL,
            stdout=self._console,
            stderr=self._console,
            start_new_session=True,  # Ctrl-C is for us, or it would look like a crash
            preexec_fn=ending_with_us(signal.SIGKILL),
        )

    def _kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None
            self._follow_log()

    def _follow_log(self) -> None:
        with suppress(FileNotFoundError):  # not yet written, or just being rotated
            self._log = self._log or self._log_path.open("rb")
            rotated = self._log_path.stat().st_ino != os.fstat(self._log.fileno()).st_ino
            *lines, self._unfinished = (self._unfinished + self._log.read()).split(b"\n")
            for line in filter(None, lines):
                self._on_line(line)
            if rotated:
                self._log.close()
                self._log = None
                self._follow_log()
