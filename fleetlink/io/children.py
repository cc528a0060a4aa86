"""Child processes that do not outlive their parent."""

import ctypes
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_PR_SET_PDEATHSIG = 1  # from linux/prctl.h


def ending_with_us(how: signal.Signals) -> Callable[[], None]:
    """A `preexec_fn`. The kernel sends the signal when the thread that started the child ends."""
    prctl, parent = ctypes.CDLL(None).prctl, os.getpid()

    def arrange() -> None:
        prctl(_PR_SET_PDEATHSIG, int(how))
        if os.getppid() != parent:  # it ended before that call
            os._exit(1)

    return arrange


def yield_to_everything() -> None:
    os.nice(19)
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    # Where the kernel groups by session (autogroup, sched(7)), those two count only inside the group.
    with suppress(OSError):
        Path("/proc/self/autogroup").write_bytes(b"19")
