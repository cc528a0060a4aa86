"""What a full store keeps of its frames."""

from contextlib import closing

import numpy as np
import pytest
from msgspec.structs import replace

from agent.samples.batch import Batch, ModelLabelled
from agent.samples.store.sample_store import SampleStore
from agent.samples.store.settings import SampleSettings
from tests.agent.samples.frames import STEERING, THINGS, everything

SPEC = replace(STEERING, shape=(48, 64, 3))
ONE_MB = SampleSettings(max_mb=1)


@pytest.fixture
def store(unit):
    with closing(SampleStore(unit.samples)) as store:
        yield store


def drive(first, last, light=(70, 110)):
    """In batches of one group, which is too large to be held out. A frame's value is its number."""
    for start in range(first, last, 20):
        x = np.random.default_rng(start).integers(*light, (20, *SPEC.shape), np.uint8)
        yield Batch(x, np.arange(start, start + 20, dtype="f4")[:, None], np.zeros(20, np.int64))


def numbers(store, task="steering"):
    return everything(store, task, SPEC)[1].ravel()


def test_a_long_drive_thins_out_evenly(store):
    store.add("steering", SPEC, drive(0, 1500), settings=ONE_MB)
    kept = numbers(store)
    assert 100 < len(kept) < 300
    assert np.diff([0, *kept, 1500]).max() < 3 * 1500 / len(kept)
    assert 0.4 < np.mean(kept < 750) < 0.55


def test_an_old_night_outlasts_the_days_that_follow(store):
    store.add("steering", SPEC, drive(0, 60, light=(0, 40)), settings=ONE_MB)
    store.add("steering", SPEC, drive(60, 1500))
    kept = numbers(store)
    assert np.sum(kept < 60) / 60 > 2.5 * np.sum(kept >= 60) / 1440


def test_tasks_that_share_a_drive_keep_as_much_whichever_came_first(store):
    for task in ("first", "second"):
        store.add(task, SPEC, drive(0, 800), settings=ONE_MB)
    first, second = (set(numbers(store, task)) for task in ("first", "second"))
    assert len(first | second) < 400 and len(first & second) > 0.85 * len(first | second)


def test_a_small_task_keeps_the_frames_that_it_shares_with_a_large_one(store):
    [few] = drive(0, 20)
    store.add("few", SPEC, [Batch(*(each[:8] for each in few))], settings=ONE_MB)
    store.add("steering", SPEC, drive(0, 800))
    assert len(numbers(store, "few")) == 8


def test_model_labelled_frames_go_before_those_with_given_labels(store):
    spec = replace(THINGS, shape=SPEC.shape)
    for kind, frames in ((Batch, drive(0, 60)), (ModelLabelled, drive(60, 600))):
        batches = (kind(x, np.zeros((20, 100, 6), "f4"), groups) for x, _, groups in frames)
        added = store.add("things", spec, batches, settings=ONE_MB)
    with store.snapshot("things", spec, "train") as samples:
        assert added.evicted and np.sum(~samples.model_labelled()) == 60 < len(samples)
