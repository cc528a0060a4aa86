"""A plan's fleet on its road. Whoever holds this only has to move the clock until it is `done`."""

from functools import partial
from pathlib import Path
from random import Random
from typing import Any

from fleetlink.protocol.events import Conditions
from fleetlink.protocol.policy import Policy
from hw_tests.clock import VirtualClock
from hw_tests.learning.scoreboard import Scoreboard
from hw_tests.learning.trainers import Trainers
from hw_tests.learning.workers import Workers
from hw_tests.links.cellular import Cellular
from hw_tests.links.coverage import Coverage
from hw_tests.links.profiles import PROFILES
from hw_tests.links.radio import SharedChannel
from hw_tests.links.reach import Reach
from hw_tests.mobility.traffic import Traffic
from hw_tests.virtual.faults import Faults
from hw_tests.virtual.journal import Entry, Journal
from hw_tests.virtual.learner import SyntheticLearner
from hw_tests.virtual.plan import Plan
from hw_tests.virtual.surroundings import Surroundings
from hw_tests.virtual.world import BENCH, World

BOOT_SPREAD_S = 2.0
METER_EVERY_S = 10.0
LAST_VERSION_S = 60.0  # for the last version to reach every car
LAST_VOUCHING_S = 15.0  # for the judges' reports on it, and the EPC's word to the cars that follow them
STALL_ROUNDS = 10
_NO_UPDATE = "no car has trained an update since"


class FleetRun:
    def __init__(
        self, plan: Plan, traffic: Traffic, workers: Workers, journal: Journal, secret: bytes | None = None
    ) -> None:
        """Real cars get a place on the road and on the links, and the rest is up to the caller."""
        self.plan = plan
        scenario, seed = plan.scenario, plan.scenario.seed
        simulated = [name for name in scenario.names if not scenario.car(name).real]
        self.clock = clock = VirtualClock()
        profile = PROFILES[plan.units[scenario.names[0]].v2v.profile]
        reach = Reach(profile, scenario.radio, scenario.range_m, seed)
        self.radio = SharedChannel(clock, scenario.names, profile, reach, seed)
        self.trainers = Trainers(plan.method, workers, plan.tasks, simulated, plan.train_s, seed)
        learner = self.trainers if scenario.train else SyntheticLearner(seed, plan.train_s)
        cellular = Cellular(clock, scenario.cellular.delay_s, seed)
        self.world = world = World(clock, self.radio, cellular, learner, seed, secret)
        world.watchers += [journal, self._watch]
        world.record(BENCH, "run", **plan.description)

        world.found(Policy(plan.settings, plan.model), plan.layout, plan.encoder)
        for name in simulated:
            world.add_car(name, plan.units[name])
        self.real = {name: world.enrol(name) for name in scenario.names if name not in world.cars}
        coverage = Coverage(scenario.cellular, traffic.map)
        self.surroundings = Surroundings(world, scenario.names, traffic, self.radio, coverage)
        if world.keyholder:
            world.keyholder.power_on()
        world.epc.power_on()
        self.faults = Faults(scenario.faults, world, self.surroundings, self._give_samples, self._score_now)
        random = Random(f"boot {seed}")
        for name in simulated:
            clock.after(random.uniform(0, BOOT_SPREAD_S), self.faults.boot, name)
        clock.after(0, self._meter_again_and_again)

        self._scoreboard = Scoreboard(
            self.trainers, partial(world.record, BENCH), scenario.curve_every, scenario.curve_first
        )
        self._note_the_version()

    @property
    def round(self) -> int:
        """Rounds of learning. After a reissue, the version's number is higher."""
        return self.version.step

    @property
    def cars_behind(self) -> list[str]:
        cores = (host.core for host in self.world.cars.values() if host.core)
        return [core.name for core in cores if core.replica.version.sha256 != self.version.sha256]

    @property
    def _is_publishing(self) -> bool:
        cores = (host.core for host in self.world.cars.values() if host.core)
        return any(
            core.learner.busy or core.learner.progress.scored_round < self.version.number for core in cores
        )

    @property
    def _may_yet_be_vouched_for(self) -> bool:
        cores = (host.core for host in self.world.cars.values() if host.core)
        served = (each for core in cores for each in core.serving.served.values())
        follows = any(each.why == "vouched" and each.round != self.version.number for each in served)
        return follows and self.clock.now_s - self._version_s < LAST_VOUCHING_S

    @property
    def problem(self) -> str | None:
        """Why the run cannot reach its last round."""
        scenario, rounds = self.plan.scenario, self.plan.settings.rounds
        patience_s = STALL_ROUNDS * max(rounds.deadline_s, rounds.min_interval_s, 2 * scenario.train_s)
        patience_s += max((fault.for_s or 0 for fault in scenario.faults), default=0)
        if scenario.duration_s or self.clock.now_s - self._version_s < patience_s:
            return None
        stall = f"the fleet made no version for {patience_s:.0f} virtual seconds after round {self.round}"
        return f"{stall}; {self._failure}" if self._failure else stall

    @property
    def done(self) -> bool:
        scenario, now_s = self.plan.scenario, self.clock.now_s
        if scenario.duration_s and now_s >= scenario.duration_s:
            return True
        if self.round >= scenario.rounds:
            is_settling = self.cars_behind or self._is_publishing or self._may_yet_be_vouched_for
            return not is_settling or now_s - self._version_s >= LAST_VERSION_S
        return self.problem is not None

    def advance(self) -> None:
        self.clock.run_until(min(self.clock.now_s + 1, self.plan.scenario.duration_s or float("inf")))

    def finish(self, served: Path | None = None) -> None:
        self._meter()
        self._scoreboard.new_version(self.version.number, self._encoder)
        self._scoreboard.finish(self.version.number, self._encoder, served)

    @property
    def ending(self) -> dict[str, Any]:
        """The fields of the `ended` event."""
        return {
            "rounds": self.round,
            "encoder_sha256": self.version.sha256.hex(),
            "cars_behind": self.cars_behind,
            "problem": self.problem,
            "frames": dict(self.radio.frames),
        }

    def _watch(self, entry: Entry) -> None:
        if entry["event"] == "training_failed":
            self._failure = f"on {entry['node']}, {entry['reason']}"
        elif entry["event"] == "update_trained" and self._failure == _NO_UPDATE:
            self._failure = ""
        elif entry["event"] == "round":
            # By now the cars have had that version for as long as they will.
            self._scoreboard.new_version(self.version.number, self._encoder)
            self._note_the_version()
            self.faults.on_round(self.round)

    def _note_the_version(self) -> None:
        assert self.world.epc.core
        self._failure = _NO_UPDATE
        replica = self.world.epc.core.replica
        self.version, self._encoder, self._version_s = replica.version, replica.encoder, self.clock.now_s

    def _score_now(self) -> None:
        self._scoreboard.at_fault_end(self.version.number, self._encoder)

    def _give_samples(self, car: str, owner: str) -> None:
        self.trainers.samples_of[car] = owner

    def _meter_again_and_again(self) -> None:
        self._meter()
        self.clock.after(METER_EVERY_S, self._meter_again_and_again)

    def _meter(self) -> None:
        world, scenario = self.world, self.plan.scenario
        for name in scenario.names:
            modem = world.cellular.modems[name].bytes
            totals = {
                "cellular_up": modem["up"],
                "cellular_down": modem["down"],
                "v2v": self.radio.sent_bytes[name],
            }
            world.record(name, "bytes", **totals)
            if name in world.cars:
                tasks = frozenset(self.plan.tasks[self.trainers.samples_of[name]]) if scenario.train else None
                world.cars[name].set(Conditions(tasks != frozenset(), link_bytes=totals, tasks=tasks))
