"""The fleet's status as Prometheus metrics. They hold no positions."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from epc_server.folder.state import STATES
from fleetlink.protocol.messages import LINKS
from fleetlink.protocol.serving import figure_key

ROLES = ("IN", "SE", "CH", "CM")


def exposition(state: dict[str, Any]) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Fleet(state))
    return generate_latest(registry)


def _family(name: str, help: str, labels: str, rows: Iterable[tuple[Any, ...]]) -> Metric:
    """A row is its labels' values, then the metric's. One that is unknown is left out."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"epc_{name}", help, labels=labels.split())
    for *values, value in rows:
        if value is not None:
            family.add_metric(values, value)
    return family


def _figures(score: dict[str, Any] | None) -> Iterable[tuple[str, float | None]]:
    """By their keys in JSON: the task's own metric, and a regression's mean absolute error."""
    if score is None:
        return ()
    return ({"error": score.get("error")} | {figure_key(score["metric"]): score["value"]}).items()


@dataclass(eq=False)
class _Fleet(Collector):
    state: dict[str, Any]

    def collect(self) -> Iterator[Metric]:
        state, cars, summary = self.state, self.state["vehicles"], self.state["summary"]
        last = state["rounds"][-1] if state["rounds"] else {}
        for name, help, value in (
            ("round", "The newest version.", state["round"]),
            ("trial", "The trial that is running.", state["trial"]),
            ("paused", "1 while learning is paused or finished.", state["paused"]),
            ("settings_refused", "1 while the EPC refuses its files.", bool(state["settings_refused"])),
            ("vehicles_enrolled", "Cars that are not revoked.", summary["enrolled"]),
            ("updates_trained_total", "By all cars in this trial.", summary["updates_trained"]),
            ("updates_counted_total", "Those that went into a version.", summary["updates_counted"]),
            ("reading_age_seconds", "Since these figures were read.", state["read_s_ago"]),
            ("last_round_timestamp_seconds", "When the last round closed.", last.get("t")),
            ("last_round_duration_seconds", "How long it was open.", last.get("seconds")),
            ("last_round_vehicles", "Cars counted in it.", last.get("vehicles")),
        ):
            yield _family(name, help, "", [(value,)])
        yield _family(
            "state", "1 for the fleet's state.", "state", ((s, s == state["state"]) for s in STATES)
        )
        roles = ((role, summary["roles"].get(role, 0)) for role in ROLES)
        yield _family("vehicles_present", "Cars heard lately.", "role", roles)
        yield _family("vehicles", "Cars by how they stand.", "condition", summary["conditions"].items())
        yield _family("link_bytes_total", "Of all cars in this trial.", "link", summary["bytes"].items())
        yield _family("accuracy_ratio", "The mean that cars report.", "task", state["accuracy"].items())
        means = state["scores"].items()
        values = ((task, *figure) for task, each in means for figure in _figures(each))
        yield _family("score", "The mean that cars report, in the task's own metric.", "task metric", values)
        for key, help in (("round", "The version that epc_score is of."), ("cars", "The cars behind it.")):
            yield _family(f"score_{key}", help, "task", ((task, each[key]) for task, each in means))
        for name, help, key in (
            ("vehicle_round", "The version that a car holds.", "round"),
            ("vehicle_silence_seconds", "Time since a car's last report.", "heard_s_ago"),
            ("vehicle_updates_trained_total", "Updates made in this trial.", "updates_trained"),
            ("vehicle_updates_counted_total", "Those that went into a version.", "updates_counted"),
        ):
            yield _family(name, help, "vehicle", ((vehicle, car[key]) for vehicle, car in cars.items()))
        sent = ((name, link, car["bytes"].get(link)) for name, car in cars.items() for link in LINKS)
        yield _family("vehicle_link_bytes_total", "In this trial.", "vehicle link", sent)
        scores = (
            (name, task, car["scores"].get(task, {}).get("accuracy"))
            for name, car in cars.items()
            for task in state["tasks"]
        )
        yield _family(
            "vehicle_accuracy_ratio", "Of the newest version that it scored.", "vehicle task", scores
        )
        newest = (
            (name, task, *figure)
            for name, car in cars.items()
            for task in state["tasks"]
            for figure in _figures(car["scores"].get(task))
        )
        yield _family("vehicle_score", "Of the newest version that it scored.", "vehicle task metric", newest)
        served = [
            (name, task, each)
            for name, car in cars.items()
            for task, each in car["served"].items()
            if task in state["tasks"]
        ]
        rounds = ((name, task, each["round"]) for name, task, each in served)
        yield _family("vehicle_served_round", "The round that a car serves.", "vehicle task", rounds)
        own = ((car, task, *figure) for car, task, each in served for figure in _figures(each["score"]))
        yield _family("vehicle_served_score", "Of the model that it serves.", "vehicle task metric", own)
        for key, name in (("accuracy", "accuracy_ratio"), ("error", "error")):
            figures = ((car, task, (each["score"] or {}).get(key)) for car, task, each in served)
            yield _family(
                f"vehicle_served_{name}",
                "Of that model, on the car's held-out samples.",
                "vehicle task",
                figures,
            )
        yield _family(
            "vouched_round", "The round that the fleet vouches for.", "task", state["vouched"].items()
        )
