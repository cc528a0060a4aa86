"""The examples that run on the bench, as a user starts them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support import needs

pytestmark = pytest.mark.long

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(example, data, folder, *options):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    command = [EXAMPLES / example / "run.sh", needs.data(data), folder, "--workers", "1", *options]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return json.loads((folder / "run/summary.json").read_text())


def test_roadside_units_beat_repeating_the_last_value(tmp_path):
    options = ["--set", "rounds=4", "--set", "compare_alone=false"]
    summary = run("traffic_flow", "los_loop/los_speed.csv", tmp_path, *options)
    repeating = np.sqrt(np.mean(np.load(tmp_path / "test.npz")["y"] ** 2))
    assert repeating == pytest.approx(5.54, abs=0.01)
    assert summary["tasks"]["flow"]["rmse"] < repeating - 0.02


def test_lidar_scans_go_round_a_fleet_and_come_back_as_answers(tmp_path):
    summary = run("lidar", "kitti_lidar/training", tmp_path, "--set", "rounds=2")
    assert summary["updates"]["counted"] == 4
    answers = (tmp_path / "answers.txt").read_text().splitlines()
    assert len(answers) == 120
    assert all(answer.endswith("round 2") for answer in answers)
