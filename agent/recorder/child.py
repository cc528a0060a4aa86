"""The recorder's process. It works until its input ends, and tells its progress every second."""

import os
import sys
import threading
from pathlib import Path

import msgspec

from agent.recorder.messages import RESUME, Orders
from agent.recorder.recording import Recording
from fleetlink.io.unit_folder import UnitFolder

PROGRESS_EVERY_S = 1.0


def main() -> None:
    # Not sys.stdin, whose lock a thread that still reads would hold while Python ends.
    commands = open(0, "rb", buffering=0)  # noqa: SIM115
    orders = msgspec.json.decode(commands.readline(), type=Orders)
    running, dismissed = threading.Event(), threading.Event()

    def obey() -> None:
        for line in commands:
            running.set() if line == RESUME else running.clear()
        dismissed.set()

    threading.Thread(target=obey, daemon=True).start()
    answers, sys.stdout = sys.stdout.buffer, sys.stderr  # some adapters' libraries print
    recording = Recording(UnitFolder(Path(sys.argv[1])), orders, running)
    try:
        while not dismissed.is_set() and not recording.is_stuck:
            recording.work(PROGRESS_EVERY_S)
            answers.write(msgspec.json.encode(recording.progress()) + b"\n")
            answers.flush()
    finally:
        recording.close()
    os._exit(0)  # Python's own ending would unload a driver in which a thread still waits


if __name__ == "__main__":
    main()
