"""A folder or file from someone else runs no code, and changes nothing outside itself."""

import os
import pickle
import subprocess
import sys

import pytest
import torch

from fleetlearn.models.pretrained import load_pretrained
from fleetlink.errors import UserError
from hw_tests.virtual.checkpoint import Checkpoint
from hw_tests.virtual.checkpoint_key import key_file
from hw_tests.virtual.journal import Journal

FINGERPRINT = bytes(32)


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.fixture
def checkpoint(tmp_path):
    return Checkpoint(tmp_path, FINGERPRINT)


def test_our_own_checkpoint_resumes_also_from_a_moved_folder(tmp_path):
    (tmp_path / "old").mkdir()
    Checkpoint(tmp_path / "old", FINGERPRINT).save({"round": 3}, 70, {})
    moved = Checkpoint((tmp_path / "old").rename(tmp_path / "new"), FINGERPRINT)
    assert (moved.journal_bytes(), moved.load({})) == (70, {"round": 3})
    assert key_file().stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("how", ["by another user", "without a key", "under our MAC"])
def test_a_foreign_checkpoint_is_refused_unread(checkpoint, tmp_path, monkeypatch, how):
    state = MakesAFolder(tmp_path / "ran")
    body = FINGERPRINT + bytes(8) + pickle.dumps(state)
    if how == "by another user":
        with monkeypatch.context() as patch:
            patch.setenv("XDG_STATE_HOME", str(tmp_path / "theirs"))
            checkpoint.save(state, 0, {})
    else:
        checkpoint.save("ours", 0, {})
        checkpoint.path.write_bytes(checkpoint.path.read_bytes()[: 32 * (how == "under our MAC")] + body)
    for resume in (checkpoint.journal_bytes, lambda: checkpoint.load({})):
        with pytest.raises(UserError, match=r"not saved by this user.*--restart"):
            resume()
    assert not (tmp_path / "ran").exists()


def test_a_run_goes_on_where_no_key_can_be_kept_and_says_so(checkpoint, tmp_path, monkeypatch, capsys):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file"))
    for _ in range(2):
        checkpoint.save("ours", 0, {})
    assert capsys.readouterr().err.count("cannot be resumed") == 1


def test_links_in_the_folder_are_not_written_through(checkpoint, tmp_path):
    (ours := tmp_path / "ours").write_text("kept")
    for name in (".checkpoint.pickle.partial", "events.jsonl"):
        (tmp_path / name).symlink_to(ours)
    checkpoint.save("state", 0, {})
    with pytest.raises(UserError, match="is a link"):
        Journal(tmp_path / "events.jsonl")
    assert ours.read_text() == "kept"


def test_pretrained_weights_run_no_code(tmp_path):
    torch.save(MakesAFolder(tmp_path / "ran"), tmp_path / "w.pt")
    with pytest.raises(ValueError, match="could run code"):
        load_pretrained(torch.nn.Linear(1, 1), str(tmp_path / "w.pt"))
    assert not (tmp_path / "ran").exists()


@pytest.mark.xfail(sys.version_info < (3, 11), reason="Python 3.10 has no PYTHONSAFEPATH", strict=True)
def test_a_commands_children_import_nothing_from_the_working_folder(tmp_path):
    (theirs := tmp_path / "theirs").mkdir()
    (theirs / "json.py").write_text("raise SystemExit('their code ran')")
    (tmp_path / "program.py").write_text(
        "import subprocess, sys\n"
        "from hw_tests.cli import main\n"
        "main(['run', '--help'], standalone_mode=False)\n"
        "subprocess.run([sys.executable, '-m', 'json.tool', '--help'], check=True)\n"
    )
    variables = {key: value for key, value in os.environ.items() if key != "PYTHONSAFEPATH"}
    subprocess.run([sys.executable, tmp_path / "program.py"], cwd=theirs, env=variables, check=True)
