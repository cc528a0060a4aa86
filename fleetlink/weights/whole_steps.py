"""A part as whole steps, which can be masked and added. A vote on its size follows its values.

The vote is a ladder of sizes, with a 1 on each rung that the part's root mean square reaches. Added over a
group, the ladders give the median size and name no car, as in Andrew et al.'s adaptive clipping (2021).
"""

import math

import numpy as np

from fleetlink.errors import Refused
from fleetlink.weights.codec import MAX_VALUE, norm
from fleetlink.weights.layout import Part, Vector
from fleetlink.weights.ring import Integers, Ring

STEP_PER_RMS = 2.5  # of the usual update
STATISTICS_STEP = 2.0**-16  # they are plain values and few, so they travel in fixed point
SPOILT = "a sum is beyond what its cars could send"

_LONGEST_RMS = 0.75  # in steps. A car whose training has gone wild weighs no more than two others
_MOST_CARRIED = 4  # steps; a weight that always wants more must not run on for long after it has stopped
_STATISTICS_BITS = int(math.log2(MAX_VALUE / STATISTICS_STEP))
_RUNGS = 2.0 ** np.arange(-24, 16.5, 0.5)


def ring_of(part: Part, bits: int) -> Ring:
    return Ring(bits + _extra_bits(part), part.size + _RUNGS.size)


def round_weights(change: Vector, share: float, carried: Vector, step: float) -> tuple[Integers, Vector]:
    """Each value becomes -1, 0 or 1 steps. Also returns what is left for the next update."""
    rms = _rms(change)
    wanted = carried + change * np.float32(share * min(1.0, _LONGEST_RMS * step / (rms or step)))
    steps = np.rint(wanted / np.float32(step)).clip(-1, 1)
    left = (wanted - steps * np.float32(step)).clip(-_MOST_CARRIED * step, _MOST_CARRIED * step)
    return np.concatenate([steps, rms >= _RUNGS]).astype(np.int8), left


def round_statistics(values: Vector) -> Integers:
    steps = np.rint(values.astype(np.float64) / STATISTICS_STEP)
    return np.concatenate([steps, _rms(values) >= _RUNGS]).astype(np.int64)


def read_sum(total: Integers, part: Part, step: float, updates: int) -> tuple[Vector, float]:
    """The mean of the updates in it, and the median of their root mean squares."""
    steps, votes = total[: part.size], total[part.size :]
    is_ladder = updates >= votes[0] and (np.diff(votes) <= 0).all() and votes[-1] >= 0
    if not is_ladder or np.abs(steps).max() > updates << _extra_bits(part):
        raise Refused(SPOILT)
    # The median is the middle of the stretch in which half the votes end.
    above, reached = (int(np.count_nonzero(each)) for each in (2 * votes > updates, 2 * votes >= updates))
    median = float(_RUNGS[0] * 2 ** ((above + reached - 1) / 4))
    return (steps * (step / updates)).astype(np.float32), median


def _extra_bits(part: Part) -> int:
    return _STATISTICS_BITS if part.kind == "statistics" else 0


def _rms(values: Vector) -> float:
    return norm(values) / math.sqrt(values.size)
