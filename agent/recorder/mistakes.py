"""How wrong the served model is about a frame, so that more of such frames are kept."""

import time

import numpy as np

from agent.samples.batch import Array
from agent.serving.predictor import Predictor
from fleetlink.config.model_spec import TaskSpec
from fleetlink.errors import UserError
from fleetlink.io.unit_folder import UnitFolder

CPU_SHARE = 0.05  # of a core, for each task. Frames beyond it are judged by their looks and labels alone
_RETRY_S = 60.0


class Mistakes:
    def __init__(self, unit: UnitFolder, task: str, spec: TaskSpec) -> None:
        self._unit, self._task, self._spec = unit, task, spec
        self._predictor: Predictor | None = None
        self._next_s = 0.0

    def on(self, pixels: Array, target: Array) -> float | None:
        """None while there is no trained model, or no time for it."""
        if time.monotonic() < self._next_s or self._spec.kind not in ("classification", "regression"):
            return None
        try:
            # On the CPU, since a second GPU context would cost hundreds of megabytes.
            self._predictor = self._predictor or Predictor(
                self._unit.path, self._task, providers=["CPUExecutionProvider"], check_s=5.0
            )
            model, before_s = self._predictor.model, time.thread_time()
            if not model.trained or tuple(model.classes) != self._spec.classes:
                return None
            answer = model.predict(pixels[None])[0]
        except (UserError, OSError, ValueError):  # the daemon reports a model that is unsound
            self._next_s = time.monotonic() + _RETRY_S
            return None
        self._next_s = time.monotonic() + (time.thread_time() - before_s) * (1 / CPU_SHARE - 1)
        return float(1 - answer[target] if self._spec.classes else np.abs(answer - target).mean())

    def close(self) -> None:
        if self._predictor:
            self._predictor.close()
