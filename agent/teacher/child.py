"""The teacher's process: one turn for one task. If it cannot go on, it prints why and exits with 1."""

import sys
import time

import msgspec

from agent.teacher.labelling import label
from agent.teacher.settings import TURN_S, TeacherSettings
from agent.teacher.teacher import Teacher
from fleetlink.errors import UserError
from fleetlink.io.unit_folder import UnitFolder

_LINGER_S = 15.0  # for more frames, since loading a large model costs as much as labelling a few
_LOOK_S = 1.0


def take_turn(unit: UnitFolder, task: str, settings: TeacherSettings) -> None:
    spec = unit.model().tasks[task]
    teacher = Teacher(task, spec, settings, unit.path)
    start_s = busy_s = time.monotonic()
    while time.monotonic() - busy_s < _LINGER_S:
        for _ in label(teacher, unit.samples, task, spec):
            if (busy_s := time.monotonic()) - start_s > TURN_S:
                return
        time.sleep(_LOOK_S)


def main(home: str, task: str, settings: str) -> int:
    try:
        take_turn(UnitFolder.open(home), task, msgspec.json.decode(settings, type=TeacherSettings))
    except UserError as error:
        sys.stdout.write(str(error).replace(f"{home}/", ""))
    except OSError as error:
        sys.stdout.write(f"the teacher of {task} cannot use the unit's folder: {error.strerror}")
    else:
        return 0
    return 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
