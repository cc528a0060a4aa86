"""Checks a unit from its keys to its inference provider. It changes nothing stored."""

from collections.abc import Callable, Iterator, Sequence

from agent.doctor import board, learning, links, sensors, teachers, training
from agent.doctor.finding import Examination, Finding, failed
from agent.runtime.status import unit_status
from agent.settings import load_settings
from fleetlink.errors import UserError
from fleetlink.io.unit_folder import UnitFolder

CHECKS: dict[str, Callable[[Examination], Finding]] = {
    "certificate": links.certificate,
    "agent": learning.agent,
    "broker": links.broker,
    "EPC": links.epc,
    "masks": learning.masks,
    "radio": links.radio,
    "neighbours": links.neighbours,
    "fix": board.fix,
    "camera": sensors.camera,
    "CAN": sensors.can,
    "labels": sensors.labels,
    "data": learning.data,
    "teacher": teachers.teachers,
    "model": learning.model_code,
    "training": training.self_test,
    "inference": learning.inference,
    "disk": board.disk,
    "temperature": board.temperature,
    "power": board.power,
}


def examine(unit: UnitFolder, overrides: Sequence[str]) -> Iterator[tuple[str, Finding]]:
    """A check that cannot run is a finding too, and the others go on."""
    exam = _prepare(unit, overrides)
    for name, check in CHECKS.items():
        try:
            yield name, check(exam)
        except PermissionError as error:
            yield name, failed(f"this user may not read {error.filename}", "Run doctor with sudo.")
        except (UserError, OSError) as error:
            yield name, failed(str(error), "Mend that, then run doctor again.")


def _prepare(unit: UnitFolder, overrides: Sequence[str]) -> Examination:
    try:
        status = unit_status(unit)
    except (UserError, OSError) as error:
        return Examination(unit, load_settings(unit, overrides), None, status_problem=str(error))
    settings = load_settings(unit, [*status.get("overrides", ()), *overrides])
    return Examination(unit, settings, status if status["running"] else None)
