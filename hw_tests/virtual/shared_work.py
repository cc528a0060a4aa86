"""Cars that open the same release on the same encoder get one result, computed and held once."""

from collections import deque
from functools import partial

import numpy as np

from fleetlink.protocol.effects import Compute
from fleetlink.protocol.events import Computed
from fleetlink.protocol.messages import Release
from fleetlink.protocol.release import open_release
from fleetlink.weights.layout import Parts


class SharedWork:
    def __init__(self) -> None:
        self._opened: deque[tuple[Release, Parts, object]] = deque(maxlen=3)

    def run(self, effect: Compute) -> Computed:
        if not (isinstance(effect.work, partial) and effect.work.func is open_release):
            return effect.run()
        release, encoder, _ = effect.work.args
        for known_release, known_encoder, result in self._opened:
            if release == known_release and _same(encoder, known_encoder):
                return Computed(effect.then, result)
        computed = effect.run()
        self._opened.appendleft((release, encoder, computed.result))
        return computed


def _same(one: Parts, other: Parts) -> bool:
    return one.keys() == other.keys() and all(
        values is other[name] or np.array_equal(values.view(np.int32), other[name].view(np.int32))
        for name, values in one.items()
    )
