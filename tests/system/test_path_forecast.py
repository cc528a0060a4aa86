"""A real agent labels a replayed drive, and an application asks it for the path."""

import numpy as np
import pytest

from agent import Predictor, RecentTrack
from agent.samples import read_labelled
from agent.samples.store.sample_store import SampleStore
from fleetlearn.model_file import load_model
from hw_tests.local_fleet import LocalFleet
from tests.agent.samples.test_path import PATH, speeding_up, write_nmea

pytestmark = pytest.mark.long


def test_a_unit_stores_the_drive_that_it_hears_and_first_forecasts_holding_on(tmp_path):
    fixes = list(map(speeding_up, range(50)))
    with LocalFleet(tmp_path, load_model("path", 1)) as fleet:
        unit = fleet.add_car("a")
        fleet.start_car("a", {"position.source": f"replay:{write_nmea(tmp_path, fixes)}"})
        log = unit.logs / "events.jsonl"
        fleet.wait_until(lambda: log.exists() and log.read_text().count('"time_s"') >= 9, "nine fixes")
    assert SampleStore(unit.samples).counts()["path"]["train"] >= 2
    assert len(read_labelled(unit.logs, PATH).y) >= 1

    track = RecentTrack()
    for fix in fixes[:6]:
        track.add(fix.time_s, fix.lat, fix.lon, fix.speed_mps, fix.heading_deg)
    with Predictor(unit.path, "path") as path:
        assert path.predict(track.window()) == pytest.approx(np.array([[6, 0, 12, 0, 18, 0]]))
