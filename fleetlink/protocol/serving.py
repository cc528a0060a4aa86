"""What a car serves: the words that the EPC, the daemon and the trainer share."""

import re
from typing import Annotated

import msgspec

from fleetlink.wire import Message, Number

EVERY_CAR = "_all"
"""Among the operator's releases. No car's name starts with an underscore."""

WHY = {
    "accepted": "it passed the test on this car's held-out samples",
    "refused": "the newest is clearly worse on this car's held-out samples",
    "earlier_trial": "the new trial is not yet as good",
    "trial_too_young": "no car can judge the new trial, and it has had fewer rounds than this model",
    "vouched": "the fleet vouches for it",
    "unvouched": "the fleet vouches for none of the newer ones",
    "unjudged": "no car can judge this task, so it serves the newest",
    "released": "the operator released it",
    "fetching": "it is fetching the round that it is to serve",
    "deferred": "a newer one follows soon; it spares the disk",
    "no_samples": "this task's decoder needs this car's own samples",
    "untrained": "it has not been trained yet",
    "unknown": "the agent has not looked at it yet",
    "private": "the car is private, and keeps its own judgement to itself",
}


class Score(msgspec.Struct, frozen=True, omit_defaults=True):
    """How a model does on the car's own held-out samples."""

    samples: int
    accuracy: float | None = None
    error: float | None = None
    """The mean absolute error of a regression, or the loss of a custom task."""
    metric: Annotated[str, msgspec.Meta(max_length=40)] | None = None
    """The name of the task's metric, such as mIoU, unless that is plain accuracy or loss."""
    value: float | None = None
    """Of that metric. None if the outputs were not finite."""
    higher_is_better: bool = False
    """`value` then runs from 0 to 1."""

    @classmethod
    def of(cls, samples: int, metric: str, value: float | None, higher_is_better: bool) -> "Score":
        if (metric, higher_is_better) == ("accuracy", True):
            return cls(samples, accuracy=value)
        if (metric, higher_is_better) in (("loss", False), ("error", False)):
            return cls(samples, error=value)
        return cls(samples, metric=metric, value=value, higher_is_better=higher_is_better)

    @property
    def headline(self) -> tuple[str, float | None, bool]:
        """The figure that the task is judged by: its name, its value, and whether higher is better."""
        if self.metric is not None:
            return self.metric, self.value, self.higher_is_better
        return ("error", self.error, False) if self.accuracy is None else ("accuracy", self.accuracy, True)

    @property
    def figures(self) -> dict[str, float | None]:
        """By their keys in JSON, such as `miou`, or `rmse` and `error`."""
        name, value, _ = self.headline
        return {figure_key(name): value} | ({} if self.error is None else {"error": self.error})

    def __str__(self) -> str:
        name, value, is_share = self.headline
        if value is None:
            return "its outputs are not finite"
        return f"{name} {value:.1%}" if is_share else f"{name} {value:.4g}"


def figure_key(metric: str) -> str:
    return re.sub(r"\W+", "_", metric.lower()).strip("_")


class Pick(Message, frozen=True):
    """Names a version. After a restore, two versions may have had one number."""

    round: Number
    digest: Annotated[bytes, msgspec.Meta(max_length=8)]


Vouched = dict[str, Pick | None]
"""By task, for those that some car can judge. None until one of the versions has passed."""


class Served(Message, frozen=True):
    """What one task's file holds."""

    round: Number | None
    why: Annotated[str, msgspec.Meta(max_length=32)]
    """A key of `WHY`."""
    trained: bool = True
    score: Score | None = None
    approves: bool | None = None
    """Whether the newest version passed the car's test. None if it did not judge it."""
    wants: Number | None = None
    """An earlier version that the car lacks."""
    own: bool = False
    """The car trained it on from that round, offline or because its labels are in dispute."""
