import pytest

from tests.hw_tests import streets


@pytest.fixture(autouse=True)
def own_checkpoint_key(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "state"))


@pytest.fixture(scope="session")
def tiny_streets(tmp_path_factory):
    """A data folder, and the settings that name it and its model."""
    folder = tmp_path_factory.mktemp("streets")
    return folder, streets.write(folder)
