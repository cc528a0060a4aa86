"""A fleet's status, read from its database, whether the EPC runs or not."""

import math
import time
from typing import Any

from epc_server.core import reliability
from epc_server.core.absence import why_missed
from epc_server.core.issuer import THIN_PARTS
from epc_server.core.plateau import stored_converged_round
from epc_server.core.progress import LAST_ROUND, stored_standing
from epc_server.core.reliability import Strikes
from epc_server.core.roster import LATELY_S, Account
from epc_server.core.scores import stored_scores
from epc_server.core.tally import stored_tally
from epc_server.core.vouching import stored_judgements
from epc_server.folder.fleet import Fleet
from epc_server.folder.history import fleet_replica
from epc_server.folder.orders import SETTINGS_REFUSED, revoked
from epc_server.folder.state import running_state, why_finished
from fleetlink.io.files import disk_problem, is_in_use
from fleetlink.io.store import StateStore
from fleetlink.protocol.messages import Report
from fleetlink.protocol.replica import Replica
from fleetlink.protocol.served_status import DISPUTE, DOUBTS, describe_scores, describe_served, doubt_text
from fleetlink.protocol.serving import EVERY_CAR
from fleetlink.protocol.weighing import trust
from fleetlink.wire import WIRE_FORMAT, stored_under, unpack

_UNHEARD_SINCE_UPGRADE = "it ran an earlier release when it was last heard, so it needs an upgrade"


def fleet_status(fleet: Fleet) -> dict[str, Any]:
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
        barred = revoked(store)
        strikes = {name: unpack(each, Strikes) for name, each in stored_under(store, reliability.KEY)}
        doubts = {name: each.doubt.reason for name, each in strikes.items() if name not in barred}
        vehicles = {
            name: _vehicle(store, replica, name, name in barred, doubts.get(name, ""))
            for name, _ in stored_under(store, "card/")
        }
        state = _state(store, replica, running, disk, vehicles)
        judgements = stored_judgements(store)
        thin = unpack(store[THIN_PARTS], list[str]) if THIN_PARTS in store else []
    notes = [f"more cars to train the encoder's part {part}: it takes small steps meanwhile" for part in thin]
    notes += [DISPUTE] * any(each.reason == "disputed" for each in replica.version.doubts.values())
    return {
        "running": running,
        **state,
        "round": replica.version.number,
        "step": replica.version.step,
        "trial": replica.version.trial,
        "encoder_sha256": replica.version.sha256.hex(),
        "encoder_parameters": replica.layout.parameters,
        "model": replica.policy.model.name,
        "tasks": list(replica.policy.model.tasks),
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
        "vehicles": vehicles,
    }


def _state(
    store: StateStore, replica: Replica, running: bool, disk: str | None, cars: dict[str, dict[str, Any]]
) -> dict[str, Any]:
    """Also tells each car that a round is waiting for in vain why it is `missing`."""
    standing, age_s = stored_standing(store), _age_s(store, LAST_ROUND)
    if running and replica.is_learning and standing.pace in ("waiting", "stalled"):
        for name, car in cars.items():
            if name not in standing.delivered and not car["revoked"]:
                silent_s, round_s = car["heard_s_ago"] or 0, math.inf if age_s is None else age_s
                car["missing"] = why_missed(
                    _report(store, name), "", replica.version.number, silent_s, round_s
                )
    if not running:
        state, cause = "stopped", "the EPC is not running. Start it with `epc-server start`"
    elif disk:
        state, cause = "stalled", f"the EPC needs a disk that can be written: {disk}"
    else:
        finished = why_finished(replica, stored_converged_round(store))
        lack = unpack(store["waiting_for"], list[str]) if "waiting_for" in store else ["cars"]
        state, cause = running_state(standing, finished, replica.policy.paused, lack[0], cars)
    refused = store.get(SETTINGS_REFUSED) if running else None
    return {
        "state": state,
        "cause": cause,
        "last_round_s_ago": age_s,
        "settings_refused": refused.decode() if refused else None,
    }


def _age_s(store: StateStore, key: str) -> float | None:
    return round(max(0.0, time.time() - store.written_at_s(key)), 1) if key in store else None


def _report(store: StateStore, name: str) -> Report | None:
    return unpack(store[f"report/{name}"], Report) if f"report/{name}" in store else None


def _vehicle(store: StateStore, replica: Replica, name: str, is_revoked: bool, doubt: str) -> dict[str, Any]:
    account = unpack(store[f"account/{name}"], Account) if f"account/{name}" in store else Account()
    report, heard_s_ago, tally = (
        _report(store, name),
        _age_s(store, f"report/{name}"),
        stored_tally(store, name),
    )
    # A score from before a rollback or a new trial is of an encoder that the fleet has left.
    scores = report.scores if report and report.scored_round >= replica.version.lineage else {}
    outdated = report and report.wire_format < WIRE_FORMAT[0] and not (account.problem or is_revoked)
    problems = {
        "revoked": is_revoked,
        account.problem: account.problem,
        _UNHEARD_SINCE_UPGRADE: outdated,
        f"its last contribution was refused: {account.refusal}": account.refusal,
    }
    if doubt in DOUBTS:
        problems[doubt_text(doubt, trust(name, replica.version) < 1)] = True
    position = report.position if report and replica.policy.settings.share_positions else None
    return {
        "role": report.role if report else "IN",
        "head": report and report.head,
        "round": report and report.round,
        "encoder_sha256": report and report.sha256.hex(),
        "updates_counted": account.updates_counted,
        "updates_trained": max(tally.trained, account.updates_counted),
        "last_counted_round": account.last_counted_round,
        "heard_s_ago": heard_s_ago,
        "present": heard_s_ago is not None and heard_s_ago < LATELY_S,
        "revoked": is_revoked,
        "problems": [problem for problem, holds in problems.items() if holds],
        "missing": None,
        "waiting_for": list(report.waiting_for) if report else [],
        "served": describe_served(report.served, scores, report.scored_round) if report else {},
        "scores": describe_scores(scores),
        "scored_round": report.scored_round if report and scores else None,
        "bytes": tally.bytes,
        "position": dict(zip(("lat", "lon", "speed_mps", "heading_deg"), position, strict=True))
        if position
        else None,
    }
