"""Child processes that do not outlive their parent."""

import asyncio
import ctypes
import os
import signal
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

IDLE = 19
"""The niceness of a child that yields to everything."""
_PR_SET_PDEATHSIG = 1  # from linux/prctl.h


def ending_with_us(how: signal.Signals) -> Callable[[], None]:
    """A `preexec_fn`. The kernel sends the signal when the thread that started the child ends."""
    return ending_with(os.getpid(), how)


def ending_with(parent: int, how: signal.Signals) -> Callable[[], None]:
    """For a child to call, before or after its exec."""
    prctl = ctypes.CDLL(None).prctl

    def arrange() -> None:
        prctl(_PR_SET_PDEATHSIG, int(how))
        if os.getppid() != parent:  # it ended before that call
            os._exit(1)

    return arrange


async def start_module(
    module: str, *arguments: str | bytes | Path, niceness: int, variables: Mapping[str, str] | None = None
) -> Process:
    """A Python child that computes on one core, with pipes to its input and output."""
    end_with_us = ending_with_us(signal.SIGKILL)

    def before_exec() -> None:
        # Here and not in the child's own code, which may be stopped or interrupted before it runs.
        end_with_us()
        if niceness:
            _give_way(niceness)

    return await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", module, *arguments),
        stdin=PIPE,
        stdout=PIPE,
        env={**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", **(variables or {})},
        start_new_session=True,  # out of reach of the terminal's Ctrl-C
        preexec_fn=before_exec,
    )


def _give_way(niceness: int) -> None:
    os.nice(niceness)
    if niceness == IDLE:
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    # Where the kernel groups by session (autogroup, sched(7)), those two count only inside the group.
    with suppress(OSError):
        Path("/proc/self/autogroup").write_bytes(b"%d" % niceness)
