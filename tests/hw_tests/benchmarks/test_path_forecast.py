import json
from contextlib import closing
from itertools import takewhile

import numpy as np
import pytest
from click.testing import CliRunner

from hw_tests.benchmarks.path_forecast import dead_reckoning, misses_m, recorded, simulated
from hw_tests.commands.bench.path_forecast import command
from hw_tests.mobility.sumo_drive import SumoDrive
from tests.support import needs


def test_dead_reckoning_follows_a_circle_and_does_not_reverse():
    x = np.zeros((2, 5, 4))
    x[0, -2:, 2:], x[1, -2:, 3] = [[-0.2, 10], [0, 10]], [4, 2]
    angles = 0.2 * np.arange(1, 4)
    circle = np.column_stack([50 * np.sin(angles), 50 * (1 - np.cos(angles))]).ravel()
    assert dead_reckoning(x, True) == pytest.approx(np.array([circle, [1, 0] * 3]), abs=0.01)
    assert dead_reckoning(x, False)[0] == pytest.approx([10, 0, 20, 0, 30, 0])


def test_a_miss_is_a_distance():
    assert misses_m([np.array([[3, 4, 0, 0, 0, -2]])], np.zeros((1, 6))) == [5, 0, 2]


@pytest.mark.long
def test_the_fleet_beats_holding_by_a_fifth_on_a_real_drive_that_it_has_not_seen():
    file = needs.data("gnss/drive/nevada_drive.nmea")
    result = CliRunner().invoke(command, [str(file), "--cars", "3", "--rounds", "15", "--json"])
    misses = json.loads(result.stdout)["tests"][file.name]["misses_m"]
    assert sum(misses["fleet"]) < 0.8 * sum(misses["holding"])


@pytest.mark.long
@pytest.mark.parametrize("kind", ["recorded", "simulated"])
def test_training_and_validation_never_see_the_tested_drives(kind, monkeypatch):
    start, driven = SumoDrive.start, []

    def start_once(drive):
        if not driven:
            ground, frames = start(drive)
            with closing(frames):
                driven.extend([ground, list(takewhile(lambda moment: moment[0] < 700, frames))])
        return driven[0], (moment for moment in driven[1])

    monkeypatch.setattr(SumoDrive, "start", start_once)

    def groups(validate):
        if kind == "recorded":
            split = recorded([needs.data("gnss/drive/nevada_drive.nmea")], 2, validate)
        else:
            split = simulated(needs.data("sumo/acosta/run.sumocfg"), 1, 700, 1, validate)
        return [{group for each in side for group in each.groups} for side in (split[0], split[1].values())]

    (trained, tested), (tuned, validated) = groups(False), groups(True)
    assert tested
    assert tested.isdisjoint(trained)
    assert validated == trained - tuned
