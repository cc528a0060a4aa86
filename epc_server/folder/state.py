"""The one word for how a fleet is doing, and its cause."""

from collections.abc import Mapping
from typing import Any, Literal, get_args

from epc_server.core.progress import NO_BROKER, Standing
from fleetlink.protocol.replica import Replica

State = Literal["learning", "waiting", "stalled", "unreachable", "paused", "finished", "stopped"]
STATES = get_args(State)
MOST_NAMED = 3


def why_finished(replica: Replica, converged_round: int | None) -> str | None:
    rounds = replica.policy.settings.rounds
    if 0 < rounds.stop_at <= replica.version.step:
        return f"it has reached rounds.stop_at = {rounds.stop_at}. Raise that, or start a new trial"
    if rounds.stop_at_convergence and converged_round is not None:
        return (
            f"its scores converged in round {converged_round}. "
            "Turn rounds.stop_at_convergence off, or start a new trial"
        )
    return None


def running_state(
    standing: Standing, finished: str | None, paused: bool, lack: str, cars: Mapping[str, Mapping[str, Any]]
) -> tuple[State, str]:
    """Of an EPC that runs and can store. `lack` is what its open round waits for."""
    if standing.pace == "offline":
        return (
            "unreachable",
            "the EPC has no connection to the broker" if lack == NO_BROKER else f"the EPC needs {lack}",
        )
    if finished:
        return "finished", finished
    if paused:
        return "paused", "the operator paused it. Go on with `epc-server resume`"
    if standing.pace in ("learning", "halted"):  # halted until its next tick
        return "learning", ""
    cars = {name: car for name, car in cars.items() if not car["revoked"]}
    if not cars:
        return "waiting", "no car is enrolled. Add one with `epc-server enroll`"
    if not any(car["present"] for car in cars.values()):
        if all(car["heard_s_ago"] is None for car in cars.values()):
            return "waiting", "no car has been heard yet"
        return "unreachable", "no car has been heard lately. Run `vehicle-agent doctor` on one"
    causes = [f"the last round failed: {standing.failure}"] if standing.failure else []
    missing = [f"{name}: {car['missing']}" for name, car in cars.items() if car["missing"]]
    more = [f"And {len(missing) - MOST_NAMED} more"] if len(missing) > MOST_NAMED else []
    state: State = "stalled" if standing.pace == "stalled" else "waiting"
    return state, ". ".join([*causes, f"the round needs {lack}", *missing[:MOST_NAMED], *more])
