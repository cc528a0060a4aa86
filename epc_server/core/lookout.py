"""Intake workers hear only enrolled cars. So now and then the EPC listens to all, for any that it forgot."""

import math

from fleetlink.protocol.effects import Effects, Subscribe
from fleetlink.transport import topics

LISTEN_S = 35.0  # a car reports at least every 30 s
REST_S = 600.0  # since meanwhile the EPC's process reads all that the workers read


class Lookout:
    def __init__(self, out: Effects) -> None:
        self._out = out
        self._listening = False
        self._switch_at_s = math.inf

    def on_connected(self, now_s: float) -> None:
        """A core that was built anew, as after `forget`, may take over a connection that listens."""
        self._out.add(Subscribe(topics.up("+"), False))
        self._switch_at_s = now_s if self._listening else min(self._switch_at_s, now_s + REST_S)
        self._listening = False

    def on_restored(self, now_s: float) -> None:
        if not self._listening:
            self._switch_at_s = now_s

    def tick(self, now_s: float) -> None:
        if now_s >= self._switch_at_s:
            self._listening = not self._listening
            self._switch_at_s = now_s + (LISTEN_S if self._listening else REST_S)
            self._out.add(Subscribe(topics.up("+"), self._listening))
