import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from agent.samples.store import courier
from agent.samples.store.form import Form
from agent.samples.store.inbox import InboxFile, empty_inbox, inbox_bytes
from agent.samples.store.sample_store import SampleStore
from agent.samples.writer import SampleWriter
from tests.agent.samples.tasks import SIGNS, SPEED, as_set, change_task, signs, stored
from tests.support import needs


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_single_samples_and_batches_are_copied_and_stored(unit):
    x, y, _ = signs(5)
    frame = x[0].copy()
    with SampleWriter(unit.path, "signs") as writer:
        assert writer.add(frame, "give way") and writer.add(x[1:], y[1:])
        frame[:] = 0  # a camera reuses its buffer
    store = SampleStore(unit.samples)
    assert stored(store, "train") == as_set(x)
    assert store.snapshot("signs", SIGNS, "train").y.tolist() == [1, *y[1:]]


def test_a_regression_takes_plain_numbers(unit):
    with SampleWriter(unit.path, "speed") as writer:
        writer.add(range(20), 3.5)
    assert SampleStore(unit.samples).snapshot("speed", SPEED, "train").y.tolist() == [[3.5]]


@pytest.mark.parametrize(("x", "y"), [(np.zeros((4, 4, 3), "u1"), 0), (signs(1).x, 7), (signs(2).x, 0)])
def test_an_unfit_sample_raises_at_once(unit, x, y):
    with SampleWriter(unit.path, "signs") as writer, pytest.raises(ValueError):
        writer.add(x, y)


def count(unit, task="road"):
    return sum(SampleStore(unit.samples).counts().get(task, {}).values())


def test_a_locked_store_costs_bounded_space_and_no_waiting_then_catches_up(unit, monkeypatch):
    monkeypatch.setattr(courier, "MAX_INBOX_BYTES", 30_000)
    monkeypatch.setattr(courier, "_LOCK_WAIT_S", 0.01)
    SampleStore(unit.samples).add("signs", SIGNS, [])
    other = sqlite3.connect(unit.samples / "samples.db")
    other.execute("BEGIN IMMEDIATE")
    with SampleWriter(unit.path, "signs", interval_s=0.01) as writer:
        taken = sum(writer.add(x, 0) for x in signs(100).x)
        assert 0 < taken == 100 - writer.dropped < 50
        until(lambda: writer.problem)
        other.close()
        until(lambda: writer.problem is None)
        until(lambda: count(unit, "signs") == taken)


def test_what_a_locked_store_could_not_take_at_close_is_stored_later(unit, monkeypatch):
    monkeypatch.setattr(courier, "_LOCK_WAIT_S", 0.01)
    SampleStore(unit.samples).add("signs", SIGNS, [])
    with closing(sqlite3.connect(unit.samples / "samples.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        with SampleWriter(unit.path, "signs") as writer:
            assert writer.add(*signs(20)[:2])
    assert not writer.add(*signs(1, seed=1)[:2])
    empty_inbox(unit.samples)
    assert count(unit, "signs") == 20


PROGRAM = """
import multiprocessing, os, resource, sys
from agent import SampleWriter
def new(interval_s=3600):
    return SampleWriter(sys.argv[1], "road", interval_s)
def add(writer, tag):
    assert all(writer.add([tag, n, 0], "wet") for n in range(500))
def in_child(work):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start(), child.join()
    assert child.exitcode == 0
def in_pool(tag):
    add(writer, tag)
"""


def run(unit, code):
    return subprocess.run([sys.executable, "-c", PROGRAM + code, unit.path], timeout=120).returncode


@pytest.mark.parametrize(
    ("code", "samples"),
    [
        ("add(new(), 0)", 500),
        ("in_child(lambda: add(new(), 0)); os._exit(0)", 500),
        ("writer = new(); in_child(lambda: add(writer, 0)); os._exit(0)", 500),
        ("writer = new(); add(writer, 0); os.wait() if os.fork() else add(writer, 1)", 1000),
        ("w = new(0.001); [(add(w, n), in_child(lambda: add(w, -n))) for n in range(1, 4)]", 3000),
    ],
    ids=["just ends", "child's own writer", "inherited writer", "fork", "fork while storing"],
)
def test_a_program_or_child_that_ends_normally_has_stored_all(unit, code, samples):
    assert run(unit, code) == 0
    assert count(unit) == samples


@pytest.mark.parametrize(
    "code",
    [
        "add(new(), 0); os.kill(os.getpid(), 9)",
        "writer = new()\nif not os.fork(): add(writer, 0); os._exit(0)\nos.wait()",
        "writer = new()\nwith multiprocessing.get_context('fork').Pool(1) as pool: pool.map(in_pool, [0])",
    ],
    ids=["killed", "os._exit", "pool"],
)
def test_the_samples_of_a_program_that_had_no_time_to_store_them_wait_in_the_inbox(unit, code):
    run(unit, code)
    empty_inbox(unit.samples)
    assert count(unit) == 500
    assert inbox_bytes(unit.samples) == 0


def test_on_a_full_disk_exactly_the_samples_that_got_true_are_kept(unit):
    code = """
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
writer = new()
taken = sum(3 * writer.add([[n, 0, 0], [n, 1, 0], [n, 2, 0]], [0, 0, 0]) for n in range(50))
os._exit(taken if writer.problem and writer.dropped == 150 - taken else 0)"""
    taken = run(unit, code)
    empty_inbox(unit.samples)
    assert 0 < count(unit) == taken < 150


def test_a_power_cut_leaves_no_damaged_sample(unit):
    batch = signs(5)
    InboxFile(unit.samples, "signs", Form.of(SIGNS)).append(batch)
    [file] = unit.samples.iterdir()
    content = bytearray(file.read_bytes()[:-10])
    content[300:400] = bytes(100)  # a page that never reached the disk
    file.write_bytes(content)
    file.with_stem("empty").touch()
    empty_inbox(unit.samples)
    assert stored(SampleStore(unit.samples), "train") == as_set(batch.x[1:4])
    assert not list(unit.samples.glob("*.inbox"))


def names(unit):
    spec = unit.model().tasks["road"]
    return [spec.classes[label] for label in SampleStore(unit.samples).snapshot("road", spec, "train").y]


def test_old_and_new_writers_both_store_after_a_class_is_appended(unit):
    with SampleWriter(unit.path, "road") as old:
        change_task(unit, "road", classes=("dry", "wet", "ice"))
        with SampleWriter(unit.path, "road") as new:
            assert new.add([0, 0, 0], 2)
        assert old.add([1, 0, 0], 1) and old.add([2, 0, 0], 2) and old.add([3, 0, 0], "ice")
    assert names(unit) == ["ice", "wet", "ice", "ice"]


def test_a_number_keeps_its_meaning_when_the_classes_move_under_a_writer(unit):
    with SampleWriter(unit.path, "road") as writer:
        change_task(unit, "road", classes=("ice", "Wet", "Dry"))
        assert writer.classes == ("dry", "wet")
        assert writer.add([0, 0, 0], 0) and writer.add([1, 0, 0], "ice")
        for number in 2, "2":
            with pytest.raises(ValueError, match="could mean two"):
                writer.add([2, 0, 0], number)
    assert names(unit) == ["Dry", "ice"]


def test_a_writer_stores_the_old_shape_and_the_new(unit):
    with SampleWriter(unit.path, "road") as writer:
        change_task(unit, "road", shape=(2,))
        assert writer.add([1, 2, 3], "dry") and writer.add([1, 2], "wet")
    assert (count(unit), names(unit)) == (2, ["wet"])


AS_USER = """
import os, sys, agent.samples.writer
home, user, *groups = sys.argv[1:]
os.setgroups(list(map(int, groups))), os.setgid(int(user)), os.setuid(int(user)), os.umask(0o077)
with agent.samples.writer.SampleWriter(home, "road") as writer:
    writer.add([int(user), 0, 0], "dry")
sys.exit(writer.problem)
"""


def test_users_who_share_only_a_group_can_both_add(unit):
    needs.root()
    agent, car, stranger, group = 61001, 61002, 61003, 61000

    def add_as(*ids):
        return subprocess.run(
            [sys.executable, "-c", AS_USER, home, *map(str, ids)], capture_output=True, text=True
        )

    with tempfile.TemporaryDirectory() as name:  # other users cannot enter pytest's folders
        home = Path(name)
        (home / "model.json").write_bytes(unit.model_file.read_bytes())
        (home / "samples").mkdir()
        os.chown(home / "samples", agent, group)
        for path, mode in (home, 0o711), (home / "model.json", 0o644), (home / "samples", 0o2770):
            path.chmod(mode)
        assert add_as(car, group).stderr == ""
        assert add_as(agent, group).stderr == ""
        assert "may not write" in add_as(stranger).stderr
        store = SampleStore(home / "samples")
        assert store.counts()["road"]["train"] == 2
        assert add_as(stranger, group).stderr == ""  # while another user holds the log open
        assert store.counts()["road"]["train"] == 3
