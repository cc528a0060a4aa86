"""Child processes that do not outlive their parent."""

import ctypes
import os
import signal
from collections.abc import Callable

_PR_SET_PDEATHSIG = 1  # from linux/prctl.h


def ending_with_us(how: signal.Signals) -> Callable[[], None]:
    """A `preexec_fn`. The kernel sends the signal when the thread that started the child ends."""
    prctl, parent = ctypes.CDLL(None).prctl, os.getpid()

    def arrange() -> None:
        prctl(_PR_SET_PDEATHSIG, int(how))
        if os.getppid() != parent:  # it ended before that call
            os._exit(1)

    return arrange
