"""All that the rest of the car knows of learning without the EPC."""

from dataclasses import replace

from agent.core.clustering.election import Election
from agent.core.clustering.vib import Vib
from agent.core.offline.cut_off import CutOff
from agent.core.offline.delta import OfflineDelta
from agent.core.offline.mixing import Mixing
from agent.core.radio import Radio
from fleetlink.protocol.effects import Effects
from fleetlink.protocol.jobs import TrainJob, TrainOffline, TrainResult
from fleetlink.protocol.messages import Version
from fleetlink.protocol.replica import Replica
from fleetlink.wire import Stored


class OfflineLearning:
    def __init__(
        self,
        stored: Stored,
        replica: Replica,
        vib: Vib,
        election: Election,
        radio: Radio,
        patience_s: float,
        may_mix: bool,
        out: Effects,
    ) -> None:
        self._replica = replica
        self._may_mix = may_mix
        self._out = out
        self.delta = OfflineDelta(stored, replica, out)
        self.cut_off = CutOff(replica, vib, election)
        self.mixing = Mixing(replica, self.delta, election, radio, patience_s, out)

    def step(self, reaches_epc: bool, can_learn: bool, now_s: float) -> None:
        self.cut_off.step(reaches_epc, now_s)
        self.mixing.step(self.cut_off.active and self._may_mix, can_learn, now_s)

    def round_is_due(self, now_s: float) -> bool:
        return not self.delta.is_overtaken and self.cut_off.round_is_due(self.delta.rounds, now_s)

    def begin_round(self, job: TrainJob, now_s: float) -> TrainJob:
        """The same job, from the car's own encoder."""
        self.cut_off.on_round_begun(now_s)
        rounds = self.delta.rounds
        return replace(
            job, encoder=self.delta.encoder(), step=job.step + rounds, purpose=TrainOffline(rounds + 1)
        )

    def on_trained(self, base: Version, job: TrainJob, result: TrainResult) -> None:
        rounds = min(self.delta.rounds + 1, self._replica.policy.settings.no_coverage.max_rounds)
        self.delta.move(base, job.encoder, result.parts, rounds, result.evidence)
        self._out.log("trained_cut_off", base=job.round, rounds=rounds)

    def brought_back(self, update_is_wanted: bool) -> TrainResult | None:
        """Once a newer version has come, what was learnt stands in for training it, or is dropped."""
        if not (self.delta.is_overtaken and self._replica.is_learning):
            return None
        if update_is_wanted and (parts := self.delta.as_trained()):
            return TrainResult(parts, evidence=self.delta.evidence)
        self._out.log("drift_dropped", rounds=self.delta.rounds)
        self.delta.clear()
        return None

    def on_sent(self, base: int) -> None:
        self._out.log("drift_sent", base=base, rounds=self.delta.rounds)
        self.delta.clear()
