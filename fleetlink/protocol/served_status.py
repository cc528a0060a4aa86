"""What a car serves, as both statuses show it."""

from collections.abc import Mapping
from typing import Any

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


def value_text(value: float | None, is_share: bool) -> str:
    return "not finite" if value is None else f"{value:.1%}" if is_share else f"{value:.4g}"


def describe_score(score: Score) -> dict[str, Any]:
    """For JSON. Every page shows `text` as it is, so that none rounds in its own way."""
    metric, value, higher_is_better = score.headline
    text = value_text(value, higher_is_better)
    return score.figures | {
        "samples": score.samples,
        "metric": metric,
        "value": value,
        "higher_is_better": higher_is_better,
        "text": text if metric == "accuracy" or value is None else f"{metric} {text}",
    }


def describe_scores(scores: Mapping[str, Score]) -> dict[str, dict[str, Any]]:
    return {task: describe_score(score) for task, score in scores.items()}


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
            "score": each.score and describe_score(each.score),
            "candidate": {"round": scored_round, "score": describe_score(scores[task])}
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
    text += f", {served['score']['text']}" if served["score"] else ""
    if served["why"] not in ("accepted", "untrained"):
        text += f": {served['reason']}"
    if (newest := served["candidate"]) and (newest["round"] != served["round"] or served["own"]):
        text += f" (round {newest['round']}: {newest['score']['text']})"
    return text
