"""Loads each teacher, and has it look at a frame."""

from agent.doctor.finding import Examination, Finding, failed, ok, skipped, warning
from agent.samples.batch import has_places
from agent.samples.store.waiting import WaitingFrames
from agent.teacher.settings import teachers_by_task
from fleetlink.errors import UserError


def teachers(exam: Examination) -> Finding:
    from agent.teacher.teacher import Teacher

    model = exam.unit.model()
    taught, unknown = teachers_by_task(exam.settings.teacher, model)
    if unknown:
        return failed(
            f"there is a teacher for {unknown[0]}, but the model has no such task",
            f"Rename its table in agent.toml. The tasks are: {', '.join(model.tasks)}.",
        )
    said, untaught = [], False
    for task, spec in model.tasks.items():
        waiting = len(WaitingFrames(exam.unit.samples, task))
        if task in taught:
            try:
                teacher = Teacher(task, spec, taught[task], exam.unit.path)
            except UserError as error:
                return failed(str(error).rstrip("."), f"Mend the file, or [teacher.{task}] in agent.toml.")
            lacking = f", does not know {', '.join(teacher.untaught)}" * bool(teacher.untaught)
            said.append(f"{task}: runs ({teacher.convention}){lacking}, {waiting:,} frames wait")
            untaught |= bool(lacking)
        elif waiting and has_places(spec):
            return warning(
                f"{waiting:,} frames of {task} wait for a label", f"Add [teacher.{task}] to agent.toml."
            )
    if untaught:
        return warning("; ".join(said), "If it has another name for such a class, give that in `classes`.")
    return ok("; ".join(said)) if said else skipped("none is set")
