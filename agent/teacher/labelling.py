"""Labels a task's backlog. The samples go to the inbox, so a paused teacher never holds the store's lock."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from agent.samples.store.counts import count_skipped
from agent.samples.store.courier import MAX_INBOX_BYTES
from agent.samples.store.form import Form
from agent.samples.store.inbox import InboxFile, inbox_bytes
from agent.samples.store.waiting import DAMAGED, WaitingFrame
from agent.teacher.backlog import backlog
from agent.teacher.teacher import Teacher
from fleetlink.config.model_spec import TaskSpec
from fleetlink.errors import UserError

UNSURE = "of which the teacher was not sure"
_FRAMES_IN_A_FILE = 16  # the agent stores a file once it is left alone
_MOST_FAILURES = 10


def label(teacher: Teacher, samples: Path, task: str, spec: TaskSpec) -> Iterator[str | None]:
    """Yields after each frame: None, or why it was skipped. Frames on which the teacher fails stay."""
    failures: list[UserError] = []
    for number, frame in enumerate(backlog(samples, task, spec)):
        if number % _FRAMES_IN_A_FILE == 0:
            if inbox_bytes(samples) > MAX_INBOX_BYTES:
                raise UserError(f"the teacher of {task} has stopped, since the store takes no samples.")
            inbox = InboxFile(samples, task, Form.of(spec))
        if (pixels := frame.pixels()) is None and isinstance(frame, WaitingFrame) and not frame.file.exists():
            continue
        try:
            target = None if pixels is None else teacher.target(pixels)
        except UserError as error:
            failures.append(error)
            if len(failures) == _MOST_FAILURES:
                break
            continue
        skipped = DAMAGED if pixels is None else UNSURE if target is None else None
        if pixels is not None and target is not None:
            inbox.append(
                [each._replace(model_labelled=True) for each in frame.labelled(pixels, target, spec)]
            )
        count_skipped(samples, task, Counter([skipped] if skipped else []))
        frame.remove()
        yield skipped
    if failures:
        raise failures[0]
