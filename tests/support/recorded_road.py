"""The road, with the folders and logs that a real fleet would leave behind."""

from contextlib import redirect_stderr
from io import StringIO

import msgspec

from agent.evidence.unit_log import UnitLog
from agent.settings import UnitSettings
from epc_server.admin.certificates import Authority
from epc_server.folder.fleet import Fleet
from epc_server.runtime.attendance import Attendance
from fleetlink.config.settings import build_settings
from fleetlink.io.event_log import EventLog
from fleetlink.io.store import StateStore
from fleetlink.io.unit_folder import UnitFolder
from fleetlink.protocol.effects import Log, Publish, Transmit
from fleetlink.protocol.events import Conditions, Delivered, Heard, Moved
from fleetlink.protocol.geo import moved
from fleetlink.protocol.jobs import TrainResult
from fleetlink.protocol.serving import Score, Served
from fleetlink.weights.layout import Layout, Part
from fleetlink.wire import pack
from tests.support.road import MODEL, ORIGIN, Road, random_step

EPOCH_S = 1_800_000_000
SMALL = Layout({"camera": Part("weights", {"camera.weight": (20, 20)})})
BYTES_PER_S = {"cellular_up": 100, "cellular_down": 200, "v2v": 300}


def scoring_step(name, job):
    score = Score(50, 1 - 0.8 / (1 + job.step))
    served = Served(job.round, "accepted", score=score, approves=True)
    return TrainResult(random_step(name, job).parts, {"signs": score}, served={"signs": served})


class RecordedRoad(Road):
    """Cars drive east at 10 m/s, and only those that start in one `lane` hear each other."""

    def __init__(self, folder, settings=None, model=MODEL, train=scoring_step):
        self.folder, self.fleet = folder, Fleet(folder / "fleet")
        self.units, self.recorders, self.lanes = {}, {}, {}
        self._starts, self._unit_settings, self._started_at_s, self._idle = {}, {}, {}, set()
        self.gnss = set()
        self.clock_error_s = {}
        self.fleet.keys.mkdir(parents=True)
        super().__init__(settings, SMALL, model=model, train=train)
        self.fleet.settings_file.touch()
        self.fleet.model_file.write_bytes(msgspec.json.encode(model))
        self.fleet.secret_file.write_bytes(self.keys.secret)
        self.fleet.broker.mkdir()
        Authority.create(self.fleet.keys).equip(self.fleet.broker, "broker", hosts=("127.0.0.1",))
        StateStore.create(self.fleet.state_file, self.stored["epc"])

    def enrol(self, name, east_m=0, north_m=0, lane=0, data=True, settings=None):
        self._starts[name] = moved(ORIGIN, east_m, north_m)._replace(speed_mps=10, heading_deg=90), lane
        self.lanes.setdefault(lane, []).append(name)
        self._idle |= set() if data else {name}
        self._unit_settings[name] = build_settings(UnitSettings, {"test": settings or {}})
        unit = self.units[name] = UnitFolder(self.folder / name)
        unit.keys.mkdir(parents=True)
        self.add(
            name, east_m, settings={k: v for k, v in (settings or {}).items() if k.startswith("clustering")}
        )
        unit.settings_file.touch()
        unit.model_file.write_bytes(self.fleet.model_file.read_bytes())
        unit.secret_file.write_bytes(self.cars[name][0].keys.secret)
        unit.credentials_file.write_bytes(pack(self.cars[name][0].credentials))

    def drive(self, seconds):
        with redirect_stderr(StringIO()):
            for _ in range(seconds):
                for name in filter(self.cores.__contains__, self.cars):
                    self._move(name)
                self.run(1)
                if "epc" in self.cores:
                    self._epc_recorder.look(self["epc"])
        with self.fleet.store() as store:
            store.change(self.stored["epc"])

    def start(self, name):
        if name == "epc":
            log = self.recorders[name] = EventLog(self.fleet.logs, name, 500)
            log.now_s = lambda: EPOCH_S + self.now_s
            log.write("starting")
            self._epc_recorder = Attendance(log, self.stored[name])
            return super().start(name)
        recorder = self.recorders[name] = UnitLog(
            self.units[name].logs, self.cars[name][0], self._unit_settings[name], lambda: self.now_s
        )
        recorder._epoch_s = EPOCH_S + self.clock_error_s.get(name, 0)
        recorder.begin()
        self._started_at_s[name] = self.now_s
        super().start(name, recorder.on_hello)
        self.tell(name, Conditions(name not in self._idle))

    def stop(self, name, cleanly=True):
        if cleanly:
            if name != "epc":
                self.recorders[name].write_links(self._bytes(name))
            self.recorders[name].write("stopped")
        self.recorders[name].close()
        super().stop(name)

    def finish(self):
        for name in sorted(self.cores, key=lambda name: name == "epc"):
            self.stop(name)

    def place_of(self, name, at_s):
        return moved(self._starts[name][0], 10 * at_s, 0)

    def carry_out(self, name, effect):
        if isinstance(effect, Transmit):
            for other in self.lanes[self._starts[name][1]]:
                if other != name and self.random.random() >= self.loss:
                    self._later(0.002, other, Heard(effect.frame))
            return
        if isinstance(effect, Publish) and name in self.subscriptions:  # quicker than the road's matching
            patterns = {effect.topic, effect.topic.rpartition("/")[0] + "/+"}
            for other, wanted in self.subscriptions.items():
                if wanted & patterns:
                    self._later(0.05, other, Delivered(effect.topic, effect.payload))
            return
        if isinstance(effect, Log):
            if name == "epc":
                self._epc_recorder.before(effect, self[name], self.now_s)
            self.recorders[name].write(effect.event, **effect.fields)
        super().carry_out(name, effect)

    def _move(self, name):
        fix = self.place_of(name, self.now_s)._replace(
            time_s=EPOCH_S + self.now_s if name in self.gnss else None
        )
        self.recorders[name].on_fix(fix)
        self.tell(name, Moved(fix))
        if self.now_s % 5 == 0:
            self.recorders[name].write_links(self._bytes(name))
            self.tell(name, Conditions(name not in self._idle, link_bytes=self._bytes(name)))

    def _bytes(self, name):
        return {
            link: round(rate * (self.now_s - self._started_at_s[name])) for link, rate in BYTES_PER_S.items()
        }
