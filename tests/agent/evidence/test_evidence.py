"""What a unit writes, and what it does not."""

import pytest

from agent.evidence.unit_log import UnitLog
from agent.settings import UnitSettings
from epc_server.core.founding import new_identity
from epc_server.report import read_events
from fleetlink.config.settings import build_settings
from fleetlink.protocol.geo import Fix, moved
from fleetlink.security.identity import Keys

HERE = Fix(44.49, 11.33, 0.0, None, 1_900_000_000)


class Unit:
    def __init__(self, folder, settings=None):
        self.now_s, self.file = 0.0, folder / "events.jsonl"
        identity = new_identity(Keys(bytes(32)), "a", bytes(range(32)))
        settings = build_settings(UnitSettings, {"test": settings or {}})
        self.recorder = UnitLog(folder, identity, settings, lambda: self.now_s)
        self.recorder.begin()

    def events(self, name):
        return [entry for entry in read_events(self.file) if entry["event"] == name]


def test_hellos_are_counted_by_neighbour_without_a_write(tmp_path):
    unit = Unit(tmp_path)
    before = unit.file.read_bytes()
    for count in (5, 6, 9, 10):
        unit.recorder.on_hello("b", count, count / 5)
    unit.recorder.on_hello("b", 1, 3)  # it has restarted
    unit.recorder.on_hello("b", 500, 100)  # it was away
    unit.recorder.on_hello("c", 7, 100)
    assert unit.file.read_bytes() == before
    unit.recorder.write_links({})
    unit.recorder.on_hello("c", 9, 100.4)
    unit.recorder.write_links({})
    assert [entry["hellos"] for entry in unit.events("neighbours")] == [
        {"b": [6, 2], "c": [1, 0]},
        {"c": [1, 1]},
    ]


def test_a_burst_of_bytes_is_logged_at_once_and_idle_traffic_twice_a_minute(tmp_path):
    unit = Unit(tmp_path)
    for unit.now_s in range(1, 41):
        unit.recorder.on_bytes({"cellular_up": 19_000 * (unit.now_s >= 5), "v2v": 1000 * unit.now_s})
    assert [entry["v2v"] for entry in unit.events("bytes")] == [5000, 30_000]


@pytest.mark.parametrize(("speed_mps", "track", "written"), [(10, True, 67), (0, True, 2), (10, False, 0)])
def test_a_fast_receiver_gives_about_a_line_a_second_and_a_parked_car_hardly_any(
    tmp_path, speed_mps, track, written
):
    unit = Unit(tmp_path, {"log.track": track})
    for tenth in range(600):
        unit.now_s = tenth / 10 * 1.0001
        unit.recorder.on_fix(moved(HERE, speed_mps * unit.now_s, 0)._replace(time_s=HERE.time_s + unit.now_s))
    assert len(unit.events("position")) == written
    assert len(unit.events("clock")) == 1


@pytest.mark.parametrize(
    ("source", "follows"), [("gpsd://127.0.0.1:2947", True), ("replay:drive.nmea", False)]
)
def test_a_receiver_sets_the_time_and_a_recording_does_not(tmp_path, source, follows):
    unit = Unit(tmp_path, {"position.source": source})
    unit.recorder.on_fix(HERE)
    unit.now_s += 100
    unit.recorder.write("stopped")
    assert (unit.events("stopped")[0]["t"] == HERE.time_s + 100) == follows
