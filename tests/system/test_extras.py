"""On an install without some extra, a command either works or names the extra in one line."""

import json
import os
import subprocess

import pytest

from epc_server.admin.creation import create_fleet, enroll
from epc_server.folder.fleet import Fleet
from fleetlink.config.address import BrokerAddress
from fleetlink.io.extras import EXTRA_OF_MODULE
from hw_tests.chaos.kills import MODEL
from hw_tests.local_fleet import free_port
from tests.support import installs

pytestmark = pytest.mark.long

INSTALLS = ("", "server", "demo")
# A command, the extra that it names, and the largest install that is too small for it.
LACKING = [
    ("epc_server start fleet", "server", ""),
    ("epc_server pause fleet", "server", ""),
    ("epc_server resume fleet", "server", ""),
    ("epc_server rollback fleet 0", "server", ""),
    ("epc_server new-trial fleet", "server", ""),
    ("epc_server revoke fleet car", "server", ""),
    ("hw_tests kills --no-full-disk", "server", ""),
    ("hw_tests bench epc", "server", ""),
    ("hw_tests bench connections --broker embedded", "server", ""),
    ("hw_tests fetch-data data --mirror file:///nowhere", "demo", ""),
    ("hw_tests demo", "demo", "server"),
    ("hw_tests chaos", "demo", "server"),
    ("hw_tests bench inference", "demo", "server"),
    ("hw_tests bench footprint --no-flower", "demo", "server"),
    ("hw_tests bench footprint --no-flower --city city", "bench", "demo"),
    ("hw_tests run convoy --out run", "bench", "demo"),
    ("epc_server start fleet --set intake.workers=1", "cluster", "demo"),
    ("hw_tests run convoy --out run --cluster local", "cluster", "demo"),
    ("epc_server cluster scheduler 127.0.0.1 --key none", "cluster", "demo"),
    ("hw_tests reproduce --out study", "bench", "demo"),
    ("hw_tests bad-cars convoy", "bench", "demo"),
    ("agent start --home car --set privacy.epsilon=1", "privacy", "demo"),
    ("agent start --home car --set camera.source=drive.mp4", "sensors", "demo"),
    ("agent signals drive.log --dbc car.dbc --signal SPEED", "sensors", "demo"),
]
# All in one process, which loads torch once. A traceback ends it.
RUN_EACH = """
import importlib, json, sys
from click.testing import CliRunner

for line in sys.argv[1:]:
    package, *words = line.split()
    result = CliRunner().invoke(importlib.import_module(package + ".cli").main, words, catch_exceptions=False)
    print(json.dumps([result.exit_code, result.output.splitlines()[-1]]))
"""
IMPORT_ALL = """
import importlib, pkgutil

for package in ("agent", "ch_daemon", "epc_server", "fleetlearn", "fleetlink", "hw_tests"):
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, package + "."):
        try:
            if not module.name.endswith(("__main__", "flower.peer", "flower.secagg_peer")):
                importlib.import_module(module.name)
        except ModuleNotFoundError as error:
            print(error.name.partition(".")[0])
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("extras")
    create_fleet(folder / "fleet", MODEL, BrokerAddress("127.0.0.1", free_port()), embedded=True)
    enroll(Fleet.open(folder / "fleet"), "car", folder / "car")
    pythons = {extra: installs.install(folder / f"venv-{extra}", extra) for extra in INSTALLS}
    variables = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}

    def run(extra, code, *arguments):
        command = [pythons[extra], "-c", code, *arguments]
        done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    return run


@pytest.mark.parametrize("install", INSTALLS)
def test_a_command_that_lacks_an_extra_names_it(python, install):
    lacking = {
        line: extra for line, extra, most in LACKING if INSTALLS.index(install) <= INSTALLS.index(most)
    }
    for (line, extra), answer in zip(lacking.items(), python(install, RUN_EACH, *lacking), strict=True):
        status, said = json.loads(answer)
        assert status == 1 and said.startswith("Error: "), line
        if extra != "cluster" or install == "demo":  # a smaller install lacks another extra first
            assert f'"{extra}" extra' in said or f"`{extra}` extra" in said, line


def test_help_needs_no_extra(python):
    """A group's help loads each of its commands."""
    groups = [f"{group} --help" for group in ("agent", "epc_server", "hw_tests", "hw_tests bench")]
    assert [json.loads(answer)[0] for answer in python("", RUN_EACH, *groups)] == 4 * [0]


def test_every_library_that_a_bare_install_lacks_has_its_extra(python):
    assert {"amqtt", "rich"} <= set(python("", IMPORT_ALL)) <= set(EXTRA_OF_MODULE)
