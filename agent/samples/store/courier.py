"""Takes one process's samples to the store: at once into the inbox, and from there by a thread."""

import logging
import os
import threading
from contextlib import suppress
from pathlib import Path

from agent.samples.batch import Batch
from agent.samples.store.form import Form
from agent.samples.store.inbox import InboxFile, empty_inbox, inbox_bytes
from fleetlink.errors import UserError

MAX_INBOX_BYTES = 256 << 20  # a store that is locked or damaged must not let the inbox fill the disk
_LOCK_WAIT_S = 5.0

log = logging.getLogger(__name__)

# A child that inherits an open SQLite connection can damage the store, so a fork waits for it to close.
_storing = threading.Lock()
os.register_at_fork(
    before=_storing.acquire, after_in_parent=_storing.release, after_in_child=_storing.release
)


class Courier:
    """Threads do not survive a fork, so a child needs one of its own."""

    def __init__(self, folder: Path, task: str, interval_s: float) -> None:
        self.pid = os.getpid()
        self.problem: str | None = None
        self._folder, self._task, self._interval_s = folder, task, interval_s
        self._files: dict[Form, InboxFile] = {}
        self._waiting_bytes = inbox_bytes(folder)
        self._closed = False
        self._lock = threading.Lock()  # never held while the store is written
        # Not a daemon thread: a multiprocessing child joins its threads, but runs no `atexit` functions.
        with suppress(RuntimeError):  # Python is shutting down. The agent will empty the inbox
            threading.Thread(target=self._run, name=f"samples-{task}", daemon=False).start()

    def put(self, form: Form, batch: Batch) -> bool:
        with self._lock:
            if self._waiting_bytes > MAX_INBOX_BYTES:
                self._report(self.problem or "they come faster than the store takes them")
                return False
            if form not in self._files:
                self._files[form] = InboxFile(self._folder, self._task, form)
            try:
                self._waiting_bytes += self._files[form].append(batch)
            except OSError as error:
                self._report(f"cannot write in {self._folder}: {error.strerror}")
                return False
        return True

    def close(self) -> None:
        self._closed = True
        self._store()

    def _run(self) -> None:
        main, running = threading.main_thread(), True
        while running:
            main.join(self._interval_s)  # returns early when the program ends
            running = main.is_alive()
            if self._closed:
                return
            self._store()

    def _store(self) -> None:
        if not self._waiting_bytes:
            return
        try:
            with _storing:
                empty_inbox(self._folder, _LOCK_WAIT_S)
            problem = None
        except (UserError, OSError) as error:
            problem = str(error)
        with self._lock:
            self._waiting_bytes = inbox_bytes(self._folder)
        self._report(problem)

    def _report(self, problem: str | None) -> None:
        if problem and problem != self.problem:
            log.warning("samples for %s are not reaching the store: %s", self._task, problem)
        self.problem = problem
