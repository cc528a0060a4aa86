"""A scenario in which some cars multiply their updates by a factor, and misuse their clusters as heads."""

from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any

import msgspec

from agent.core.coding import CodedUpdate, mask_update
from ch_daemon.average import ClusterMean, cluster_mean
from fleetlink.errors import UserError
from fleetlink.protocol.effects import Compute, Effect
from fleetlink.protocol.events import Computed
from fleetlink.protocol.jobs import TrainJob, TrainResult
from fleetlink.protocol.messages import Contribution
from fleetlink.protocol.served_status import DOUBTS
from fleetlink.weights.codec import exact
from fleetlink.weights.layout import Parts
from hw_tests.learning.data import Dealt
from hw_tests.mobility.traffic import Traffic
from hw_tests.scenario import Fault
from hw_tests.virtual.fleet_run import FleetRun
from hw_tests.virtual.host import Host
from hw_tests.virtual.journal import Journal
from hw_tests.virtual.learner import VirtualLearner
from hw_tests.virtual.plan import Plan
from hw_tests.virtual.runner import working_on
from hw_tests.virtual.shared_work import SharedWork


class _BadLearner:
    def __init__(self, honest: VirtualLearner, cars: set[str], factor: float) -> None:
        self.changes: dict[str, Parts] = {}
        """Each bad car's latest."""
        self._honest = honest
        self._cars = cars
        self._factor = factor
        self._jobs: dict[str, TrainJob] = {}

    def start(self, car: str, job: TrainJob) -> float:
        self._jobs[car] = job
        return self._honest.start(car, job)

    def finish(self, car: str) -> TrainResult | None:
        result, base = self._honest.finish(car), self._jobs[car].encoder
        if result is None or not result.parts or car not in self._cars:
            return result
        changes = {part: self._factor * (values - base[part]) for part, values in result.parts.items()}
        self.changes[car] = changes
        return replace(result, parts={part: base[part] + change for part, change in changes.items()})


class _BadHeads(SharedWork):
    """A bad head sends its own bad update in place of its cluster's mean, with all the cluster's weight."""

    def __init__(self, learner: _BadLearner) -> None:
        super().__init__()
        self._learner = learner
        self._owners: dict[Compute, str] = {}

    def note(self, host: Host[Any], effect: Effect) -> None:
        if (
            isinstance(effect, Compute)
            and isinstance(effect.work, partial)
            and effect.work.func is cluster_mean
        ):
            self._owners[effect] = host.name

    def run(self, effect: Compute) -> Computed:
        own = self._learner.changes.get(self._owners.pop(effect, ""))
        if own is None or not isinstance(effect.work, partial):
            return super().run(effect)
        updates: dict[bytes, Contribution] = effect.work.args[0]
        parts = {part: coded for update in updates.values() for part, coded in update.parts.items()}
        mean = {part: exact(own[part]) if part in own else coded for part, coded in parts.items()}
        return Computed(effect.then, ClusterMean(mean, {}, list(updates)))


class _Forgers(SharedWork):
    """Under its mask, a bad car sends whole multiples of its steps, where only -1, 0 and 1 are allowed."""

    def __init__(self, cars: set[str], factor: int) -> None:
        super().__init__()
        self._cars = cars
        self._factor = factor

    def run(self, effect: Compute) -> Computed:
        work, computed = effect.work, super().run(effect)
        if not (
            isinstance(work, partial)
            and work.func is mask_update
            and isinstance(computed.result, CodedUpdate)
        ):
            return computed
        *_, layout, _, terms, secret = work.args
        if secret.vehicle not in self._cars:
            return computed
        sums = terms.unpack(computed.result.parts, layout)
        for part, values in sums.items():
            ring, size = terms.ring(part, layout), layout.parts[part].size
            steps = ring.signed(values - secret.mask(part, ring))[:size]
            values[:size] += ((self._factor - 1) * steps).astype(ring.dtype)
        return Computed(effect.then, computed.result._replace(parts=terms.pack(sums, layout)))


def measure(
    plan: Plan, dealt: Dealt, share: float, factor: float | None, workers: int, forge: bool = False
) -> dict[str, Any]:
    """Without a factor, the same cars stay at home. Only honest cars are scored."""
    masked = plan.settings.aggregation.masked
    if forge and not (masked and factor is not None and factor.is_integer()):
        raise UserError("--forge needs a whole --factor, and --set epc.aggregation.masked=true.")
    names = plan.scenario.names
    bad = set(Random(plan.scenario.seed).sample(names, len(names))[: round(share * len(names))])
    if factor is None:
        absences = (Fault("power_off", name, at_s=0) for name in sorted(bad))
        scenario = msgspec.structs.replace(plan.scenario, faults=(*plan.scenario.faults, *absences))
        plan = replace(plan, scenario=scenario)
    with (
        working_on(plan, dealt, workers) as pool,
        closing(Traffic(plan.drive)) as traffic,
        closing(Journal(Path(pool.scratch, "events.jsonl"), 0)) as journal,
    ):
        run = FleetRun(plan, traffic, pool, journal)
        world = run.world
        if forge:
            world.shared_work = _Forgers(bad, int(factor or 0))
        else:
            world.learner = learner = _BadLearner(world.learner, bad, factor or 0)
            if not masked:  # there a head that alters a sum is a forger
                world.shared_work = heads = _BadHeads(learner)
                for name in bad:
                    world.cars[name].before_effect = heads.note
        while not run.done:
            run.advance()
        run.finish()
        entries = list(journal.entries())
    counted = [each for each in entries if each["event"] == "update_counted"]
    spoilt = sum(each["vehicle"] in bad or each["head"] in bad for each in counted)
    doubts = epc.assessment.reliability.doubts() if (epc := world.epc.core) else {}
    return {
        "bad_cars": sorted(bad),
        "factor": factor,
        "rounds": run.round,
        "tasks": {
            each["task"]: _mean([figures for name, figures in each["cars"].items() if name not in bad])
            for each in entries
            if each["event"] == "test" and each["final"]
        },
        "spoilt_share": round(spoilt / max(len(counted), 1), 3),
        "named_by_status": sorted(name for name, doubt in doubts.items() if doubt.reason in DOUBTS),
        "ever_named": sorted(
            {each["vehicle"] for each in entries if each["event"] == "trust" and each["reason"] in DOUBTS}
        ),
        "failed_rounds": sum(each["event"] == "round_failed" for each in entries),
        "barred": sorted({each["vehicle"] for each in entries if each["event"] == "barred"}),
    }


def _mean(cars: list[dict[str, float]]) -> dict[str, float]:
    return {key: round(fmean(car[key] for car in cars), 4) for car in cars[:1] for key in car}
