"""Training and scoring on every core. Each job is a pure function, so their number changes no bit."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any, Generic, TypeVar

from fleetlink.errors import UserError

T = TypeVar("T")
_DIED = "a training process died, perhaps for lack of memory. Run again with fewer --workers."


class Pending(Generic[T]):
    def __init__(self, future: "Future[T]") -> None:
        self._future = future

    @property
    def ready(self) -> bool:
        return self._future.done()

    def result(self) -> T:
        try:
            return self._future.result()
        except BrokenProcessPool:
            raise UserError(_DIED) from None

    def __reduce__(self) -> tuple[Any, ...]:
        """A checkpoint waits for the result."""
        return _finished, (self.result(),)


def _finished(result: T) -> Pending[T]:
    future: Future[T] = Future()
    future.set_result(result)
    return Pending(future)


class Workers:
    """With a count of 0, jobs run at once in this process."""

    def __init__(self, count: int, scratch: Path) -> None:
        self.count = count
        self.scratch = scratch
        """A folder for what all the workers read."""
        spawn = multiprocessing.get_context("spawn")  # torch does not survive a fork
        self._pool = ProcessPoolExecutor(count, spawn, _become_worker) if count else None

    def start(self, job: Callable[..., T], *arguments: Any) -> Pending[T]:
        if self._pool is None:
            return _finished(as_on_a_unit(job, *arguments))
        # This may start a worker, which inherits the mask and so survives a Ctrl-C while it loads.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            return Pending(self._pool.submit(as_on_a_unit, job, *arguments))
        except BrokenProcessPool:
            raise UserError(_DIED) from None
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def start_here(self, job: Callable[..., T], *arguments: Any) -> Pending[T]:
        """For a job that writes to this machine's disk."""
        return self.start(job, *arguments)

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)


def as_on_a_unit(job: Callable[..., T], *arguments: Any) -> T:
    import torch

    from fleetlearn.training.process import prepare_for_training

    prepare_for_training()
    try:
        return job(*arguments)
    finally:
        torch.set_flush_denormal(False)  # the cores may share this process, and their bits must not change


def _become_worker() -> None:
    os.setpgrp()  # a signal is for the bench, which still needs our results for its checkpoint
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
