"""Links that lose, repeat and reorder, as often as they are told to."""

from collections import Counter
from dataclasses import dataclass
from random import Random

from hw_tests.clock import VirtualClock
from hw_tests.links.cellular import Cellular
from hw_tests.links.radio import Listener

LATE_S = 3.0  # longer than a neighbour's timeout, and than most retries


@dataclass
class Noise:
    random: Random
    loss: float = 0.0
    repeats: float = 0.0
    lateness: float = 0.0

    def delays_s(self) -> list[float]:
        """One for each copy of a message that arrives."""
        chance = self.random.random
        copies = 0 if chance() < self.loss else 1 + (chance() < self.repeats)
        return [LATE_S * chance() if chance() < self.lateness else 0.002 for _ in range(copies)]


class NoisyRadio:
    def __init__(self, clock: VirtualClock, noise: Noise) -> None:
        self.noise = noise
        self.cuts = Counter[tuple[str, str]]()
        """By sender and receiver."""
        self.sent_bytes = Counter[str]()
        self._clock = clock
        self._listeners: dict[str, Listener | None] = {}

    def switch(self, name: str, listener: Listener | None) -> None:
        self._listeners[name] = listener

    def send(self, name: str, frame: bytes) -> None:
        self.sent_bytes[name] += len(frame)
        for other in self._listeners:
            if other != name and not self.cuts[name, other]:
                for delay_s in self.noise.delays_s():
                    self._clock.after(delay_s, self._arrive, other, frame)

    def _arrive(self, name: str, frame: bytes) -> None:
        if listener := self._listeners[name]:
            listener(frame)


class NoisyCellular(Cellular):
    def __init__(self, clock: VirtualClock, noise: Noise, seed: int) -> None:
        super().__init__(clock, seed=seed)
        self.noise = noise

    def route(self, topic: str, payload: bytes) -> None:
        for delay_s in self.noise.delays_s():
            self.clock.after(delay_s, super().route, topic, payload)
