"""How the car's own software adds samples."""

import os
import time
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from agent.samples.batch import Array, Batch, find_task, fit_inputs, group_of
from agent.samples.store.courier import Courier
from agent.samples.store.form import Form
from fleetlearn.tasks import kind_of
from fleetlearn.tasks.labels import class_named
from fleetlink.config.model_spec import TaskSpec
from fleetlink.errors import Unfit, UserError
from fleetlink.io.unit_folder import UnitFolder

GROUP_S = 30.0  # frames this close in time are taken to show the same things


class SampleWriter:
    """`add` hands the samples to the kernel and returns. A thread stores them every `interval_s`."""

    def __init__(self, home: Path | str, task: str, interval_s: float = 5.0) -> None:
        self._unit = unit = UnitFolder.open(home)
        model = unit.model()
        self._task, self._interval_s = find_task(model, task), interval_s
        self._spec = model.tasks[self._task]
        self._form = Form.of(self._spec)
        folder = unit.samples if unit.samples.exists() else unit.path
        if not os.access(folder, os.W_OK | os.X_OK):
            raise UserError(f"this user may not write in {unit.samples}. Add it to that folder's group.")
        self._run, self._start_s = os.urandom(8).hex(), time.monotonic()
        self._courier = Courier(unit.samples, self._task, interval_s)
        self._closed = False
        self.dropped = 0
        """The samples for which `add` returned False."""

    @property
    def classes(self) -> tuple[str, ...]:
        """The task's list when this writer was made. A number keeps its meaning if the fleet reorders it."""
        return self._spec.classes

    def add(self, x: ArrayLike, y: ArrayLike, group: str | int | None = None) -> bool:
        """Takes one sample or a batch; a label is a class's name or number. `group` names a sign or drive.

        After True, only a power cut can lose them. After False they are not kept, and `problem` says why.
        Raises ValueError if they do not fit the task.
        """
        form, inputs, targets = self._fit(np.asarray(x), np.asarray(y))
        if group is None:
            group = f"{self._run} {(time.monotonic() - self._start_s) // GROUP_S}"
        batch = Batch(inputs, targets, np.full(len(inputs), group_of(group)))
        kept = not self._closed and self._own_courier().put(form, batch)
        self.dropped += 0 if kept else len(inputs)
        return kept

    @property
    def problem(self) -> str | None:
        """Why the last write failed, if it did."""
        return self._courier.problem

    def close(self) -> None:
        """Moves what is left to the store. This is the only call that waits for the disk."""
        self._closed = True
        self._own_courier().close()

    def _own_courier(self) -> Courier:
        if self._courier.pid != os.getpid():
            self._courier = Courier(self._unit.samples, self._task, self._interval_s)
        return self._courier

    def _fit(self, x: Array, y: Array) -> tuple[Form, Array, Array]:
        try:
            return self._form, *_fitted(x, y, self._spec)
        except Unfit:  # the task may have gained this class or shape since
            spec = self._unit.model().tasks.get(self._task, self._spec)
        inputs, targets = _fitted(x, y, spec)
        form = Form.of(spec)
        then = self._form.labels_in(form)
        moved = then != list(range(len(then)))
        if moved and any(class_named(str(label), spec.classes) is None for label in y.flat):
            raise Unfit(
                "the task's classes have moved since this writer was made, so a number could mean "
                "two of them. Give the class's name, or make a new writer"
            )
        return form, inputs, targets

    def __enter__(self) -> "SampleWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _fitted(x: Array, y: Array, spec: TaskSpec) -> tuple[Array, Array]:
    if x.shape == spec.shape:
        x, y = x[None], y[None]
    x, y = fit_inputs(x, spec), kind_of(spec).fit_targets(np.atleast_1d(y))
    if len(x) != len(y):
        raise Unfit(f"x has {len(x)} samples, but y has {len(y)}")
    return x, y
