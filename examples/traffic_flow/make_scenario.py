"""Deals Los-loop's detectors to roadside units, and writes their samples and a scenario for the bench."""

import argparse
import shutil
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

UNITS = 8
STEPS_IN, STEPS_OUT, STEPS_A_DAY = 12, 3, 288
SCENARIO = f"""\
model = "model.toml"
vehicles = {UNITS}
rounds = 40
curve_every = 10
compare_alone = true
epc.topology = "flat"  # each unit has its own line to the EPC, so where it stands plays no part
tasks.flow.test = "test.npz"
"""


def save_windows(file, speeds):
    """`speeds` has a row for every 5 minutes and a column for each detector."""
    windows = sliding_window_view(speeds, STEPS_IN + STEPS_OUT, axis=0)
    step, detector = np.indices(windows.shape[:2]).reshape(2, -1)
    x, later = np.split(windows[step, detector], [STEPS_IN], axis=1)
    y = later - x[:, -1:]
    # Neighbouring windows overlap, so a detector's day is held out whole or not at all.
    np.savez(file, x=x, y=y, group=step // STEPS_A_DAY * speeds.shape[1] + detector)
    return y


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("csv", type=Path, help="los_speed.csv")
parser.add_argument("out", type=Path)
parser.add_argument("--validate", action="store_true", help="leave the last fifth unseen, for tuning")
arguments = parser.parse_args()
out = arguments.out

speeds = np.loadtxt(arguments.csv, np.float32, delimiter=",", skiprows=1, encoding="utf-8-sig")
if arguments.validate:
    speeds = speeds[: int(0.8 * len(speeds))]
earlier, later = np.split(speeds, [int(0.8 * len(speeds))])

out.mkdir(parents=True, exist_ok=True)
shutil.copy(Path(__file__).with_name("model.toml"), out)
scenario = SCENARIO
for number, own in enumerate(np.array_split(earlier, UNITS, axis=1), 1):
    save_windows(out / f"unit{number}.npz", own)
    scenario += f'cars.car{number:02}.data.flow = "unit{number}.npz"\n'
(out / "traffic-flow.toml").write_text(scenario)
changes = save_windows(out / "test.npz", later)
print(
    f"repeating the last value: RMSE {np.sqrt(np.mean(changes**2)):.3f}, error {np.abs(changes).mean():.3f}"
)
