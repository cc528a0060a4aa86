"""Whether learning has converged, as an operator means it. The paper's rule fires on any short pause."""

from collections.abc import Iterable, Sequence
from statistics import fmean

from epc_server.core.scores import Point
from fleetlink.protocol.effects import Effects
from fleetlink.wire import Message, Stored, pack, unpack

KEY = "curves"
FEWEST_ROUNDS, MOST_ROUNDS = 30, 150
SHARE_GAIN = 0.005  # the paper's threshold, but between means of ten rounds or more
RELATIVE_GAIN = 0.01  # of an error
SWING = 4  # times the gain: a score that falls or swings by more has not settled


class _Verdict(Message, frozen=True):
    unused: dict[str, list[float]] = {}  # noqa: RUF012
    """Fields are stored by position, and release 0.1 kept its curves here."""
    converged_round: int | None = None


def is_level(curve: Sequence[Point], slack: float = 1) -> bool:
    """Whether the curve's later half, taken in thirds, has stopped improving.

    The longer learning took, the longer it must have stood still.
    """
    third = min(max(len(curve) // 2, FEWEST_ROUNDS), MOST_ROUNDS) // 3
    values = [value for each in curve[-3 * third :] if (value := each.score.headline[1]) is not None]
    if len(values) < 3 * third:
        return False
    higher_is_better = curve[-1].score.headline[2]
    first, second, last = (
        fmean(values[start : start + third]) * (1 if higher_is_better else -1)
        for start in range(0, len(values), third)
    )
    gain = slack * (SHARE_GAIN if higher_is_better else RELATIVE_GAIN * abs(last))
    rise = max(second - first, last - first, last - second)
    return rise <= gain and max(first, second, last) - min(first, second, last) <= SWING * gain


def stored_converged_round(stored: Stored) -> int | None:
    return unpack(stored[KEY], _Verdict).converged_round if KEY in stored else None


class Plateau:
    def __init__(self, stored: Stored, out: Effects) -> None:
        self._out = out
        self.converged_round = stored_converged_round(stored)

    def judge(self, curves: Iterable[Sequence[Point]], round: int) -> None:
        """It takes twice the gain to withdraw the verdict, so that noise does not make it flicker."""
        converged = self.converged_round is not None
        level = [is_level(curve, 2 if converged else 1) for curve in curves if curve]
        if not (level and all(level)):
            self.withdraw()
        elif not converged:
            self._keep(round)
            self._out.log("converged", round=round)

    def withdraw(self) -> None:
        if self.converged_round is not None:
            self._keep(None)
            self._out.log("convergence_withdrawn")

    def _keep(self, round: int | None) -> None:
        self.converged_round = round
        self._out.store(KEY, pack(_Verdict(converged_round=round)))
