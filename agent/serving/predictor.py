"""Inference in the user's own process, always with the newest model that the agent has published."""

import logging
import threading
import time
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike, NDArray

from agent.serving.inference import PROVIDERS, ServedModel
from fleetlink.errors import UserError

_CHECK_S = 0.25
_RETRY_CHECKS = 20


class Predictor:
    """Reads nothing but `home`/models, needs no running agent, and may be called from several threads."""

    def __init__(
        self,
        home: Path | str,
        task: str,
        *,
        providers: Sequence[str] = PROVIDERS,
        threads: int = 1,
        check_s: float = _CHECK_S,
    ) -> None:
        self._path = _model_file(Path(home).expanduser().absolute(), task)
        self._providers, self._threads, self._check_s = providers, threads, check_s
        self._failure: tuple[object, float] = None, 0
        self._stamp = _stamp(self._path)
        self.model = ServedModel(self._path, providers, threads)
        """The model in use. Hold it for a call if you need to know which round answered."""
        self._replaced: ServedModel | None = None
        self._closed = threading.Event()
        watch = (weakref.ref(self), self._closed, check_s)
        threading.Thread(target=_watch, args=watch, name=f"{task}-model", daemon=True).start()

    def predict(self, x: ArrayLike) -> NDArray[Any]:
        """The task kind's answers for N samples, such as N×classes probabilities or N×outputs values."""
        return self.model.predict(x)

    @property
    def round(self) -> int:
        return self.model.round

    @property
    def trained(self) -> bool:
        return self.model.trained

    @property
    def classes(self) -> tuple[str, ...]:
        return self.model.classes

    @property
    def provider(self) -> str:
        return self.model.provider

    def close(self) -> None:
        """Stops looking for new models."""
        self._closed.set()

    def __enter__(self) -> "Predictor":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _refresh(self) -> None:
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
            fresh = ServedModel(self._path, self._providers, self._threads)
        except Exception as error:  # such as a GPU that is short of memory for a moment
            if stamp != failed:
                logging.getLogger(__name__).warning("round %d serves on: %s", self.round, error)
            self._failure = stamp, time.monotonic() + _RETRY_CHECKS * self._check_s
            return
        self._replaced, self.model, self._stamp = self.model, fresh, stamp


def _watch(reference: "weakref.ref[Predictor]", closed: threading.Event, check_s: float) -> None:
    """Holds the predictor only while it checks, so that one that is dropped ends its thread."""
    while not closed.wait(check_s) and (predictor := reference()):
        predictor._refresh()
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
