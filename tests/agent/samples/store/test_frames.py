import sqlite3
import subprocess
import sys
import tracemalloc
from contextlib import closing

import numpy as np
import pytest
from msgspec.structs import replace

from agent.samples.batch import Batch, own_groups
from agent.samples.store.form import Form
from agent.samples.store.inbox import InboxFile, empty_inbox
from agent.samples.store.sample_store import SampleStore
from agent.samples.store.settings import SampleSettings
from fleetlearn.samples import Joined, spread
from fleetlearn.tasks import Boxes
from fleetlink.config.model_spec import ModelSpec, TaskSpec
from fleetlink.errors import UserError
from tests.agent.samples.frames import LANES, STEERING, TASKS, THINGS, WEATHER, everything, labelled

ONE_MB = SampleSettings(max_mb=1)


@pytest.fixture
def store(unit):
    with closing(SampleStore(unit.samples)) as store:
        yield store


def ask(unit, query):
    with closing(sqlite3.connect(unit.samples / "samples.db")) as db:
        return db.execute(query).fetchone()[0]


def frames_in(unit):
    return ask(unit, "SELECT count(*) FROM frames")


def test_frames_come_back_nearly_and_targets_and_small_images_exactly(store):
    for task, spec in TASKS.items():
        batch = labelled(spec, 20)
        store.add(task, spec, [batch])
        x, y = everything(store, task, spec)
        np.testing.assert_array_equal(y, batch.y)
        assert np.abs(x - batch.x.astype(int)).mean() <= (0 if spec == WEATHER else 2)


def test_a_frame_is_stored_once_and_goes_with_its_last_task(unit, store):
    for task in "lanes", "things", "steering":
        assert store.add(task, TASKS[task], [labelled(TASKS[task], 20)]).new == 20
    assert frames_in(unit) == 20
    store.add("lanes", LANES, [labelled(LANES, 5, first=100)], replace=True)
    assert store.drop_unused("things", ModelSpec(name="less", tasks={"lanes": LANES})) == 20
    assert frames_in(unit) == 25
    assert len(everything(store, "steering", STEERING)[0]) == 20
    store.add("steering", STEERING, [], replace=True)
    assert frames_in(unit) == 5
    assert ask(unit, "SELECT sum(bytes) FROM tally WHERE task != 'lanes'") == 0


def test_equal_bytes_in_another_shape_are_another_frame(store):
    upright = replace(STEERING, shape=(32, 24, 3))
    batch = labelled(STEERING, 1)
    turned = batch._replace(x=batch.x.reshape(1, 32, 24, 3))
    store.add("steering", STEERING, [batch])
    store.add("upright", upright, [turned])
    assert not np.array_equal(
        everything(store, "upright", upright)[0].ravel(), everything(store, "steering", STEERING)[0].ravel()
    )


def test_a_frame_is_known_as_it_was_given_and_as_it_comes_back(store):
    batch = labelled(LANES, 10)
    store.add("lanes", LANES, [batch], test=True)
    back = batch._replace(x=everything(store, "lanes", LANES, ["test"])[0])
    assert not np.array_equal(back.x, batch.x)
    assert store.add("lanes", LANES, [batch, back]).kept_for_test == 20
    assert store.add("lanes", LANES, [back._replace(y=batch.y * 0)], test=True).relabelled == 10


def test_a_full_store_drops_frames_of_all_their_tasks(unit, store):
    tasks = {task: replace(TASKS[task], shape=(120, 160, 3)) for task in ("lanes", "things")}
    for first in range(0, 300, 10):
        for task, spec in tasks.items():
            store.add(task, spec, [labelled(spec, 10, first)], settings=ONE_MB)
    store.close()
    assert 0.8e6 < (unit.samples / "samples.db").stat().st_size <= 1e6
    assert frames_in(unit) == ask(unit, "SELECT count(DISTINCT frame) FROM samples") < 300
    for task, spec in tasks.items():
        assert len(everything(store, task, spec)[0]) > 0.8 * frames_in(unit)


def test_a_test_frame_counts_once_towards_their_half_of_the_cap(store):
    spec = replace(STEERING, shape=(120, 160, 3))
    for task in "abcd":
        store.add(task, spec, [labelled(spec, 40)], test=True, settings=ONE_MB)
    with pytest.raises(UserError, match="more than half"):
        store.add("a", spec, [labelled(spec, 200)], test=True)


def test_masks_follow_their_classes_names(store):
    batch = labelled(LANES, 4)
    store.add("lanes", LANES, [batch])
    changed = replace(LANES, classes=("bus", "CAR", "sky"))
    np.testing.assert_array_equal(everything(store, "lanes", changed)[1], np.array([2, 255, 1])[batch.y])
    later = labelled(changed, 4, first=4)
    store.add("lanes", changed, [later])
    np.testing.assert_array_equal(
        everything(store, "lanes", LANES)[1], [*batch.y, *np.array([255, 2, 0])[later.y]]
    )


def test_boxes_follow_their_classes_names(store):
    batch = labelled(THINGS, 10)
    store.add("things", THINGS, [batch])
    changed = replace(THINGS, classes=("Traffic_Light", "bus"))
    y, lights = everything(store, "things", changed)[1], batch.y[:, 0, 4] == 1
    assert Boxes.used(y).sum(1).tolist() == lights.tolist()
    np.testing.assert_array_equal(y[lights, 0], batch.y[lights, 0] * [1, 1, 1, 1, 0, 1])
    store.add("things", changed, [later := labelled(changed, 10, first=10)])
    np.testing.assert_array_equal(everything(store, "things", changed)[1][10:], later.y)
    np.testing.assert_array_equal(everything(store, "things", THINGS)[1][:10], batch.y)


def test_snapshots_read_masks_only_when_asked(store):
    spec = replace(LANES, shape=(240, 320, 3))
    store.add("lanes", spec, [batch := labelled(spec, 40)])
    tracemalloc.start()
    train, holdout = (store.snapshot("lanes", spec, split) for split in ("train", "holdout"))
    both = Joined(train, holdout)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 2 * batch.y[0].nbytes
    assert {mask.tobytes() for mask in spread(both, 40).y} == {mask.tobytes() for mask in batch.y}
    np.testing.assert_array_equal(both.y[np.array([len(train), 1])], [holdout.y[0], train.y[1]])


def test_large_images_that_were_stored_exactly_stay_beside_compressed_ones(store):
    spec = TaskSpec(shape=(160, 160, 3), classes=("dry", "wet"))
    old, new = labelled(spec, 3), labelled(spec, 3, first=3)
    store.add("weather", replace(Form.of(spec), jpeg=False), [old])
    added = store.add("weather", spec, [old, new])
    assert (added.known, added.new) == (3, 3)
    x = everything(store, "weather", spec)[0]
    np.testing.assert_array_equal(x[:3], old.x)
    assert 0 < np.abs(x[3:] - new.x.astype(int)).mean() < 2


def test_a_failed_first_add_leaves_the_store_as_it_was(store):
    def failing():
        yield labelled(LANES, 2)
        raise UserError("unfit")

    store.add("weather", WEATHER, [labelled(WEATHER, 5)])
    with pytest.raises(UserError):
        store.add("lanes", LANES, failing())
    store.add("lanes", LANES, [labelled(LANES, 3)])
    assert {task: splits["train"] for task, splits in store.counts().items()} == {"weather": 5, "lanes": 3}


def test_the_inbox_is_emptied_without_an_image_library(unit, store):
    store.add("lanes", replace(LANES, classes=("Car", "Sky")), [])
    InboxFile(unit.samples, "lanes", Form.of(LANES)).append(batch := labelled(LANES, 3))
    code = (
        "import sys, pathlib; from agent.samples.store.inbox import *; empty_inbox(pathlib.Path(sys.argv[1]))"
    )
    subprocess.run(
        [sys.executable, "-c", f"{code}; assert 'PIL' not in sys.modules", unit.samples], check=True
    )
    np.testing.assert_array_equal(everything(store, "lanes", LANES)[1], batch.y)


def test_a_power_cut_leaves_no_damaged_frame(unit, store):
    x = labelled(STEERING, 5).x
    InboxFile(unit.samples, "steering", Form.of(STEERING)).append(
        Batch(x, np.arange(5, dtype="f4")[:, None], own_groups(x))
    )
    [file] = unit.samples.iterdir()
    content = bytearray(file.read_bytes()[:-10])
    content[400:500] = bytes(100)
    file.write_bytes(content)
    empty_inbox(unit.samples)
    assert everything(store, "steering", STEERING)[1].ravel().tolist() == [1, 2, 3]
