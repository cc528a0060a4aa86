"""Cuts KITTI's LiDAR scans into patches, and writes them with a scenario for the bench."""

import argparse
import shutil
from pathlib import Path

import numpy as np

POINTS, PATCHES_A_CLASS = 64, 60
SCENARIO = """\
model = "model.toml"
vehicles = 2
rounds = 5
tasks.patch.test = "test.npz"
cars.car01.data.patch = "car01.npz"
cars.car02.data.patch = "car02.npz"
"""


def in_a_box(points, calibration, labels):
    """KITTI gives each box in the camera's frame, where y points down, by the middle of its floor."""
    rows = (line.split(":") for line in calibration.read_text().splitlines() if line.strip())
    matrices = {name: np.array(values.split(), float).reshape(3, -1) for name, values in rows}
    to_camera = matrices["R0_rect"] @ matrices["Tr_velo_to_cam"]
    seen = points[:, :3] @ to_camera[:, :3].T + to_camera[:, 3]
    inside = np.zeros(len(points), bool)
    for kind, *values in (line.split() for line in labels.read_text().splitlines() if line.strip()):
        if kind != "DontCare":
            height, width, length, *floor, yaw = map(float, values[7:14])
            x, y, z = (seen - floor).T
            along, across = x * np.cos(yaw) - z * np.sin(yaw), x * np.sin(yaw) + z * np.cos(yaw)
            inside |= (abs(along) < length / 2) & (abs(across) < width / 2) & (-height < y) & (y < 0)
    return inside


def patches(scan, random):
    points = np.fromfile(scan, "<f4").reshape(-1, 4)
    inside = in_a_box(points, *(scan.parents[1] / each / f"{scan.stem}.txt" for each in ("calib", "label_2")))
    for label in (0, 1):
        for centre in random.permutation(points[inside == label])[:PATCHES_A_CLASS]:
            around = points - [*centre[:3], 0]
            yield around[np.argsort(np.linalg.norm(around[:, :3], axis=1))[:POINTS]], label


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("kitti", type=Path, help="the folder that holds velodyne_reduced, calib and label_2")
parser.add_argument("out", type=Path)
arguments = parser.parse_args()
out, random = arguments.out, np.random.default_rng(0)

scans = sorted(arguments.kitti.glob("velodyne_reduced/*.bin"))[:3]
if len(scans) < 3:
    parser.error(f"{arguments.kitti / 'velodyne_reduced'} needs three .bin scans, and has {len(scans)}")
out.mkdir(parents=True, exist_ok=True)
shutil.copy(Path(__file__).with_name("model.toml"), out)
(out / "lidar.toml").write_text(SCENARIO)
for name, scan in zip(["car01", "car02", "test"], scans, strict=True):
    x, y = zip(*patches(scan, random), strict=True)
    np.savez(out / f"{name}.npz", x=np.array(x, np.float32), y=y)
    print(f"{name}: {len(y)} patches of {scan.name}, {sum(y)} of them on objects")
