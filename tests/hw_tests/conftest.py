import pytest


@pytest.fixture(autouse=True)
def own_checkpoint_key(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "state"))
