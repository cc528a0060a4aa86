"""Where the dashboard's answers are worked out: in the EPC's process, or for a large fleet in another.

Reading 100,000 cars takes seconds, and on a thread of the EPC it would take the interpreter from the rounds.
"""

import os
import pickle
import sqlite3
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

from epc_server.dashboard.state import Answer, Readings
from epc_server.folder.fleet import Fleet
from epc_server.folder.listing import WHOLE_FOR_PEOPLE
from fleetlink.errors import UserError

NICENESS = 10


class LiveState:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._here: Readings | None = Readings(fleet)
        """None once the fleet has been found to be large."""
        self._reader: subprocess.Popen[bytes] | None = None
        self._asking = threading.Lock()

    def answer(self, path: str, query: Mapping[str, str]) -> Answer:
        if self._here and self._is_large():
            self._here = None
        if here := self._here:
            return here.answer(path, query)
        with self._asking:
            try:
                return self._ask(path, query)
            except (OSError, EOFError, pickle.UnpicklingError):
                self.close()
                problem = "The process that reads the fleet has ended. The next request starts another."
                return Answer(problem, status=HTTPStatus.SERVICE_UNAVAILABLE)

    def start_over(self) -> None:
        """After the log was rewritten. It waits for no reading."""
        self._here = self._here and Readings(self._fleet)
        self.close()

    def close(self) -> None:
        reader, self._reader = self._reader, None
        if reader:
            reader.kill()
            threading.Thread(target=reader.wait, daemon=True).start()

    def _is_large(self) -> bool:
        with suppress(UserError, OSError, sqlite3.Error), self._fleet.store() as store:
            return store.count_under("card/") > WHOLE_FOR_PEOPLE
        return False  # the reading will say what is wrong

    def _ask(self, path: str, query: Mapping[str, str]) -> Answer:
        reader = self._reader = self._reader or subprocess.Popen(
            [sys.executable, "-m", __name__, self._fleet.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        )
        assert reader.stdin and reader.stdout
        reader.stdin.write(pickle.dumps((path, query)))
        reader.stdin.flush()
        answer: Answer = pickle.load(reader.stdout)
        return answer


def _serve(fleet: Fleet) -> None:
    """Until the EPC's end of the pipes closes, however it ends."""
    os.setpgrp()  # out of reach of the terminal's Ctrl-C
    os.nice(NICENESS)
    readings = Readings(fleet, is_slow=True)
    with suppress(EOFError, BrokenPipeError):
        while True:
            sys.stdout.buffer.write(pickle.dumps(readings.answer(*pickle.load(sys.stdin.buffer))))
            sys.stdout.buffer.flush()
    os._exit(0)


if __name__ == "__main__":
    _serve(Fleet(Path(sys.argv[1])))
