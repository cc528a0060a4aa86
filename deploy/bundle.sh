#!/usr/bin/env bash
set -euo pipefail
shopt -s nullglob

usage() {
    cat <<'END'
Makes a folder that installs a unit with no network. Run it in the source folder, on any Linux machine.

    deploy/bundle.sh OUT --python-version 3.11

  --python-version X.Y  the board's: 3.10 on JetPack 6, 3.11 on Raspberry Pi OS 12, 3.13 on Raspberry Pi OS 13
  --machine NAME        aarch64 (default) or x86_64
  --pin NAME==VERSION   choose wheels that work with this, such as the board's own numpy==2.2.6 (repeatable)
  --model-package PATH  your model's wheel or source folder, with what it depends on (repeatable)
  --privacy             add Opacus, for install.sh --privacy
  --sensors             add the libraries for a camera, CAN and ROS bags, for install.sh --sensors
  --server              add what the server needs
END
}

fail() { echo "Error: $*" >&2; exit 1; }

GLIBC_MINOR=35 # Ubuntu 22.04, the oldest system that is supported
OLDER_OPACUS=(1.5.3 1.5.4) # for a board with torch 2.3, and with 2.4 or 2.5; the installer takes the one that fits
here=$(dirname "$(realpath "$0")")
out='' version='' machine=aarch64 extra='' pins=() model_packages=()
while (($#)); do
    case $1 in
        -h | --help) usage; exit ;;
        --server | --privacy | --sensors) extra+=${extra:+,}${1#--} ;;
        --python-version | --machine | --pin | --model-package)
            [[ ${2:-} ]] || fail "$1 needs a value. See --help."
            case $1 in
                --python-version) version=$2 ;;
                --machine) machine=$2 ;;
                --pin) pins+=("$2") ;;
                --model-package) [[ -e $2 ]] || fail "$2 does not exist."; model_packages+=("$(realpath -- "$2")") ;;
            esac
            shift ;;
        -*) fail "unknown option $1. See --help." ;;
        *) [[ -z $out ]] || fail "expected one folder, got $out and $1."; out=$(realpath -m -- "$1") ;;
    esac
    shift
done
[[ $out ]] || fail "name the folder to make. See --help."
[[ $version =~ ^3\.[1-9][0-9]$ ]] || fail "pass the board's Python (3.10 or later) as in --python-version 3.11."
[[ $machine =~ ^(aarch64|x86_64)$ ]] || fail "--machine must be aarch64 or x86_64."
[[ ! -e $out ]] || fail "$out already exists. Choose another path."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
bundle=$work/bundle
mkdir -p "$bundle"/{wheels,model-packages}
python3 -m venv "$work/tools"
pip() { "$work/tools/bin/pip" "$@" --quiet --disable-pip-version-check; }
pip install uv

pip wheel --no-deps --wheel-dir "$bundle/wheels" "$here/.."
for package in "${model_packages[@]}"; do
    pip wheel --no-deps --wheel-dir "$bundle/model-packages" "$package"
done

# uv chooses the versions, because pip would judge "only on Python 3.10" by this machine and not by the board.
own=("$bundle"/wheels/*.whl)
printf '%s\n' pip "${own[0]}${extra:+[$extra]}" "$bundle"/model-packages/*.whl >"$work/wanted.txt"
printf '%s\n' "${pins[@]}" >"$work/pins.txt"
for package in torch numpy; do
    grep -qi "^$package\b" "$work/pins.txt" || grep "^$package" "$here/constraints.txt" >>"$work/pins.txt"
done
"$work/tools/bin/uv" pip compile "$work/wanted.txt" --quiet --no-cache --no-header --no-annotate \
    --python "$work/tools/bin/python" --python-version "$version" \
    --python-platform "$machine-manylinux_2_$GLIBC_MINOR" --only-binary :all: \
    --constraint "$work/pins.txt" |
    grep '^[a-z0-9._-]*==' >"$bundle/requirements.txt"

platforms=(--platform "manylinux2014_$machine")
for minor in $(seq 17 "$GLIBC_MINOR"); do platforms+=(--platform "manylinux_2_${minor}_$machine"); done
download() {
    pip download --no-deps --only-binary :all: --python-version "$version" "${platforms[@]}" --dest "$bundle/wheels" "$@"
}
download --requirement "$bundle/requirements.txt"
if [[ $extra == *privacy* ]]; then
    for older in "${OLDER_OPACUS[@]}"; do download "opacus==$older"; done
fi

cp -R "$here"/{install.sh,radio.sh,keep_board_packages.py,constraints.txt,systemd} "$bundle"
echo "$machine Python $version" >"$bundle/TARGET"
(cd "$bundle" && find . -type f -print0 | sort -z | xargs -0 sha256sum) >"$work/SHA256SUMS"
mv "$work/SHA256SUMS" "$bundle"
mkdir -p "$(dirname "$out")"
mv -T "$bundle" "$out"
echo "Made $out ($(du -sh "$out" | cut -f1)). Copy it to the board, and there run: sudo bash ${out##*/}/install.sh UNIT"
