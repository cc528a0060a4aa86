#!/bin/sh
# DETR labels CamVid's frames, six cars learn from them, and both are scored on KITTI's cars.
# Usage: run.sh CAMVID KITTI FOLDER [options of vehicle-hil run]. First: python export_detr.py FOLDER/detr.onnx
set -eu
here=$(cd "$(dirname "$0")" && pwd)
camvid=${1:?name the folder of CamVid} kitti=${2:?name the folder of KITTI} work=${3:?name the folder with detr.onnx}
shift 3

if [ ! -d "$work/car1" ]; then
    epc-server init "$work/fleet" --model "$here/model.toml"
    epc-server enroll "$work/fleet" car1 --out "$work/car1"
    cat "$here/agent.toml" >>"$work/car1/agent.toml"
    vehicle-agent add-data objects "$camvid/train" "$camvid/val" "$camvid/test" --unlabelled --home "$work/car1"
fi
vehicle-agent teach objects --home "$work/car1"
vehicle-agent samples objects --out "$work/labelled.html" --home "$work/car1"
vehicle-agent samples objects --out "$work/labelled.npz" --home "$work/car1"

vehicle-hil run "$here/scenario.toml" --out "$work/run" --set "tasks.objects.train=$work/labelled.npz" \
    --set "tasks.objects.test=$kitti/training/image_2" "$@"
vehicle-hil bench teacher objects --kitti "$kitti" --home "$work/car1" --served "$work/run/served"
