"""The installer, offline, in a scratch root. This environment's packages stand in for a Jetson's own."""

import json
import os
import sys
import sysconfig
import tempfile
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import pytest
from PIL import Image

from agent.samples.store.sample_store import SampleStore
from epc_server.admin.creation import create_fleet, enroll
from epc_server.folder.fleet import Fleet
from fleetlearn.model_file import load_model
from fleetlink.config.address import BrokerAddress
from hw_tests.datasets import DIGITS_MODEL
from tests.deploy.bundle import DEPLOY, SOURCE, model_wheel, run, small_bundle
from tests.support import needs

CAR_UID = 54321


@pytest.fixture(scope="module")
def board():
    needs.root()
    needs.program("systemd-sysusers")
    with tempfile.TemporaryDirectory() as scratch:  # pytest's own is closed to other users
        folder = Path(scratch)
        folder.chmod(0o755)
        root = folder / "root"
        small_bundle(folder / "the bundle")
        create_fleet(
            folder / "fleet", load_model(str(DIGITS_MODEL), seed=0), BrokerAddress("127.0.0.1", 8883)
        )
        for name in ("car1", "car2"):
            enroll(Fleet.open(folder / "fleet"), name, folder / name)
        (root / "etc").mkdir(parents=True)
        (root / "etc/passwd").write_text(f"driver:x:{CAR_UID}:{CAR_UID}::/:/bin/sh\n")

        def install(*arguments):
            return run(
                "bash",
                folder / "the bundle/install.sh",
                "--root",
                root,
                "--python",
                sys.executable,
                *arguments,
            )

        options = [
            "--privacy",
            "--sensors",
            "--car-user",
            "driver",
            "--model-package",
            model_wheel(folder, "1"),
        ]
        first = install(folder / "car1", *options)
        assert first.returncode == 0, first.stderr
        current, home = root / "opt/vehicle-agent/current", root / "var/lib/vehicle-agent"
        yield SimpleNamespace(folder=folder, root=root, current=current, home=home, install=install)


def contents(folder):
    return {path: (path.stat().st_mode, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


@pytest.mark.long
def test_the_installed_command_runs_with_the_boards_own_packages(board):
    status = run(board.root / "usr/local/bin/vehicle-agent", "status", "--json", "--home", board.home)
    assert json.loads(status.stdout)["name"] == "car1"
    installed = {path.name.split("-")[0] for path in board.current.glob("lib/*/site-packages/*.dist-info")}
    assert installed == {"vehicle_agent", "my_model"}
    assert f"numpy>={metadata.version('numpy')}," in (board.current / "constraints.txt").read_text()
    assert (board.root / "etc/systemd/system/multi-user.target.wants/vehicle-agent.service").is_symlink()


@pytest.mark.long
def test_the_cars_user_predicts_and_adds_samples_but_reads_no_key(board):
    groups = {line.split(":")[0]: line.split(":") for line in (board.root / "etc/group").read_text().split()}
    assert groups["vehicle-agent"][3] == "driver"
    assert groups["dialout"][3] == groups["video"][3] == "vehicle-agent"
    (board.folder / "frames/7").mkdir(parents=True)
    for shade in range(3):
        Image.new("RGB", (20, 20), (shade * 90, 0, 0)).save(board.folder / f"frames/7/{shade}.png")
    # Python may lie in root's home, so a first run on another unit loads it before the user changes.
    as_car = f"""if True:
        import os, sys, camera_loop
        camera_loop.main()
        sys.argv[-1] = os.getcwd()
        os.setgroups([{groups["vehicle-agent"][2]}]), os.setgid({CAR_UID}), os.setuid({CAR_UID})
        camera_loop.main()
        for mode in os.R_OK, os.W_OK:
            print(*sorted(name for name in os.listdir() if os.access(name, mode)))"""
    arguments = ["digits", board.folder / "frames", "--home", board.folder / "car2"]
    environment = os.environ | {"PYTHONPATH": str(SOURCE / "examples/camera_loop")}
    loop = run(board.current / "bin/python", "-c", as_car, *arguments, env=environment, cwd=board.home)
    assert loop.returncode == 0, loop.stderr
    *predictions, readable, writable = loop.stdout.splitlines()
    assert len(predictions) == 6 and all(line.startswith("round 0: ") for line in predictions)
    assert (readable, writable) == ("agent.toml model.json models samples", "samples")
    store = SampleStore(board.home / "samples")
    assert sum(store.counts()["digits"].values()) == 3
    store.close()
    assert {(file.stat().st_gid, file.stat().st_mode & 0o777) for file in board.home.glob("samples/*")} == {
        (board.home.stat().st_gid, 0o660)
    }


@pytest.mark.long
def test_an_upgrade_keeps_state_and_model_packages_and_a_failed_one_changes_nothing(board):
    with (board.home / "agent.toml").open("a") as settings:
        settings.write("# edited on the unit\n")
    state, first = contents(board.home), board.current.resolve()
    broken = board.install("--model-package", model_wheel(board.folder, "2", requires="torch<1"))
    assert broken.returncode == 1 and "Nothing was changed" in broken.stderr
    assert list(first.parent.iterdir()) == [first] == [board.current.resolve()]
    upgrade = board.install(board.folder / "car1")
    assert upgrade.returncode == 0, upgrade.stderr
    assert (board.current / "with-sensors").exists()
    assert board.current.resolve() != first and contents(board.home) == state
    assert run(board.current / "bin/python", "-c", "import my_model").stdout == "1\n"


@pytest.mark.long
def test_an_opacus_that_pip_accepts_but_that_does_not_import_stops_the_installer(board):
    before = board.current.resolve()
    shadow = {"opacus.py": "raise AttributeError('no RMSNorm')"}
    refused = board.install("--model-package", model_wheel(board.folder, "3", files=shadow))
    assert refused.returncode == 1 and "no RMSNorm" in refused.stderr and "Error: Opacus" in refused.stderr
    assert board.current.resolve() == before


@pytest.mark.long
def test_an_opencv_that_loaded_before_and_would_not_afterwards_stops_the_installer(board, tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path, check=True)
    [packages] = tmp_path.glob("lib/*/site-packages")
    (packages / "board.pth").write_text(sysconfig.get_path("purelib"))
    (packages / "cv2.py").touch()
    before = board.current.resolve()
    wheel = model_wheel(board.folder, "4", files={"cv2.py": "raise ImportError('another numpy')"})
    refused = board.install("--python", tmp_path / "bin/python", "--model-package", wheel)
    assert refused.returncode == 1 and "OpenCV does not load" in refused.stderr
    assert board.current.resolve() == before


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["{}/car2"], "other keys"),
        (["{}/fleet"], "no agent.toml"),
        (["--server"], "nothing is installed"),
        (["--car-user", "nobody-here"], "no user"),
        (["--model-package", "{}/gone.whl"], "does not exist"),
        (["--python", "false"], "not Python"),
        (["--force"], "unknown option"),
    ],
)
@pytest.mark.long
def test_wrong_arguments_get_one_line_and_change_nothing(board, arguments, cause):
    before = sorted(board.root.rglob("*"))
    refused = board.install(*(each.format(board.folder) for each in arguments))
    assert refused.returncode == 1 and cause in refused.stderr and refused.stderr.count("\n") == 1
    assert sorted(board.root.rglob("*")) == before


@pytest.mark.parametrize(
    "name", ["vehicle-agent.service", "epc-server.service", "vehicle-radio@wlan1.service"]
)
def test_systemd_accepts_the_unit(tmp_path, name):
    text = (DEPLOY / "systemd" / name.replace("wlan1", "")).read_text()
    for folder in ("vehicle-agent", "epc-server"):
        text = text.replace(f"/opt/{folder}/current/bin", str(Path(sys.executable).parent))
    (tmp_path / name).write_text(text.replace("/opt/vehicle-agent/current", str(DEPLOY)))
    verdict = run(needs.program("systemd-analyze"), "verify", tmp_path / name)
    assert verdict.returncode == 0 and name not in verdict.stderr, verdict.stderr


def test_shellcheck_passes_the_scripts():
    verdict = run(needs.program("shellcheck"), *DEPLOY.glob("*.sh"), SOURCE / ".ci/install-lowest")
    assert verdict.returncode == 0, verdict.stdout
