"""The settings that hold for the whole fleet."""

import re
from typing import Annotated, Literal

import msgspec

from fleetlink.config.settings import Count, NotNegative, Positive, Section, Share
from fleetlink.config.training import Training
from fleetlink.weights.codec import Codec

_ROUNDS_PER_LAG = 5
_BUILT_IN = {
    "rule": ("mean", "paper", "median", "trimmed_mean"),
    "optimizer": ("fedavg", "momentum", "fedadam"),
}
_USERS_CLASS = re.compile(r"\w+(\.\w+)*:\w+")


class Rounds(Section, frozen=True):
    deadline_s: Positive = 60.0
    """A round that lacks its quorum closes after this long, if it has `min_vehicles`."""
    min_interval_s: NotNegative = 15.0
    """No round is shorter than this."""
    min_vehicles: Count = 2
    """No version is made from fewer cars."""
    max_vehicles: Annotated[int, msgspec.Meta(ge=0)] = 0
    """Each version invites this many of the learning cars, in turns. 0 invites all."""
    quorum: Share = 0.8
    """The share of the learning cars lately heard that closes a round early."""
    head_wait_s: Positive = 10.0
    """How long a head waits for its slower members; never more than half the deadline."""
    max_age: Annotated[int, msgspec.Meta(ge=0, le=100)] = 8
    """An update that is more versions late than this is dropped."""
    stop_at: Annotated[int, msgspec.Meta(ge=0)] = 0
    """Stop after this many rounds of learning. 0 never stops."""
    stop_at_convergence: bool = False
    """Stop when every task's reported score has stopped improving, for 30 rounds at least."""

    def __post_init__(self) -> None:
        if 0 < self.max_vehicles < self.min_vehicles:
            raise ValueError(
                f"max_vehicles = {self.max_vehicles} is below min_vehicles = {self.min_vehicles}, "
                "so no round could close"
            )


class Aggregation(Section, frozen=True):
    rule: str = "mean"
    """`mean` weighs the cars as `weights` says. `paper` is the plain mean of clusters, with no clipping.
    `median` and `trimmed_mean` work on the senders' means, for up to 200 senders a round.
    `package.file:Class` is your own."""
    weights: Literal["evidence", "equal"] = "evidence"
    """Under `mean`, a car weighs by its `evidence` and its reliability, or all are `equal`."""
    optimizer: str | None = None
    """`fedavg`, `momentum`, `fedadam`, or your own as `package.file:Class`.
    Unset, it is `momentum`, or `fedavg` under the rule `paper`."""
    momentum: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.7
    """The `momentum` optimiser's β. It falls to 0 as the late share of a round grows from a fifth to all."""
    server_rate: Positive | None = None
    """The server's learning rate. Unset, it is 1, or 0.01 for `fedadam`."""
    averaging: Annotated[float, msgspec.Meta(ge=0, le=10)] = 0.0
    """Versions are a [moving average](methods.md#averaged-versions) of what the optimiser makes, and trail it
    by this many rounds. 0 turns it off, and so does the rule `paper`."""
    clip_ratio: NotNegative = 1.5
    """Updates are cut to this many times the last round's median norm. 0 turns clipping off."""
    trim: Annotated[float, msgspec.Meta(ge=0, lt=0.5)] = 0.2
    """The share of senders that `trimmed_mean` drops at each end."""
    masked: bool = False
    """Cars [mask their updates](masking.md), so that only a group's sum can be read. It needs a keyholder."""
    least_group: Annotated[int, msgspec.Meta(ge=2)] = 3
    """With `masked`, the fewest cars in a sum. It also raises `rounds.min_vehicles`."""

    def __post_init__(self) -> None:
        for key, names in _BUILT_IN.items():
            if (written := getattr(self, key)) is None:
                continue
            name = written.strip() if ":" in written else written.strip().lower().replace("-", "_")
            if name not in names and not _USERS_CLASS.fullmatch(name):
                raise ValueError(
                    f"{key} = {written!r} is not one of {', '.join(names)}, or package.file:Class"
                )
            msgspec.structs.force_setattr(self, key, name)
        if self.masked and self.rule != "mean":
            raise ValueError(f"rule = {self.rule} must read each update, so with masked it can only be mean")

    def lag_at(self, step: int) -> float:
        """It grows from 0, since the first rounds learn too fast for their average to be of use."""
        return 0.0 if self.rule == "paper" else min(self.averaging, step / _ROUNDS_PER_LAG)

    @property
    def optimizer_name(self) -> str:
        return self.optimizer or ("fedavg" if self.rule == "paper" else "momentum")


class NoCoverage(Section, frozen=True):
    mode: Literal["wait", "alone", "cluster"] = "wait"
    """What cars do while they cannot reach the EPC: `wait`, train `alone`, or learn in their `cluster`."""
    round_s: Positive = 15.0
    """The time from one round without the EPC to the next, and before the first."""
    max_rounds: Count = 100
    """They stop after this many rounds on one version, so that a car in a garage does not train for ever."""


class FleetSettings(Section, frozen=True):
    rounds: Rounds = Rounds()
    aggregation: Aggregation = Aggregation()
    training: Training = Training()
    no_coverage: NoCoverage = NoCoverage()
    codec: Codec = "compact"
    """`compact` quantises updates and versions to under a bit a value; `float32` sends them exactly."""
    topology: Literal["clusters", "flat"] = "clusters"
    """`clusters`, or `flat`, which turns V2V off: every car talks to the EPC itself."""
    share_positions: bool = False
    """Whether cars tell the EPC where they are."""

    def __post_init__(self) -> None:
        mode, aggregation = self.no_coverage.mode, self.aggregation
        if mode == "cluster" and self.topology == "flat":
            raise ValueError("no_coverage.mode = cluster needs clusters, but topology is flat")
        if aggregation.masked:
            self._fit_masks()
        if mode != "wait" and (aggregation.rule == "paper" or not aggregation.clip_ratio):
            raise ValueError(
                f"no_coverage.mode = {mode} needs updates to be clipped, or a returning car's many rounds "
                "would swamp the others' one. Use a rule other than paper, and aggregation.clip_ratio above 0"
            )

    def _fit_masks(self) -> None:
        rounds, least = self.rounds, self.aggregation.least_group
        if self.no_coverage.mode == "cluster":
            raise ValueError(
                "no_coverage.mode = cluster shows a head what each member has learnt, which "
                "aggregation.masked forbids. Use alone or wait"
            )
        if 0 < rounds.max_vehicles < least:
            raise ValueError(
                f"rounds.max_vehicles = {rounds.max_vehicles} is below aggregation.least_group = {least}, "
                "so no round could close"
            )
        rounds = msgspec.structs.replace(rounds, min_vehicles=max(rounds.min_vehicles, least))
        msgspec.structs.force_setattr(self, "rounds", rounds)
