"""Inference in the user's own process, always with the newest model that the agent has published."""

import itertools
import logging
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from agent.serving.inference import ServedModel, predict_together
from agent.serving.inputs import Inputs
from agent.serving.sessions import PROVIDERS
from fleetlink.errors import UserError

_CHECK_S = 0.25
_RETRY_CHECKS = 20


class Predictor:
    """Reads nothing but `home`/models, needs no running agent, and may be called from several threads.

    With a list of tasks, `predict`, `model`, `round`, `trained` and `classes` each give a dict by task.
    """

    def __init__(
        self,
        home: Path | str,
        task: str | Sequence[str],
        *,
        providers: Sequence[str] = PROVIDERS,
        threads: int = 1,
        check_s: float = _CHECK_S,
    ) -> None:
        self._task = task if isinstance(task, str) else None
        tasks, folder = [task] if isinstance(task, str) else task, Path(home).expanduser().absolute()
        if not tasks:
            raise UserError("the list of tasks is empty. Name at least one.")
        load = partial(ServedModel, providers=providers, threads=threads)
        self._files = {name: _ServedFile(_model_file(folder, name), load, check_s) for name in tasks}
        self._closed = threading.Event()
        watch = (weakref.ref(self), self._closed, check_s / len(self._files))
        threading.Thread(target=_watch, args=watch, name=f"{'-'.join(tasks)}-model", daemon=True).start()

    def predict(self, x: Inputs) -> Any:
        """The task kind's answers for N samples, such as N×classes probabilities or N×H×W masks."""
        return self.model.predict(x) if self._task is not None else predict_together(self.model, x)

    @property
    def model(self) -> Any:
        """The `ServedModel` in use. Hold it for a call if you need to know which round answered."""
        return self._by_task(lambda model: model)

    @property
    def round(self) -> Any:
        return self._by_task(lambda model: model.round)

    @property
    def trained(self) -> Any:
        return self._by_task(lambda model: model.trained)

    @property
    def classes(self) -> Any:
        return self._by_task(lambda model: model.classes)

    @property
    def provider(self) -> str:
        return ", ".join(sorted({file.model.provider for file in self._files.values()}))

    def close(self) -> None:
        """Stops looking for new models."""
        self._closed.set()

    def __enter__(self) -> "Predictor":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _by_task(self, value: Callable[[ServedModel], object]) -> Any:
        values = {task: value(file.model) for task, file in self._files.items()}
        return values if self._task is None else values[self._task]


class _ServedFile:
    def __init__(self, path: Path, load: Callable[[Path], ServedModel], check_s: float) -> None:
        self._path, self._load, self._check_s = path, load, check_s
        self._failure: tuple[object, float] = None, 0
        self._stamp = _stamp(path)
        self.model = load(path)
        self._replaced: ServedModel | None = None

    def refresh(self) -> None:
        """Whatever goes wrong, the model in memory serves on, and the file is tried again."""
        self._replaced = None  # freed here, a while later, so that no frame pays for it
        try:
            stamp = _stamp(self._path)
        except OSError:
            return
        failed, retry_at_s = self._failure
        if stamp == self._stamp or (stamp == failed and time.monotonic() < retry_at_s):
            return
        try:
            fresh = self._load(self._path)
        except Exception as error:  # such as a GPU that is short of memory for a moment
            if stamp != failed:
                logging.getLogger(__name__).warning("round %d serves on: %s", self.model.round, error)
            self._failure = stamp, time.monotonic() + _RETRY_CHECKS * self._check_s
            return
        self._replaced, self.model, self._stamp = self.model, fresh, stamp


def _watch(reference: "weakref.ref[Predictor]", closed: threading.Event, turn_s: float) -> None:
    """Holds the predictor only while it checks, so that one that is dropped ends its thread.

    The tasks take turns, so that no frame waits for several loads.
    """
    for turn in itertools.count():
        if closed.wait(turn_s) or not (predictor := reference()):
            return
        list(predictor._files.values())[turn % len(predictor._files)].refresh()
        del predictor


def _model_file(home: Path, task: str) -> Path:
    folder = home / "models"
    if not folder.is_dir():
        raise UserError(f"{home} is not a unit's folder. Make one with `epc-server enroll`.")
    files = {path.stem: path for path in sorted(folder.iterdir()) if path.suffix == ".onnx"}
    if task.lower() not in files:
        raise UserError(f"{folder} has no model for the task {task!r}. It has: {', '.join(files) or 'none'}.")
    return files[task.lower()]


def _stamp(path: Path) -> tuple[int, int, int]:
    # Not "newer than": a unit's clock jumps.
    status = path.stat()
    return status.st_ino, status.st_ctime_ns, status.st_size
