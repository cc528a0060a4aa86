import shutil

import pytest

from epc_server.folder.fleet import Fleet
from tests.support.records import eventful_road, fleet_of


@pytest.fixture(scope="session")
def eventful(tmp_path_factory):
    road = eventful_road()
    road.fleet = fleet_of(road, tmp_path_factory.mktemp("record") / "fleet")
    return road


@pytest.fixture
def fleet(eventful, tmp_path):
    return Fleet(shutil.copytree(eventful.fleet.path, tmp_path / "fleet"))
