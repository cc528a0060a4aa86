"""How the car's own software adds samples."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from time import time as unix_time
from types import EllipsisType

import numpy as np
from numpy.typing import ArrayLike

from agent.samples.batch import Array, Batch, find_task, group_of, takes_any_size
from agent.samples.given import fit_given, names_its_classes
from agent.samples.handover import Handover
from agent.samples.store.courier import Courier
from agent.samples.store.form import Form
from fleetlearn.tasks.targets import IGNORED
from fleetlink.errors import Unfit, UserError
from fleetlink.io.unit_folder import UnitFolder

GROUP_S = 30.0  # frames this close in time are taken to show the same things

log = logging.getLogger(__name__)


class SampleWriter:
    """`add` hands the samples to the kernel and returns. A thread stores them every `interval_s`."""

    def __init__(self, home: Path | str, task: str, interval_s: float = 5.0) -> None:
        self._unit = unit = UnitFolder.open(home)
        model = unit.model()
        self._task, self._interval_s = find_task(model, task), interval_s
        self._spec = model.tasks[self._task]
        self._form = Form.of(self._spec)
        self._any_size = takes_any_size(model, self._task)
        self._white_is_doubtful = self._form.places == "masks" and len(self._spec.classes) == 2
        folder = unit.samples if unit.samples.exists() else unit.path
        if not os.access(folder, os.W_OK | os.X_OK):
            raise UserError(f"this user may not write in {unit.samples}. Add it to that folder's group.")
        self._run = os.urandom(8).hex()
        self._courier = Courier(unit.samples, self._task, interval_s)
        self._handover = Handover(unit.samples, self._task, self._spec, interval_s)
        self._start_s = unix_time()
        self._closed = False
        self.dropped = 0
        """The samples that `add` could not write."""

    @property
    def classes(self) -> tuple[str, ...]:
        """The task's list when this writer was made. A number keeps its meaning if the fleet reorders it."""
        return self._spec.classes

    def add(
        self,
        x: ArrayLike,
        y: ArrayLike | Sequence[object] | EllipsisType | None = ...,
        group: str | int | None = None,
        *,
        time: float | None = None,
    ) -> bool:
        """Takes one sample or a batch; a label is a class's name or number. `group` names a sign or drive.

        A mask is H×W class numbers. A frame's boxes are K×5: left, top, right and bottom in its pixels,
        and the class. Camera frames may have any size.

        With `time` and no label, `x` is one camera frame, which waits for the task's teacher or CAN signal.
        `time` is when it was taken, in seconds on the clock of `time.time()`. Offer every frame: most
        are not needed, and give False with no `problem`.

        After True, only a power cut can lose them. After False they are not kept, and `problem` says why.
        Raises ValueError if they do not fit the task.
        """
        if time is not None:
            if y is not ... and y is not None:
                raise Unfit("`time` is for a frame without a label. Give one of the two")
            return self._add_unlabelled(x, time, group)
        if y is ...:
            raise Unfit("give a label, or for a frame that has none yet its time, as in time=time.time()")
        form, inputs, targets = self._fit(x, y)
        self._warn_of_white(form, targets)
        if group is None:
            group = f"{self._run} {self._span(unix_time())}"
        batch = Batch(inputs, targets, np.full(len(inputs), group_of(group)))
        kept = not self._closed and self._own_courier().put(form, batch)
        self.dropped += 0 if kept else len(inputs)
        return kept

    @property
    def problem(self) -> str | None:
        """Why the last write failed, if it did."""
        return self._handover.problem or self._courier.problem

    def close(self) -> None:
        """Moves what is left to the store. This is the only call that waits for the disk."""
        self._closed = True
        self._own_courier().close()
        self._handover.report()

    def _add_unlabelled(self, x: ArrayLike, time_s: float, group: str | int | None) -> bool:
        self._own_courier()  # after a fork, the handover is new too
        frame, time_s = self._handover.checked(x, time_s)
        named = f"{self._run} {self._span(time_s)}" if group is None else group
        kept = not self._closed and self._handover.offer(frame, time_s, group_of(named))
        self.dropped += self._closed or kept is None
        return bool(kept)

    def _span(self, time_s: float) -> float:
        """Frames with and without labels share their groups, so no teacher labels a held-out one's copy."""
        return (time_s - self._start_s) // GROUP_S

    def _own_courier(self) -> Courier:
        if self._courier.pid != os.getpid():
            self._courier = Courier(self._unit.samples, self._task, self._interval_s)
            self._handover = Handover(self._unit.samples, self._task, self._spec, self._interval_s)
        return self._courier

    def _fit(self, x: object, y: object) -> tuple[Form, Array, Array]:
        try:
            return self._form, *fit_given(x, y, self._spec, self._any_size)
        except Unfit:  # the task may have gained this class or shape since
            spec = self._unit.model().tasks.get(self._task, self._spec)
        inputs, targets = fit_given(x, y, spec, self._any_size)
        form = Form.of(spec)
        if not self._form.keeps_numbers_in(form) and not names_its_classes(x, y, spec):
            raise Unfit(
                "the task's classes have moved since this writer was made, so a number could mean "
                "two of them. Give the class's name, or make a new writer"
            )
        return form, inputs, targets

    def _warn_of_white(self, form: Form, masks: Array) -> None:
        """A black and white mask would teach only the first class. But it may be meant, so it is taken."""
        if not self._white_is_doubtful or not masks.any():
            return
        self._white_is_doubtful = False
        if not (masks == 1).any():
            log.warning(
                "a mask for %s holds only 0 and %d, which is ignored. If that is %s, give `mask > 0`",
                self._task,
                IGNORED,
                form.classes[1],
            )

    def __enter__(self) -> "SampleWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
