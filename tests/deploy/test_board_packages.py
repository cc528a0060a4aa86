"""Which versions the installer lets pip put beside those that a board came with."""

import sys
from importlib import metadata

import pytest
from packaging.requirements import Requirement

from fleetlink.io.files import read_toml
from tests.deploy.bundle import DEPLOY, SOURCE, run

RASPBERRY_PI_OS_12 = {"numpy": "1.24.2"}
JETPACK_6_0 = {"torch": "2.3.0a0+ebedce2.nv24.2", "onnxruntime_gpu": "1.19.0", "numpy": "1.21.5"}
JETPACK_6_1 = {"torch": "2.5.0a0+872d972e41.nv24.8", "numpy": "1.26.4"}


def constraints_on(board, folder):
    for name, version in board.items():
        info = folder / f"board/{name}-{version}.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    script, environment = DEPLOY / "keep_board_packages.py", {"PYTHONPATH": str(folder / "board")}
    lines = run(sys.executable, "-S", script, folder, env=environment, check=True).stdout.splitlines()
    return [Requirement(line) for line in lines]


@pytest.mark.parametrize(
    ("board", "package", "offered", "allowed"),
    [
        (RASPBERRY_PI_OS_12, "numpy", ["1.24.0", "1.24.2", "1.26.4", "2.0.0"], ["1.24.2", "1.26.4"]),
        ({"numpy": "2.2.4"}, "numpy", ["1.26.4", "2.2.4", "2.4.6", "3.0.0"], ["2.2.4", "2.4.6"]),
        (JETPACK_6_0, "numpy", ["1.26.4", "2.2.6"], ["1.26.4"]),
        (JETPACK_6_0, "opacus", ["1.5.3", "1.5.4"], ["1.5.3"]),
        (JETPACK_6_1, "opacus", ["1.5.3", "1.5.4"], ["1.5.3", "1.5.4"]),
        (JETPACK_6_1, "torch", [JETPACK_6_1["torch"], "2.5.0", "2.9.1"], [JETPACK_6_1["torch"]]),
        (JETPACK_6_0, "onnxruntime", ["1.19.0", "1.23.2"], ["1.19.0"]),
    ],
)
def test_pip_may_take_only_what_works_with_the_boards_own(board, package, offered, allowed, tmp_path):
    limits = [each.specifier for each in constraints_on(board, tmp_path) if each.name == package]
    assert [version for version in offered if all(version in limit for limit in limits)] == allowed


@pytest.mark.parametrize(("python", "numpy_2"), [("3.10", False), ("3.11", False), ("3.13", True)])
def test_a_board_without_numpy_gets_the_one_that_its_systems_opencv_would_need(python, numpy_2):
    lines = (DEPLOY / "constraints.txt").read_text().splitlines()
    [numpy] = [Requirement(line) for line in lines if line.startswith("numpy")]
    assert ("2.0.0" in numpy.specifier or not numpy.marker.evaluate({"python_version": python})) == numpy_2


def test_a_jetsons_onnxruntime_gpu_counts_as_onnxruntime(tmp_path):
    constraints_on(JETPACK_6_0, tmp_path)
    [seen_by_pip] = metadata.distributions(name="onnxruntime", path=[str(tmp_path)])
    assert seen_by_pip.version == "1.19.0"


@pytest.mark.parametrize("board", [JETPACK_6_0, JETPACK_6_1])
def test_the_declared_range_admits_nvidias_torch(board):
    declared = map(Requirement, read_toml(SOURCE / "pyproject.toml")["project"]["dependencies"])
    [torch] = [each for each in declared if each.name == "torch"]
    assert torch.specifier.contains(board["torch"], prereleases=True)
