"""What a car without data serves, as the fleet's folder tells it."""

from epc_server.core.vouching import stored_judgements
from epc_server.folder.history import fleet_replica
from epc_server.folder.orders import releases
from fleetlink.errors import UserError
from fleetlink.protocol.serving import EVERY_CAR, WHY
from fleetlink.wire import Stored


def task_named(stored: Stored, name: str) -> str:
    tasks = fleet_replica(stored).policy.model.tasks
    if name.strip().lower() not in tasks:
        raise UserError(f"the fleet has no task {name!r}. It has: {', '.join(tasks)}.")
    return name.strip().lower()


def served_round(stored: Stored, task: str) -> tuple[int | None, str]:
    """And why, in the order of a car's gate. None is the newest."""
    if released := releases(stored).get(EVERY_CAR):
        return released.round, WHY["released"]
    judgement = stored_judgements(stored).get(task)
    if judgement is None:
        return None, "it is the newest, and no car has judged this task"
    if judgement.pick is None:
        raise UserError(f"the fleet vouches for no round of {task} yet. Name one with --round.")
    return judgement.pick.round, WHY["vouched"]
