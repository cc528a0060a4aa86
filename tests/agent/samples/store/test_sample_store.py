import shutil
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from agent.samples.batch import Batch
from agent.samples.store import sample_store as store_module
from agent.samples.store.holdout import MAX_SAMPLES
from agent.samples.store.sample_store import UNREADABLE, SampleStore
from agent.samples.store.settings import SampleSettings
from fleetlink.errors import UserError
from tests.agent.samples.tasks import GRIP, SIGNS, as_set, signs, stored

ONE_MB = SampleSettings(max_mb=1)


@pytest.fixture
def store(unit):
    return SampleStore(unit.samples, wait_s=0.05)


def in_another_process(unit, code):
    start = (
        "import os, sys, pathlib; from agent.samples.store.sample_store import *\n"
        "from tests.agent.samples.tasks import *\n"
        "store = SampleStore(pathlib.Path(sys.argv[1]))\n"
    )
    return subprocess.Popen([sys.executable, "-c", start + code, unit.samples])


def test_reading_an_empty_store_creates_nothing(store, unit):
    assert (store.revision(), store.counts(), len(store.snapshot("signs", SIGNS, "train"))) == (0, {}, 0)
    assert not unit.samples.exists()


def test_inputs_come_back_with_their_labels(store):
    store.add("signs", SIGNS, [signs(200)])
    train = store.snapshot("signs", SIGNS, "train")
    rows = [5, 183, 5, 0]
    assert train.y.dtype == np.int64
    assert train.take(rows)[:, 0, 0, 0].tolist() == train.y[rows].tolist()
    assert store.counts() == {"signs": {"train": 184, "holdout": 16, "test": 0}}


def test_a_regression_keeps_equal_signals_with_other_targets(store):
    x, y = np.ones((2, 2, 3), "f4"), np.array([[0, 0], [1.5, 0]], "f4")
    store.add("grip", GRIP, [Batch(x, y, np.arange(2))])
    train = store.snapshot("grip", GRIP, "train")
    np.testing.assert_array_equal(train.y, y, strict=True)
    np.testing.assert_array_equal(train.take([0, 1]), x, strict=True)


def test_the_revision_changes_only_with_the_samples(store, unit):
    other = SampleStore(unit.samples)
    other.add("signs", SIGNS, [signs(20)])
    first = store.revision()
    assert other.add("signs", SIGNS, [signs(20)]).known == 20
    assert store.revision() == first != 0
    other.add("signs", SIGNS, [signs(1, seed=1)])
    assert store.revision() != first


def test_polling_writes_nothing(store, unit):
    store.add("signs", SIGNS, [signs(20)])
    before = {
        file: (file.stat().st_mtime_ns, file.stat().st_size)
        for file in [unit.samples, *unit.samples.iterdir()]
    }
    store.revision(), store.counts()
    assert before == {file: (file.stat().st_mtime_ns, file.stat().st_size) for file in before}


def test_a_deleted_store_is_noticed(store, unit):
    store.add("signs", SIGNS, [signs(20)])
    shutil.rmtree(unit.samples)
    assert store.counts() == {}
    store.add("signs", SIGNS, [signs(3)])
    assert store.counts()["signs"]["train"] == 3


def test_a_damaged_store_is_explained(store, unit):
    unit.samples.mkdir()
    (unit.samples / "samples.db").write_bytes(b"junk" * 2000)
    assert store.revision() == UNREADABLE
    with pytest.raises(UserError, match=r"samples\.db: file is not a database\. Move"):
        store.counts()


@pytest.mark.parametrize("count", [1, 2, 12])
def test_a_few_samples_are_all_trained_on(store, count):
    store.add("signs", SIGNS, [signs(count)])
    assert store.counts()["signs"]["train"] == count


def test_groups_stay_together_even_when_they_arrive_in_pieces(store):
    samples = signs(3000, per_group=10)
    for rows in np.array_split(np.arange(3000), 47):
        store.add("signs", SIGNS, [Batch(*(array[rows] for array in samples))])
    holdout = stored(store, "holdout")
    held = np.array([x.tobytes() in holdout for x in samples.x]).reshape(-1, 10)
    assert (held.all(axis=1) == held.any(axis=1)).all()
    assert 0.05 < held.mean() <= 0.10


def test_the_holdout_is_stable_and_never_takes_what_was_trained_on(store):
    store.add("signs", SIGNS, [signs(500)])
    train, holdout = stored(store, "train"), stored(store, "holdout")
    store.add("signs", SIGNS, [signs(500, seed=1)])
    assert train < stored(store, "train") and holdout < stored(store, "holdout")


def test_a_full_holdout_still_takes_in_new_kinds_of_data(store):
    store.add("signs", SIGNS, [signs(8000, label=0)])
    store.add("signs", SIGNS, [signs(8000, seed=1, label=1)])
    y = store.snapshot("signs", SIGNS, "holdout").y
    assert len(y) == MAX_SAMPLES and 0.3 < y.mean() < 0.95


def test_a_class_keeps_its_only_group_for_training(store):
    rare = signs(5, seed=1, label=1)._replace(groups=np.full(5, -(2**63)))  # first in line for the holdout
    store.add("signs", SIGNS, [signs(500, label=0), rare])
    assert as_set(rare.x) <= stored(store, "train")


@pytest.mark.parametrize("order", [(True, False), (False, True), (False, True, False)])
def test_a_test_sample_is_never_offered_for_training(store, order):
    for test in order:
        store.add("signs", SIGNS, [signs(100)], test=test)
    assert store.counts() == {"signs": {"train": 0, "holdout": 0, "test": 100}}


def test_a_corrected_label_replaces_the_old_one(store):
    wrong = signs(1, label=0)
    store.add("signs", SIGNS, [wrong])
    assert store.add("signs", SIGNS, [wrong._replace(y=np.array([2]))]).relabelled == 1
    assert store.snapshot("signs", SIGNS, "train").y.tolist() == [2]


def test_a_full_store_keeps_rare_classes_test_samples_and_the_newest(store, unit):
    rare, test, newest = signs(10, 1, label=1), signs(50, 2), signs(20, 3, label=0)
    store.add("signs", SIGNS, [rare], settings=ONE_MB)
    store.add("signs", SIGNS, [test], test=True)
    added = store.add("signs", SIGNS, [*(signs(500, seed, label=0) for seed in range(4, 10)), newest])
    assert added.evicted > 1800
    assert as_set(rare.x) | as_set(newest.x) <= stored(store, "train") | stored(store, "holdout")
    assert stored(store, "test") == as_set(test.x)
    store.close()
    assert 0.9e6 < sum(file.stat().st_size for file in unit.samples.iterdir()) <= 1e6


def test_a_lower_cap_shrinks_the_store(store, unit):
    store.add("signs", SIGNS, [signs(3000)])
    store.apply(ONE_MB)
    store.close()
    assert (unit.samples / "samples.db").stat().st_size <= 1e6


def test_test_samples_cannot_crowd_out_training(store):
    with pytest.raises(UserError, match=r"samples\.max_mb = 1"):
        store.add("signs", SIGNS, [signs(700)], test=True, settings=ONE_MB)
    assert store.counts() == {}


def test_a_snapshot_outlives_eviction_by_another_process(store, unit):
    store.add("signs", SIGNS, [signs(300, label=0)], settings=ONE_MB)
    snapshot, before = store.snapshot("signs", SIGNS, "train"), stored(store, "train")
    assert in_another_process(unit, "store.add('signs', SIGNS, [signs(3000, 1, label=0)])").wait() == 0
    assert not before & stored(store, "train")
    assert as_set(snapshot.take(range(len(snapshot)))) == before


def test_an_open_snapshot_holds_up_no_writer_and_the_log_shrinks_after_it(store, monkeypatch):
    monkeypatch.setattr(store_module, "USUAL_LOG_BYTES", 100_000)
    store.add("signs", SIGNS, [signs(10)])
    with store.snapshot("signs", SIGNS, "train"):
        assert [store.add("signs", SIGNS, [signs(500, seed)]).new for seed in (1, 2)] == [500, 500]
        assert store.log_bytes() > 100_000
    store.add("signs", SIGNS, [signs(10, 3)])
    assert store.log_bytes() == 0


def test_processes_that_start_a_store_together_lose_nothing(store, unit):
    code = "for n in range(10): store.add('signs', SIGNS, [signs(10, 100 * {} + n)])"
    assert [child.wait() for child in [in_another_process(unit, code.format(n)) for n in range(3)]] == [0] * 3
    assert sum(store.counts()["signs"].values()) == 300


def test_a_writer_that_is_killed_leaves_the_last_whole_state(store, unit):
    store.add("signs", SIGNS, [signs(50)])
    before = store.counts()
    code = "store.add('signs', SIGNS, (os.kill(os.getpid(), 9) if n else signs(5000, 1) for n in (0, 1)))"
    assert in_another_process(unit, code).wait() == -9
    assert (unit.samples / "samples.db-wal").stat().st_size > 1e6  # half of it had reached the disk
    assert store.counts() == before
    assert store.add("signs", SIGNS, [signs(5, 1)]).new == 5


def test_a_disk_that_fills_up_is_explained_and_loses_nothing(store, unit):
    store.add("signs", SIGNS, [signs(50)])
    before = stored(store, "train")
    code = (
        "import resource, pytest; resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))\n"
        "with pytest.raises(UserError, match='free space'): store.add('signs', SIGNS, [signs(5000, 1)])"
    )
    assert in_another_process(unit, code).wait() == 0
    assert stored(store, "train") == before


def test_a_snapshot_does_not_hold_the_inputs(store):
    store.add("signs", SIGNS, [signs(5000)])
    tracemalloc.start()
    snapshot = store.snapshot("signs", SIGNS, "train")
    snapshot.take(range(32))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5000 * 768 / 5


def test_the_daemon_and_the_writer_load_nothing_heavy():
    heavy = {"PIL", "torch", "onnxruntime", "clevercsv", "chardet"}
    code = f"import sys, agent.runtime.daemon, agent.samples.writer; print(*{heavy} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
