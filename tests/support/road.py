"""The real cores on a perfect road in virtual time, with a trainer that adds a known step."""

import heapq
import itertools
from random import Random

import numpy as np
from paho.mqtt.client import topic_matches_sub

from agent.core.settings import VehicleSettings
from agent.core.vehicle import Vehicle
from epc_server.core.commands import Enrol
from epc_server.core.epc import Epc
from epc_server.core.founding import card_entry, found_fleet, new_identity, unit_state
from fleetlink.config.fleet import FleetSettings
from fleetlink.config.model_spec import ModelSpec, TaskSpec
from fleetlink.config.settings import build_settings
from fleetlink.protocol.effects import Compute, Log, Publish, Store, Subscribe, Train, Transmit, apply_changes
from fleetlink.protocol.events import Connected, Delivered, Disconnected, Heard, Moved, Tick, Trained
from fleetlink.protocol.geo import Fix, moved
from fleetlink.protocol.jobs import TrainResult
from fleetlink.protocol.policy import Policy
from fleetlink.security.identity import Keys
from fleetlink.transport import topics
from fleetlink.weights.layout import Layout, Part

ORIGIN = Fix(44.49, 11.33)
LAYOUT = Layout({"camera": Part("weights", {"camera.weight": (200, 200), "camera.bias": (200,)})})
MODEL = ModelSpec(name="toy", tasks={"signs": TaskSpec(classes=("stop", "yield"))})


def random_step(name, job):
    noise = np.random.default_rng([job.round, *name.encode()])
    step = {part: noise.normal(0, 0.01, values.size).astype("f4") for part, values in job.encoder.items()}
    return TrainResult({part: job.encoder[part] + step[part] for part in job.layout.travelling})


def policy(settings=None, model=MODEL, **fields):
    layers = {"road": {"rounds.min_interval_s": 10}, "test": settings or {}}
    return Policy(build_settings(FleetSettings, layers), model, **fields)


class Road:
    def __init__(self, settings=None, layout=LAYOUT, encoder=None, model=MODEL, train=random_step, seed=0):
        self.random = Random(seed)
        self.train = train
        self.train_s = {}
        self.loss = 0.0
        self.cut = set()  # (sender, receiver)
        self.now_s = 0.0
        self.log, self.frames, self.published = [], [], []
        self.cores, self.stored, self.cars, self.subscriptions = {}, {}, {}, {}
        self._queue, self._order, self._wakes = [], itertools.count(), {}
        self.keys = Keys(self.random.randbytes(32))
        self.policy = policy(settings, model)
        encoder = encoder or {name: np.ones(part.size, "f4") for name, part in layout.parts.items()}
        self.stored["epc"] = found_fleet(self.keys, self.policy, layout, encoder)
        self.start("epc")

    def __getitem__(self, name):
        return self.cores[name]

    def add(self, name, east_m=0, speed_mps=10, heading_deg=90, settings=None):
        identity = new_identity(self.keys, name, self.random.randbytes(32))
        card = identity.keys.card(name)
        self.stored["epc"] |= card_entry(card)
        self.tell("epc", Enrol(card))
        self.stored[name] = unit_state(self.stored["epc"])
        layers = {"road": {"v2v.link": "udp://lo:1"}, "test": settings or {}}
        self.cars[name] = [identity, build_settings(VehicleSettings, layers), None]
        self.place(name, east_m, speed_mps, heading_deg)
        self.start(name)

    def place(self, name, east_m, speed_mps=10, heading_deg=90):
        fix = moved(ORIGIN, east_m, 0)._replace(speed_mps=speed_mps, heading_deg=heading_deg)
        self.cars[name][2] = fix
        self.tell(name, Moved(fix))

    def start(self, name, watcher=None):
        if name == "epc":
            self.cores[name] = Epc(self.keys, self.policy, self.stored[name])
        else:
            identity, settings, fix = self.cars[name]
            self.cores[name] = Vehicle(identity, settings, self.stored[name], self.random, watcher)
            self.tell(name, Moved(fix))
        self.connect(name)

    def stop(self, name):
        del self.cores[name]
        self.subscriptions.pop(name, None)

    def connect(self, name):
        self.subscriptions[name] = set()
        self.tell(name, Connected())

    def disconnect(self, name):
        del self.subscriptions[name]
        self.tell(name, Disconnected())

    def run(self, seconds, until=None):
        end_s = self.now_s + seconds
        while self._queue and self._queue[0][0] <= end_s:
            self.now_s, _, name, core, event = heapq.heappop(self._queue)
            if self.cores.get(name) is core:
                self.tell(name, event)
                if until and until():
                    return
        assert until is None, f"it did not happen within {seconds} s"
        self.now_s = end_s

    def run_to_round(self, number, within_s=600):
        self.run(
            within_s, until=lambda: all(core.replica.version.number >= number for core in self.cores.values())
        )

    def tell(self, name, event):
        core = self.cores.get(name)
        if core is None:
            return
        for effect in core.handle(event, self.now_s):
            self.carry_out(name, effect)
        if self._wakes.get(name) != (core, core.wake_at_s):
            self._wakes[name] = core, core.wake_at_s
            self._later(core.wake_at_s - self.now_s + 1e-9, name, Tick())

    def deliver(self, to, event):
        """As the broker would, but at once."""
        self.tell(to, event)

    def carry_out(self, name, effect):
        match effect:
            case Store():
                apply_changes(self.stored[name], effect.changes)
            case Transmit() if self.cars[name][1].v2v.kind == "mqtt":
                self.carry_out(name, Publish(topics.v2v(effect.to or topics.EVERYONE, name), effect.frame))
            case Transmit():
                self.frames.append((self.now_s, name, effect))
                for other in self.cars:
                    if other != name and (name, other) not in self.cut and self.random.random() >= self.loss:
                        self._later(0.002, other, Heard(effect.frame))
            case Publish() if name in self.subscriptions:
                self.published.append((name, effect))
                for other, wanted in self.subscriptions.items():
                    if any(topic_matches_sub(topic, effect.topic) for topic in wanted):
                        self._later(0.05, other, Delivered(effect.topic, effect.payload))
            case Subscribe() if name in self.subscriptions:
                (set.add if effect.wanted else set.discard)(self.subscriptions[name], effect.topic)
            case Train():
                result = self.train(name, effect.job) if effect.job.trains else TrainResult()
                self._later(self.train_s.get(name, 1.0), name, Trained(result))
            case Compute():
                self._later(0.01, name, effect.run())
            case Log():
                self.log.append({"t": self.now_s, "node": name, "event": effect.event, **effect.fields})

    def _later(self, delay_s, name, event):
        if name in self.cores:
            entry = (self.now_s + max(delay_s, 0), next(self._order), name, self.cores[name], event)
            heapq.heappush(self._queue, entry)

    def events(self, event, **fields):
        return [line for line in self.log if line["event"] == event and fields.items() <= line.items()]

    def roles(self):
        elections = {name: core.election for name, core in self.cores.items() if name != "epc"}
        return {name: each.head or each.role for name, each in elections.items()}

    def counted(self):
        return [(line["vehicle"], line["base"]) for line in self.events("update_counted")]

    def hashes(self):
        return {core.replica.layout.sha256(core.replica.encoder) for core in self.cores.values()}
