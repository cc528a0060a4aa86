"""One seed: a small fleet drives through a storm of faults, and must then recover by itself."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import permutations
from random import Random
from typing import Any

import msgspec
import numpy as np

from agent.core.settings import VehicleSettings
from epc_server.admin.model_changes import keeping_class_outputs
from epc_server.core.commands import Restart, SetPolicy
from epc_server.core.history import kept_numbers, open_kept
from fleetlink.config.fleet import FleetSettings
from fleetlink.config.model_spec import TaskSpec
from fleetlink.config.settings import build_settings
from fleetlink.protocol.effects import Effect, Store
from fleetlink.protocol.events import Moved
from fleetlink.protocol.geo import Fix, moved
from fleetlink.protocol.messages import Version
from fleetlink.protocol.policy import Policy
from fleetlink.protocol.serving import EVERY_CAR
from fleetlink.security.identity import EPC
from fleetlink.security.masks import KEYHOLDER
from hw_tests.chaos.audit import Audit
from hw_tests.chaos.host import FrailHost, FrailWorld
from hw_tests.chaos.links import Noise, NoisyCellular, NoisyRadio
from hw_tests.chaos.marks import CARS, LAYOUT, MODEL, PART, TASK, MarkingLearner
from hw_tests.chaos.masked_audit import MaskedAudit
from hw_tests.chaos.recovery import await_recovery, await_serving
from hw_tests.chaos.served import ServedFiles
from hw_tests.clock import VirtualClock
from hw_tests.links.cellular import NO_COVERAGE
from hw_tests.virtual.journal import Entry
from hw_tests.virtual.world import BENCH

STORM_S = 20.0
_ORIGIN = Fix(44.49, 11.33)
# Quick rounds and few HELLOs put more of the protocol into a second of CPU.
_ROUNDS = {"rounds.min_interval_s": 1, "rounds.deadline_s": 6}
_CLUSTERING = {"clustering.hello_interval_s": 1, "clustering.timeout_s": 2.9, "clustering.settle_s": 1}

Undo = Callable[[], object] | None


class Storm:
    def __init__(
        self, seed: int, watcher: Callable[[Entry], None] | None = None, masked: bool = False
    ) -> None:
        self.tally = Counter[str]()
        """Events and faults, by kind."""
        self._random = random = Random(seed)
        self._clock = clock = VirtualClock()
        self._radio = NoisyRadio(clock, self._noise(0.3))
        self._cellular = NoisyCellular(clock, self._noise(0.05), seed)
        judges = [name for name in CARS if random.random() < 0.5]
        self._files = ServedFiles(judges, bad_share=random.choice([0, 0.2, 0.6]))
        self._learner = MarkingLearner(random, self._files.publish)
        self._learner.failures = random.choice([0, 0, 0.1])
        self._has_backup = False  # a restore would take the operator's later releases back too
        self._frailty = random.choice([0, 0.01, 0.04])
        self._cars = CARS[: random.choice([2, 3, 3, 4, 4, 5])]
        self.world = world = FrailWorld(clock, self._radio, self._cellular, self._learner, seed)

        exact = random.random() < 0.7
        own: dict[str, Any] = {"rounds.max_age": random.choice([1, 3, 8])}
        own |= {"codec": "float32", "aggregation.optimizer": "fedavg"} if exact else {}
        own |= {"aggregation.masked": True, "aggregation.least_group": 2} if masked else {}
        policy = Policy(build_settings(FleetSettings, {"storm": _ROUNDS | own}), MODEL)
        world.found(policy, LAYOUT, {PART: np.zeros(LAYOUT.parameters, np.float32)})
        self._audit = (MaskedAudit if masked else Audit)(world, exact)
        world.watchers += [*([watcher] if watcher else []), self._count, self._audit.on_entry]

        link = "mqtt" if random.random() < 0.1 else "udp://lo:1"
        self._places = {}
        for name in self._cars:
            modem = name == CARS[0] or link == "mqtt" or random.random() < 0.6
            unit = _CLUSTERING | {"v2v.link": link, "uplink.enabled": modem, "masking.least_group": 2}
            world.add_car(name, build_settings(VehicleSettings, {"storm": unit}))
            place = moved(_ORIGIN, random.uniform(0, 100), 0)
            self._places[name] = place._replace(speed_mps=random.choice([10, 11, 12]), heading_deg=90)
            world.cars[name].set(Moved(self._places[name]))
        hosts = (world.epc, *world.cars.values(), world.keyholder)
        self._hosts = {host.name: host for host in hosts if isinstance(host, FrailHost)}
        for host in self._hosts.values():
            host.fails_at, host.on_effect = self._fails_at, self._audit.on_effect

    def run(self) -> None:
        """Raises `Violation`, or whatever a core raises."""
        random, clock = self._random, self._clock
        for host in self._hosts.values():
            clock.at(random.uniform(0, 1), host.power_on)
        faults = {
            self._power_cut: 5,
            self._broker_outage: 1,
            self._broken_connection: 2,
            self._tunnel: 2,
            self._partition: 2,
            self._one_way_link: 2,
            self._drive_off: 2,
            self._clock_jump: 2,
            self._pause: 0.3,
            self._rollback: 0.8,
            self._release: 1,
            self._new_trial: 0.6,
            self._class_change: 0.4,
            self._flipped_bit: 0.6,
            self._revocation: 0.4,
            self._restored_backup: 0.4,
        }
        if self.world.keyholder:
            faults |= {self._keyholder_cut: 3, self._keyholder_unplugged: 2}
        for fault in random.choices(list(faults), list(faults.values()), k=random.randint(2, 10)):
            clock.at(random.uniform(2, STORM_S - 1), self._start, fault)
        clock.run_until(STORM_S + 0.1)
        self._radio.noise, self._cellular.noise = Noise(random), Noise(random)
        self._frailty = self._learner.failures = 0
        for host in self._hosts.values():
            host.power_on()
        self.world.record(BENCH, "calm")
        await_recovery(self.world, self._audit)
        self._order(paused=True)
        await_serving(self.world, self._files)
        self._audit.at_end()

    def _noise(self, worst: float) -> Noise:
        return Noise(self._random, *(self._random.choice([0, worst / 3, worst]) for _ in range(3)))

    def _count(self, entry: Entry) -> None:
        self.tally[entry["what"] if entry["event"] == "fault" else entry["event"]] += 1

    def _start(self, fault: Callable[[str], Undo]) -> None:
        car = self._random.choice(self._cars)
        self.world.record(BENCH, "fault", what=fault.__name__.strip("_"), vehicle=car)
        if undo := fault(car):
            self._clock.at(min(self._clock.now_s + self._random.uniform(0.1, 10), STORM_S), undo)

    def _fails_at(self, host: FrailHost, effect: Effect, stored: bool) -> bool:
        """Steps that store are few, and they are where a crash is most likely to do harm."""
        storing = isinstance(effect, Store)
        if self._random.random() >= self._frailty / (1 if storing or stored else 20):
            return False
        self.world.record(
            BENCH, "fault", what=f"crash_at_{'store' if storing else 'send'}", vehicle=host.name
        )
        self._clock.after(self._random.uniform(0.1, 2), host.power_on)
        return True

    def _power_cut(self, car: str) -> Undo:
        host = self._hosts[EPC if self._random.random() < 0.25 else car]
        host.power_off()
        return host.power_on

    def _keyholder_cut(self, _: str) -> Undo:
        """It stores nothing, so this is a restore too."""
        self._hosts[KEYHOLDER].power_off()
        return self._hosts[KEYHOLDER].power_on

    def _keyholder_unplugged(self, _: str) -> Undo:
        self._cellular.modems[KEYHOLDER].drop()
        return None

    def _broker_outage(self, _: str) -> Undo:
        self._cellular.switch_broker(False)
        return lambda: self._cellular.switch_broker(True)

    def _broken_connection(self, car: str) -> Undo:
        self._cellular.modems[self._random.choice([car, EPC])].drop()
        return None

    def _tunnel(self, car: str) -> Undo:
        """The connection stays half open."""
        modem = self._cellular.modems[car]
        rates = modem.rates
        modem.set_rates(NO_COVERAGE)
        return None if rates == NO_COVERAGE else lambda: modem.set_rates(rates)

    def _partition(self, car: str) -> Undo:
        side = {car, self._random.choice(self._cars)}
        return self._cut([(a, b) for a, b in permutations(self._cars, 2) if (a in side) != (b in side)])

    def _one_way_link(self, car: str) -> Undo:
        end = self._random.randrange(2)
        return self._cut([link for link in permutations(self._cars, 2) if link[end] == car])

    def _cut(self, links: list[tuple[str, str]]) -> Undo:
        self._radio.cuts.update(links)
        return lambda: self._radio.cuts.subtract(links)

    def _drive_off(self, car: str) -> Undo:
        place, host = self._places[car], self._hosts[car]
        host.set(Moved(self._random.choice([None, moved(place, 5000, 0), place._replace(heading_deg=270)])))
        return lambda: host.set(Moved(place))

    def _clock_jump(self, car: str) -> Undo:
        self._hosts[self._random.choice([car, EPC])].jump(self._random.choice([5, 100, 1e6]))
        return None

    def _pause(self, _: str) -> Undo:
        self._order(paused=True)
        return lambda: self._order(paused=False)

    def _revocation(self, car: str) -> Undo:
        if car not in CARS[:2]:  # they keep the fleet above its floor
            self._order(revoked=tuple(sorted({*self.world.policy.revoked, car})))
        return None

    def _order(self, **changes: Any) -> None:
        self.world.policy = msgspec.structs.replace(self.world.policy, **changes)
        self.world.epc.handle(SetPolicy(self.world.policy))

    def _rollback(self, _: str) -> Undo:
        replica = self._audit.epc_state.replica
        return lambda: self.world.epc.handle(Restart(replica.encoder, replica.version.step))

    def _release(self, car: str) -> Undo:
        """Of any round that the EPC has kept, to one car or all, for a while or for good."""
        whom, stored, replica = (
            self._random.choice([car, EVERY_CAR]),
            self.world.epc.stored,
            self._audit.epc_state.replica,
        )
        if self.world.epc.core is None or self._has_backup:
            return None
        release, _ = open_kept(stored, self._random.choice(kept_numbers(stored)), replica)
        self._order(releases=self.world.policy.releases | {whom: release.version.peek(Version).pick})
        return self._random.choice([None, lambda: self._order(releases={})])

    def _new_trial(self, _: str) -> Undo:
        first = np.full(LAYOUT.parameters, self._random.choice([-0.25, 0.25]), np.float32)
        self.world.epc.handle(Restart({PART: first}, step=0, new_trial=True))
        return None

    def _class_change(self, _: str) -> Undo:
        model = self.world.policy.model
        task = model.tasks[TASK]
        classes = (f"sign {len(task.classes)}", *reversed(task.classes))
        changed = msgspec.structs.replace(model, tasks={TASK: TaskSpec(classes=classes)})
        self._order(model=keeping_class_outputs(model, changed, {}))
        return None

    def _flipped_bit(self, car: str) -> Undo:
        host = self._hosts[self._random.choice([car, car, EPC])]
        host.power_off()
        key = self._random.choice(
            [key for key in host.stored if key.startswith(("checkpoint/enc", "delta/"))]
        )
        damaged = bytearray(host.stored[key])
        damaged[self._random.randrange(len(damaged))] ^= 1 << self._random.randrange(8)
        host.stored[key] = bytes(damaged)
        self._audit.damaged.add(host.name)
        return host.power_on

    def _restored_backup(self, _: str) -> Undo:
        epc, audit, self._has_backup = self.world.epc, self._audit, True
        backup, epc_state = dict(epc.stored), replace(audit.epc_state, counted=set(audit.epc_state.counted))

        def restore() -> None:
            epc.power_off()
            epc.stored, audit.epc_state = backup, epc_state
            epc.power_on()

        return restore
