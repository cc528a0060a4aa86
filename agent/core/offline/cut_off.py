"""Tells when neither a car nor its cluster reaches the EPC, and paces the rounds that it then trains."""

import math

from agent.core.clustering.election import Election
from agent.core.clustering.vib import Vib
from fleetlink.protocol.replica import Replica


class CutOff:
    def __init__(self, replica: Replica, vib: Vib, election: Election) -> None:
        self._replica = replica
        self._vib = vib
        self._election = election
        self.says_so = False
        """For the HELLO. A member speaks for itself, and a head for its whole cluster."""
        self.active = False
        self._paced_from_s = math.inf
        self._number = replica.version.number

    def step(self, reaches_epc: bool, now_s: float) -> None:
        election, nearby = self._election, self._vib.neighbours
        self.says_so = (
            self._replica.policy.settings.no_coverage.mode != "wait"
            and not reaches_epc
            and all(nearby[name].hello.cut_off for name in election.members if name in nearby)
        )
        head = nearby.get(election.head or "")
        self.active = self.says_so and (head is None or head.hello.cut_off)
        if self._number != self._replica.version.number:  # the next may well follow, by way of a neighbour
            self._number, self._paced_from_s = self._replica.version.number, math.inf
        self._paced_from_s = min(self._paced_from_s, now_s) if self.active else math.inf

    def round_is_due(self, rounds_done: int, now_s: float) -> bool:
        settings = self._replica.policy.settings.no_coverage
        return rounds_done < settings.max_rounds and now_s - self._paced_from_s >= settings.round_s

    def on_round_begun(self, now_s: float) -> None:
        self._paced_from_s = now_s
