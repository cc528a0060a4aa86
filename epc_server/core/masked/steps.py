"""The step to which cars round each part. It follows the median size of their updates."""

import math
from collections.abc import Mapping

from fleetlink.weights.codec import norm
from fleetlink.weights.layout import Layout, Parts
from fleetlink.weights.whole_steps import STATISTICS_STEP, STEP_PER_RMS

FIRST_STEP = 0.1  # of the root mean square of the part itself
TOLERANCE = 1.5  # a change drops the late updates to earlier versions, so it must be worth that
MOST_GROWTH = 2.0  # in one round, whatever a bad car votes


def first_steps(encoder: Parts, layout: Layout) -> dict[str, float]:
    return {
        name: STATISTICS_STEP if part.kind == "statistics" else FIRST_STEP * _rms_ceiling(encoder, name)
        for name, part in layout.travelling.items()
    }


class Steps:
    def __init__(self) -> None:
        self._wanted: dict[str, float] = {}

    def after(
        self, steps: dict[str, float], median_rms: Mapping[str, float], encoder: Parts, is_first: bool
    ) -> dict[str, float]:
        """The steps for the next version, given the sizes that a round's weights had."""
        for part, rms in median_rms.items():
            wanted = STEP_PER_RMS * min(rms, _rms_ceiling(encoder, part))
            if not is_first:
                wanted = min(
                    math.sqrt(wanted * self._wanted.get(part, steps[part])), MOST_GROWTH * steps[part]
                )
            self._wanted[part] = wanted
        new = {part: self._wanted[part] for part in median_rms}
        is_close = all(1 / TOLERANCE < step / steps[part] < TOLERANCE for part, step in new.items())
        return steps if is_close else steps | new


def _rms_ceiling(encoder: Parts, part: str) -> float:
    return max(norm(encoder[part]), 1.0) / math.sqrt(encoder[part].size)
