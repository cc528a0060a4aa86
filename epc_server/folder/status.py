"""A fleet's status, read from its database, whether the EPC runs or not."""

from typing import Any

from epc_server.core.issuer import THIN_PARTS
from epc_server.core.plateau import stored_converged_round
from epc_server.core.progress import LAST_ROUND, stored_standing
from epc_server.core.scores import stored_scores
from epc_server.core.vouching import stored_judgements
from epc_server.folder.cars import Cars, age_s
from epc_server.folder.fleet import Fleet
from epc_server.folder.history import fleet_replica
from epc_server.folder.listing import Listing
from epc_server.folder.orders import SETTINGS_REFUSED
from epc_server.folder.state import running_state, why_finished
from fleetlink.io.files import disk_problem, is_in_use
from fleetlink.io.store import StateStore
from fleetlink.protocol.replica import Replica
from fleetlink.protocol.served_status import DISPUTE
from fleetlink.protocol.serving import EVERY_CAR
from fleetlink.wire import unpack


def fleet_status(fleet: Fleet) -> dict[str, Any]:
    """With every car."""
    status, cars, _ = read_fleet(fleet)
    return status | {"vehicles": cars.described(cars.brief)}


def read_fleet(fleet: Fleet) -> tuple[dict[str, Any], Cars, Listing]:
    """The status without its `vehicles`, and what it takes to add all of those or some."""
    running = is_in_use(fleet.path)
    with fleet.store() as store, store.snapshot():
        replica = fleet_replica(store)
        latest = stored_scores(store).latest(replica.version.lineage)
        scores = {
            task: each.described() for task, each in latest.items() if task in replica.policy.model.tasks
        }
        converged_round = stored_converged_round(store)
        waiting_for = unpack(store["waiting_for"], list[str]) if "waiting_for" in store else []
        if disk := disk_problem(fleet.path):  # the EPC cannot store that it cannot store
            waiting_for.insert(0, f"a disk that can be written: {disk}")
        cars = Cars(store, replica)
        state = _state(store, replica, running, disk, cars)
        judgements = stored_judgements(store)
        thin = unpack(store[THIN_PARTS], list[str]) if THIN_PARTS in store else []
    notes = [f"more cars to train the encoder's part {part}: it takes small steps meanwhile" for part in thin]
    notes += [DISPUTE] * any(each.reason == "disputed" for each in replica.version.doubts.values())
    listing, terms = Listing(cars), replica.version.masking
    status = {
        "running": running,
        **state,
        "round": replica.version.number,
        "step": replica.version.step,
        "trial": replica.version.trial,
        "encoder_sha256": replica.version.sha256.hex(),
        "encoder_parameters": replica.layout.parameters,
        "model": replica.policy.model.name,
        "tasks": list(replica.policy.model.tasks),
        "masking": terms and {"least_group": terms.least_group, "bits": terms.bits},
        "paused": not replica.is_learning,
        "waiting_for": [*(waiting_for if running else ["the EPC to start: `epc-server start`"]), *notes],
        "accuracy": {task: each["accuracy"] for task, each in scores.items() if "accuracy" in each},
        "scores": scores,
        "vouched": {task: each.pick and each.pick.round for task, each in judgements.items()},
        "released": {
            "all" if name == EVERY_CAR else f"car {name}": pick and pick.round
            for name, pick in replica.policy.releases.items()
        },
        "converged_round": converged_round,
        "summary": listing.summary(),
    }
    return status, cars, listing


def _state(
    store: StateStore, replica: Replica, running: bool, disk: str | None, cars: Cars
) -> dict[str, Any]:
    """Also tells each car that a round is waiting for in vain why it is `missing`."""
    standing, round_s = (
        stored_standing(store),
        age_s(store.written_at_s(LAST_ROUND)) if LAST_ROUND in store else None,
    )
    if running and replica.is_learning and standing.pace in ("waiting", "stalled"):
        cars.say_why_missing(standing.delivered, round_s)
    if not running:
        state, cause = "stopped", "the EPC is not running. Start it with `epc-server start`"
    elif disk:
        state, cause = "stalled", f"the EPC needs a disk that can be written: {disk}"
    else:
        finished = why_finished(replica, stored_converged_round(store))
        lack = unpack(store["waiting_for"], list[str]) if "waiting_for" in store else ["cars"]
        state, cause = running_state(standing, finished, replica.policy.paused, lack[0], cars.brief)
    refused = store.get(SETTINGS_REFUSED) if running else None
    return {
        "state": state,
        "cause": cause,
        "last_round_s_ago": round_s,
        "settings_refused": refused.decode() if refused else None,
    }
