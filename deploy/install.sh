#!/usr/bin/env bash
set -euo pipefail
shopt -s nullglob
umask 022

usage() {
    cat <<'END'
Installs a unit, the server or a keyholder as a systemd service, or upgrades it and keeps its state.

    sudo ./install.sh UNIT              UNIT is the folder that `epc-server enroll` made
    sudo ./install.sh --server FLEET    FLEET is the folder that `epc-server init` made
    sudo ./install.sh --keyholder DIR   DIR is the folder that `epc-server keyholder init` made
    sudo ./install.sh [--server | --keyholder]    upgrade

  --model-package PATH  your model's wheel or source folder; upgrades keep it (repeatable)
  --car-user NAME       let this Unix user read models and add samples (repeatable)
  --privacy             add Opacus, which privacy.epsilon needs; upgrades keep it
  --sensors             add the libraries that read a camera, CAN and ROS bags; upgrades keep them
  --python PATH         the Python that has the board's torch and onnxruntime (default: python3)
  --root DIR            a trial: install below DIR, start nothing and leave this system as it is
END
}

fail() { echo "Error: $*" >&2; exit 1; }

read_arguments() {
    name=vehicle-agent program=vehicle-agent requirement=vehicle-agent marker=agent.toml
    folder='' root='' privacy='' sensors='' python=python3 model_packages=() car_users=()
    while (($#)); do
        case $1 in
            -h | --help) usage; exit ;;
            --server) name=epc-server program=epc-server requirement='vehicle-agent[server]' marker=epc.toml ;;
            --keyholder) name=epc-keyholder program=epc-server marker=keyholder.request ;;
            --privacy) privacy=yes ;;
            --sensors) sensors=yes ;;
            --model-package | --car-user | --python | --root)
                [[ ${2:-} ]] || fail "$1 needs a value. See --help."
                case $1 in
                    --model-package) model_packages+=("$(realpath -m -- "$2")") ;;
                    --car-user) car_users+=("$2") ;;
                    --python) python=$2 ;;
                    --root) root=$(realpath -m -- "$2") ;;
                esac
                shift ;;
            -*) fail "unknown option $1. See --help." ;;
            *) [[ -z $folder ]] || fail "expected one folder, got $folder and $1."; folder=$(realpath -m -- "$1") ;;
        esac
        shift
    done
    here=$(dirname "$(realpath "$0")")
    prefix=$root/opt/$name home=$root/var/lib/$name
}

# Everything that can be known to fail, before anything is changed.
check() {
    ((EUID == 0)) || fail "the installer makes a user and a service. Run it with sudo."
    [[ $root || -d /run/systemd/system ]] || fail "systemd is not running here. For a trial, pass --root DIR."
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null ||
        fail "$python is not Python 3.10 or later. Name one with --python."
    if [[ -z $root ]] && "$python" -I -c 'import sys; print(*sys.path, sep="\n")' | grep -E '^/(home|root)/' >/dev/null; then
        fail "$python uses packages in a home folder, which the service cannot read. Name another with --python."
    fi
    if [[ $folder ]]; then
        [[ -f $folder/$marker && -d $folder/keys ]] || fail "$folder has no $marker and keys/. See --help."
        [[ ! -e $home/$marker ]] || diff -rq "$folder/keys" "$home/keys" >/dev/null ||
            fail "$home holds other keys than $folder. To upgrade, name no folder. To start afresh, move $home away."
        [[ -e $home/$marker || -z $(ls -A "$home" 2>/dev/null) ]] || fail "$home is not empty. Move it away."
    else
        [[ -f $home/$marker ]] || fail "nothing is installed in $home yet. Name a folder to install; see --help."
    fi
    for package in "${model_packages[@]}"; do
        [[ -e $package ]] || fail "the model package $package does not exist."
    done
    for user in "${car_users[@]}"; do
        [[ $name == vehicle-agent ]] || fail "--car-user is for a unit, not for the server."
        [[ $(id_in passwd "$user") ]] || fail "there is no user $user in $root/etc/passwd."
    done
    [[ -z $privacy || $name == vehicle-agent ]] || fail "--privacy is for a unit, not for the server."
    [[ -z $sensors || $name == vehicle-agent ]] || fail "--sensors is for a unit, not for the server."
    [[ ! -d $here/wheels ]] || check_bundle
}

check_bundle() {
    local board
    board=$("$python" -c 'import platform, sys; print(platform.machine(), "Python %d.%d" % sys.version_info[:2])')
    [[ $board == "$(<"$here/TARGET")" ]] ||
        fail "this bundle is for $(<"$here/TARGET"), but this is $board. Make another with deploy/bundle.sh."
    (cd "$here" && sha256sum --check --quiet SHA256SUMS) || fail "the bundle is damaged. Copy it again."
}

id_in() { wanted=$2 awk -F: '$1 == ENVIRON["wanted"] { print $3 }' "$root/etc/$1" 2>/dev/null || true; }

pip() { "$release/bin/python" -I "${pip_program[@]}" "$@" --quiet --no-cache-dir --disable-pip-version-check "${index[@]}"; }

# Each release has its own environment, so a failed upgrade or a power cut leaves the running one whole.
build_release() {
    mkdir -p "$prefix/releases"
    exec 9<"$prefix"
    flock --nonblock 9 || fail "another installer is running."
    release=$(mktemp -d "$prefix/releases/$(date +%F)-XXXX")
    trap '[[ $prefix/current -ef $release ]] || rm -rf "$release"' EXIT
    chmod 755 "$release"
    echo "Building $release"
    local own extras='' constraints=$release/constraints.txt
    if [[ -d $here/wheels ]]; then
        # The bundle brings pip, since a fresh Ubuntu has none and cannot fetch it offline.
        "$python" -m venv --without-pip "$release"
        index=(--no-index --find-links "$here/wheels")
        local pip_wheel=("$here"/wheels/pip-*.whl)
        pip_program=("${pip_wheel[0]}/pip") own=("$here"/wheels/vehicle_agent-*.whl)
    else
        "$python" -m venv "$release" || fail "cannot make an environment. Install python3-venv."
        pip_program=(-m pip) index=()
        pip wheel --no-deps --wheel-dir "$release" "$here/.." || fail "cannot build the wheel; see above."
        own=("$release"/vehicle_agent-*.whl)
    fi
    "$python" -I "$here/keep_board_packages.py" "$release"/lib/python3.*/site-packages >"$constraints"
    sed 's/^/To fit the board: /' "$constraints"
    if [[ -e $root/etc/nv_tegra_release ]] && ! grep -q '^torch=' "$constraints"; then
        echo "Warning: $python has no torch, so this Jetson will train on its CPU. See --python." >&2
    fi
    for package in torch numpy; do
        grep -q "^$package" "$constraints" || grep "^$package" "$here/constraints.txt" >>"$constraints"
    done
    if [[ $privacy || -e $prefix/current/with-privacy ]]; then
        privacy=yes extras=privacy
        touch "$release/with-privacy"
    fi
    if [[ $sensors || -e $prefix/current/with-sensors ]]; then
        sensors=yes extras+=${extras:+,}sensors
        touch "$release/with-sensors"
    fi
    requirement+=${extras:+[$extras]}
    collect_model_packages
    pip install --no-deps --ignore-installed "${own[0]}" || fail "cannot install ${own[0]}; see above."
    pip install --no-warn-conflicts --constraint "$constraints" "$requirement @ $(as_url "${own[0]}")" \
        "$release"/model-packages/*.whl || fail "pip could not install everything; see above. Nothing was changed."
}

# pip compares only version numbers.
try_release() {
    "$release/bin/python" -I -m fleetlearn.self_test ${privacy:+--privacy} ||
        fail "${privacy:+Opacus, }torch or onnxruntime does not run on this board; see above. Nothing was changed."
    [[ -z $sensors ]] || "$release/bin/python" -I -c 'import av, can, cantools, rosbags.highlevel' ||
        fail "the sensors' libraries do not load on this board; see above. Nothing was changed."
    if [[ $name == vehicle-agent ]] && "$python" -I -c 'import cv2' 2>/dev/null; then
        "$release/bin/python" -I -c 'import cv2' ||
            fail "the board's OpenCV does not load beside the new packages; see above. Nothing was changed."
    fi
}

as_url() { "$python" -c 'import pathlib, sys; print(pathlib.Path(sys.argv[1]).as_uri())' "$1"; }

# Those of the running release, then the bundle's, then the ones named. A later one replaces its namesake.
collect_model_packages() {
    local kept=$release/model-packages wheel file
    mkdir "$kept"
    for package in "$prefix"/current/model-packages/*.whl "$here"/model-packages/*.whl "${model_packages[@]}"; do
        pip wheel --no-deps --wheel-dir "$kept/new" "$package" ||
            fail "cannot build $package; see above. Offline, pass a wheel."
        for wheel in "$kept"/new/*.whl; do
            file=${wheel##*/}
            rm -f "$kept/${file%%-*}"-*.whl
            mv "$wheel" "$kept"
        done
        rmdir "$kept/new"
    done
}

add_users() {
    local users=$root/etc/sysusers.d/$name.conf
    install -D -m 644 "$here/systemd/$name.sysusers" "$users"
    {
        cat "$users"
        for user in "${car_users[@]}"; do echo "m $user $name"; done
    } | systemd-sysusers ${root:+--root "$root"} -
    owner=$(id_in passwd "$name"):$(id_in group "$name")
}

# Only the first time. The folder gets its name last, so that half a copy is never taken for state.
create_home() {
    [[ ! -e $home/$marker ]] || return 0
    local partial=$home.partial
    mkdir -p "${home%/*}"
    rm -rf "$partial"
    mkdir -m 700 "$partial"
    cp -RL "$folder/." "$partial"
    chmod -R u=rwX,go= "$partial"
    if [[ $name == vehicle-agent ]]; then
        # The group is the car's software: it reads models and settings, and writes samples.
        (cd "$partial" && mkdir -p models samples && mkdir -p -m 700 decoders logs &&
            chmod -R g=rX,o= models model.json agent.toml && chmod -R g=rwX,o= samples && chmod g+s samples)
        chmod 750 "$partial"
    fi
    chown -R "$owner" "$partial"
    sync -f "$partial"
    mv -T "$partial" "$home" || fail "cannot create $home. If it is a mount point, copy $partial into it with cp -a."
}

install_service() {
    install -D -m 644 -t "$root/etc/systemd/system" "$here/systemd/$name.service"
    if [[ $name == vehicle-agent ]]; then
        install -m 644 -t "$root/etc/systemd/system" "$here/systemd/vehicle-radio@.service"
        install -D -m 644 "$here/systemd/$name.tmpfiles" "$root/etc/tmpfiles.d/$name.conf"
        install -m 755 -t "$release" "$here/radio.sh"
        [[ $root ]] || systemd-tmpfiles --create "$name.conf"
    fi
    mkdir -p "$root/usr/local/bin"
    ln -sfn "../../../opt/$name/current/bin/$program" "$root/usr/local/bin/$program"
}

point_at() { ln -sfn "$1" "$prefix/next" && mv -T "$prefix/next" "$prefix/current"; }

switch_over() {
    local before
    before=$(readlink "$prefix/current" || true)
    sync -f "$release"
    point_at "releases/${release##*/}"
    systemctl ${root:+--root "$root"} --quiet enable "$name.service"
    if [[ -z $root ]] && ! { systemctl daemon-reload && systemctl restart "$name.service"; }; then
        journalctl --unit "$name.service" --lines 15 --no-pager >&2
        [[ $before ]] || fail "$name is installed but did not start; see above."
        point_at "$before"
        systemctl restart "$name.service" || true
        fail "the new $name did not start, so the release before it is back; see above."
    fi
    # The release before stays, since the car's software may still be running from it.
    for old in "$prefix"/releases/*; do
        [[ $old -ef $release || $old -ef $prefix/$before ]] || rm -rf "$old"
    done
}

read_arguments "$@"
check
build_release
try_release
add_users
create_home
install_service
switch_over
echo "Installed $("$release/bin/$program" --version). Its state and settings are in $home."
[[ -z $folder || $folder -ef $home ]] || echo "$folder still holds private keys. Delete it, or keep it somewhere safe."
[[ $name != vehicle-agent ]] || echo "Next: sudo vehicle-agent doctor"
