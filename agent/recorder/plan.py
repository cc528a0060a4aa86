"""Which sensors to open for which tasks, and what in the settings cannot work with the fleet's model."""

from typing import NamedTuple

from agent.recorder.messages import Orders
from agent.recorder.sources import Sources
from agent.samples.batch import find_task, has_places
from agent.samples.signal_labels import fit_rule
from agent.sensors.events import Note
from agent.sensors.labels.rule import Rule
from agent.sensors.settings import is_off
from fleetlink.errors import UserError
from fleetlink.io.unit_folder import UnitFolder


class Plan(NamedTuple):
    rules: dict[str, Rule]
    taught: list[str]
    sources: Sources
    problems: list[str]
    """They stop nothing else, since the fleet may yet gain a task."""


def make_plan(unit: UnitFolder, orders: Orders, note: Note) -> Plan:
    model, rules, problems = unit.model(), {}, []
    for name, label in orders.labels.items():
        try:
            task = find_task(model, name)
            rules[task] = fit_rule(label.rule(), model.tasks[task])
        except (UserError, ValueError) as error:
            problems.append(f"labels.{name}: {str(error).rstrip('.')}")
    teachers = {task.casefold() for task in orders.taught}
    taught = [task for task, spec in model.tasks.items() if task.casefold() in teachers and has_places(spec)]
    taught = [] if is_off(orders.camera.source) else taught
    sources = Sources(unit.path, orders, rules, note)
    if rules and not sources.has_signals:
        problems.append("labels need signals: set can.source and can.dbc")
    if not orders.labels and not is_off(orders.can.source):
        problems.append("CAN: no task takes a label from it. Add a table [labels.TASK]")
    if not orders.labels and not taught and not is_off(orders.camera.source):
        problems.append("camera: nothing labels its frames. Add a table [labels.TASK] or [teacher.TASK]")
    return Plan(rules, taught, sources, problems)
