#!/bin/sh
# Roadside units learn to forecast traffic. Usage: run.sh LOS_SPEED_CSV FOLDER [options of vehicle-hil run]
set -eu
here=$(cd "$(dirname "$0")" && pwd)
csv=${1:?name los_speed.csv} work=${2:?name a folder to work in}
shift 2
export PYTHONPATH="$here${PYTHONPATH:+:$PYTHONPATH}" # on a real unit, pip install your package instead

python "$here/make_scenario.py" "$csv" "$work"
vehicle-hil run "$work/traffic-flow.toml" --out "$work/run" "$@"
