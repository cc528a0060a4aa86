"""The paper's convergence rule (section IV-A)."""

from collections.abc import Sequence

THRESHOLD = 0.005
STREAK = 3


def has_converged(accuracies: Sequence[float]) -> bool:
    """Whether the last three rounds each changed the accuracy by less than the threshold."""
    last = accuracies[-STREAK - 1 :]
    return len(last) > STREAK and all(abs(last[i + 1] - last[i]) < THRESHOLD for i in range(STREAK))


def converged_round(accuracies: Sequence[float], first_round: int = 0) -> int | None:
    """The first round to complete such a streak, given one accuracy for each round in a row."""
    ends = range(len(accuracies))
    return next((first_round + end for end in ends if has_converged(accuracies[: end + 1])), None)
