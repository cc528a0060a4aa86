"""What a car serves, as both statuses show it."""

from collections.abc import Mapping
from typing import Any

from msgspec import to_builtins

from fleetlink.protocol.serving import WHY, Score, Served

DOUBTS = {
    "length": "its updates are far longer than the others'",
    "direction": "its updates point against the other cars'",
    "labels": "its labels contradict the other cars'",
}
DISPUTE = (
    "a third car: the labels of two contradict each other, and nothing says whose are right. "
    "The fleet follows one, and the other serves what it learns alone"
)


def doubt_text(reason: str, weighed_down: bool) -> str:
    return DOUBTS[reason] + ", so its updates count for little" * weighed_down


def describe_served(
    served: Mapping[str, Served], scores: Mapping[str, Score], scored_round: int
) -> dict[str, Any]:
    """Each score stands beside its own round."""
    return {
        task: {
            "round": each.round,
            "trained": each.trained,
            "own": each.own,
            "why": each.why,
            "reason": WHY.get(each.why, ""),
            "score": to_builtins(each.score),
            "candidate": {"round": scored_round, "score": to_builtins(scores[task])}
            if task in scores
            else None,
        }
        for task, each in served.items()
    }


def served_text(served: Mapping[str, Any]) -> str:
    """For one task of `describe_served`."""
    if served["round"] is None:
        return str(served["reason"])
    text = f"round {served['round']}" if served["trained"] else "untrained"
    text += ", trained on by this car" if served["own"] else ""
    text += f", {score_text(served['score'])}" if served["score"] else ""
    if served["why"] not in ("accepted", "untrained"):
        text += f": {served['reason']}"
    if (newest := served["candidate"]) and (newest["round"] != served["round"] or served["own"]):
        text += f" (round {newest['round']}: {score_text(newest['score'])})"
    return text


def score_text(score: Mapping[str, Any]) -> str:
    if score.get("accuracy") is not None:
        return f"{score['accuracy']:.1%}"
    return "not finite" if score.get("error") is None else f"error {score['error']:.3g}"
