#!/bin/sh
# Two cars train a PointNet on a scan each. Usage: run.sh KITTI_TRAINING FOLDER [options of vehicle-hil run]
set -eu
here=$(cd "$(dirname "$0")" && pwd)
kitti=${1:?name the folder that holds velodyne_reduced} work=${2:?name a folder to work in}
shift 2
export PYTHONPATH="$here${PYTHONPATH:+:$PYTHONPATH}" # on a real unit, pip install your package instead

python "$here/make_scenario.py" "$kitti" "$work"
vehicle-hil run "$work/lidar.toml" --out "$work/run" "$@"
vehicle-agent predict patch "$work/test.npz" --home "$work/run/served" >"$work/answers.txt"
echo "An answer for each patch of the third scan: $work/answers.txt"
