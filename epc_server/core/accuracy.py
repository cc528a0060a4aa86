"""The paper's "EPC accuracy". The EPC holds no decoder, so it is the mean of what the cars report."""

from statistics import fmean

from fleetlink.protocol.convergence import STREAK, has_converged
from fleetlink.protocol.effects import Effects
from fleetlink.protocol.serving import Score
from fleetlink.wire import Message, Stored, pack, unpack


class Curves(Message, frozen=True):
    latest: dict[str, list[float]] = {}  # noqa: RUF012
    """By task, as far back as the convergence rule looks."""
    converged_round: int | None = None


class Accuracy:
    def __init__(self, stored: Stored, out: Effects) -> None:
        self._out = out
        self.curves = unpack(stored["curves"], Curves) if "curves" in stored else Curves()
        self._reported: dict[str, dict[int, list[float]]] = {}
        """By task and by the version that was scored, since the last round."""

    def add(self, task: str, round: int, score: Score) -> None:
        if score.accuracy is not None:
            self._reported.setdefault(task, {}).setdefault(round, []).append(score.accuracy)

    def close(self, round: int) -> dict[str, float]:
        """The means of the version `round`. A score of an earlier one never stands in for it."""
        means = {task: fmean(each[round]) for task, each in sorted(self._reported.items()) if round in each}
        latest = self.curves.latest | {
            task: [*self.curves.latest.get(task, []), mean][-STREAK - 1 :] for task, mean in means.items()
        }
        converged = self.curves.converged_round
        if converged is None and means and all(map(has_converged, latest.values())):
            converged = round
            self._out.log("converged", round=round)
        self._start(Curves(latest, converged))
        return means

    def forget(self) -> None:
        self._start(Curves())

    def _start(self, curves: Curves) -> None:
        self.curves, self._reported = curves, {}
        self._out.store("curves", pack(curves))
