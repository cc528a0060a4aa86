"""A sample stays with its class's name, whatever happens to the model's list."""

import asyncio
import os
import re
import subprocess
import sys
import time

import numpy as np
import pytest
from msgspec.structs import replace

from agent.doctor import learning
from agent.doctor.finding import Examination
from agent.runtime import supervisor
from agent.runtime.supervisor import Supervisor
from agent.samples.batch import Batch
from agent.samples.store.form import Form
from agent.samples.store.inbox import InboxFile
from agent.samples.store.sample_store import SampleStore
from agent.settings import load_settings
from fleetlearn.tasks import kind_of
from fleetlearn.tasks.labels import label_of
from fleetlink.config.classes import plain_name
from fleetlink.config.model_spec import TaskSpec
from fleetlink.config.training import Training
from fleetlink.errors import Unfit
from fleetlink.protocol.jobs import TrainJob
from tests.agent.samples.frames import LANES, labelled
from tests.agent.samples.tasks import GRIP, MODEL, ROAD, SIGNS, change_task, signs
from tests.support.released import unpack_release, within

ALL = ("train", "holdout", "test")
NAMES = ["dry", "wet road", "ice", "None", "7"]
SPELLINGS = [str, str.upper, lambda name: name.replace(" ", "_")]


@pytest.fixture
def store(unit):
    return SampleStore(unit.samples)


def test_samples_follow_their_names_through_any_changes_of_the_list(store):
    random, truth = np.random.default_rng(0), []
    for step in range(30):
        chosen = random.permutation(len(NAMES))[: random.integers(2, 6)]
        spec = replace(ROAD, classes=tuple(SPELLINGS[random.integers(3)](NAMES[n]) for n in chosen))
        y = random.integers(len(chosen), size=4)
        x = np.array([[name, step, n] for n, name in enumerate(chosen[y])], "f4")
        store.add("road", spec, [Batch(x, y, np.arange(4) + 4 * step)], test=step % 5 == 0)
        truth += chosen[y].tolist()
        with store.snapshot("road", spec, *ALL) as snapshot:
            found = snapshot.take(range(len(snapshot)))[:, 0].astype(int)
            assert found.tolist() == [name for name in truth if name in chosen]
            assert [plain_name(spec.classes[y]) for y in snapshot.y] == [plain_name(NAMES[n]) for n in found]
        inventory = store.inventory(replace(MODEL, tasks={"road": spec}))
        assert sum(inventory.usable["road"].values()) == len(found)
        assert sum(each.samples for each in inventory.unused) == len(truth) - len(found)


def test_samples_of_another_shape_wait_beside_the_new_ones(store):
    longer = replace(ROAD, shape=(4,))
    store.add("road", ROAD, [Batch(np.ones((1, 3), "f4"), np.array([1]), np.array([0]))])
    assert len(store.snapshot("road", longer, "train")) == 0
    store.add("road", longer, [Batch(np.zeros((1, 4), "f4"), np.array([0]), np.array([0]))])
    assert store.snapshot("road", longer, "train").take([0]).tolist() == [[0, 0, 0, 0]]
    assert store.snapshot("road", ROAD, "train").take([0]).tolist() == [[1, 1, 1]]


@pytest.mark.parametrize("change", [{"classes": ("bus", "STOP")}, {"shape": (8, 8, 3)}])
@pytest.mark.parametrize(("test", "left"), [(False, 7), (True, 5)])
def test_replace_drops_only_its_own_side_of_the_test_line(store, change, test, left):
    store.add("signs", SIGNS, [signs(5)])
    store.add("signs", SIGNS, [signs(7, seed=1)], test=True)
    assert store.add("signs", replace(SIGNS, **change), [], test=test, replace=True).replaced == 12 - left
    assert len(store.snapshot("signs", SIGNS, *ALL)) == left


@pytest.mark.parametrize(
    ("classes", "given", "meant"),
    [
        ("dry wet ice", [2, 0], "ice dry"),
        ("dry wet", [True, False], "wet dry"),
        ("1 2 3 4", [1, 2, 3, 4], "1 2 3 4"),
        ("1 2 3 4", [1.0, 3.0], "1 3"),
        ("blank 0 1", [0, 1], "0 1"),
        ("-1 0 1", [-1, 0, 1], "-1 0 1"),
        ("0.1 0.2 1.0", np.array([0.1, 1], "f4"), "0.1 1.0"),
        ("30 50 70", [50, 30], "50 30"),
        ("30 50 70", [2, 0], "70 30"),
    ],
)
def test_a_number_is_the_class_of_that_name_or_else_a_place(classes, given, meant):
    spec = TaskSpec(classes=tuple(classes.split()))
    assert [spec.classes[label] for label in kind_of(spec).fit_targets(np.array(given))] == meant.split()


def test_a_place_is_refused_where_a_name_contradicts_it():
    with pytest.raises(Unfit, match=r"label 0 is not a class.*since 1 would then mean two classes"):
        kind_of(TaskSpec(classes=tuple("1234"))).fit_targets(np.arange(4))
    assert [label_of(name, ("30", "50", "1")) for name in ("030", "1")] == [0, 2]
    with pytest.raises(Unfit):
        label_of("2", ("30", "50", "70"))


def watch(unit, model, until=lambda training: True):
    async def run():
        training = Supervisor(unit, load_settings(unit))
        await training.watch(model, time.monotonic())
        deadline_s = time.monotonic() + 60
        while not until(training) and time.monotonic() < deadline_s:
            await asyncio.sleep(0.01)
            await training.watch(model, time.monotonic())
        seen = training.tasks, training.problem
        await training.close()
        return seen

    return asyncio.run(run())


@pytest.mark.parametrize(
    ("change", "has_data", "status", "doctor"),
    [
        ({"classes": ("bus", "give way")}, True, "signs (class gone)", "warning: 5 of signs.*class 'stop'"),
        ({"classes": ("bus", "tram")}, False, "signs (class gone)", "failed: 4 of signs.*class 'give way'"),
        ({"shape": (8, 8)}, False, "signs (shape gone)", "failed: 9 of signs.*shape 16×16×3 image"),
    ],
)
def test_unusable_samples_show_in_status_and_doctor_until_they_are_usable_again(
    unit, store, change, has_data, status, doctor
):
    store.add("signs", SIGNS, [signs(5, label=0), signs(4, seed=1, label=1)])
    tasks, problem = watch(unit, change_task(unit, "signs", **change))
    assert ("signs" in tasks) == has_data and problem.endswith(status)
    finding = learning.data(Examination(unit, load_settings(unit), None))
    result, detail = doctor.split(": ")
    assert finding.result == result and re.search(detail, finding.detail)
    assert watch(unit, MODEL) == ({"signs"}, None)


def test_the_status_of_a_damaged_store_holds_no_path(unit):
    unit.samples.mkdir()
    (unit.samples / "samples.db").write_bytes(b"junk" * 2000)
    _, problem = watch(unit, MODEL)
    assert "not a database" in problem and "/" not in problem


def test_the_agent_stores_what_an_ended_program_left_in_the_inbox(unit):
    InboxFile(unit.samples, "signs", Form.of(SIGNS)).append(signs(5))
    os.utime(next(unit.samples.iterdir()), (0, 0))
    assert watch(unit, MODEL, until=lambda training: training.tasks) == ({"signs"}, None)


def test_a_paused_round_is_given_up_once_when_its_view_has_let_the_log_grow(unit, store, monkeypatch):
    monkeypatch.setattr(supervisor, "MAX_LOG_BYTES", 500_000)
    monkeypatch.setattr(supervisor.Governor, "poll", lambda *_: ("a cooler board",))
    store.add("signs", SIGNS, [signs(5)])

    async def run():
        training = Supervisor(unit, load_settings(unit))
        await training.watch(MODEL, 0)
        job = TrainJob(0, 0, 0, MODEL, Training(), None, {})
        round = asyncio.create_task(training.trainer.run(job))
        while not training.trainer.pid:
            await asyncio.sleep(0.01)
        await training.watch(MODEL, 1)
        assert training.trainer.pid
        with store.snapshot("signs", SIGNS, "train"):
            store.add("signs", SIGNS, [signs(1000, seed=1)])
            await training.watch(MODEL, 2)
        assert training.trainer.pid is None
        assert "given up" in (await round).problem
        await training.close()

    asyncio.run(run())


OLD_PROGRAM = """
import pathlib, sys
from agent.samples.store import *
from tests.agent.samples.tasks import *
store = SampleStore(pathlib.Path(sys.argv[1]))
store.add("signs", SIGNS, [signs(200)])
store.add("signs", SIGNS, [signs(9, seed=1)], test=True)
store.add("grip", GRIP, [Batch(np.ones((1, 2, 3), "f4"), np.array([[4, 5]], "f4"), np.array([0]))])
"""


def test_a_store_of_the_first_release_opens_whole(unit, store, tmp_path):
    (old := tmp_path / "old").mkdir()
    subprocess.run(
        [sys.executable, "-c", OLD_PROGRAM, unit.samples], **within(unpack_release(old)), check=True
    )
    assert len(store.snapshot("signs", SIGNS, *ALL).take(range(209))) == 209
    assert store.add("lanes", LANES, [labelled(LANES, 3)]).new == 3  # which gives it a table for frames
    turned = replace(SIGNS, classes=("bus", *SIGNS.classes[::-1]))
    assert store.add("signs", turned, [signs(200)._replace(y=3 - signs(200).y)]).known == 200
    assert store.counts()["signs"] == {"train": 184, "holdout": 16, "test": 9}
    with store.snapshot("signs", turned, *ALL) as snapshot:
        assert (3 - snapshot.take(range(209))[:, 0, 0, 0]).tolist() == snapshot.y.tolist()
    assert store.snapshot("grip", GRIP, "train").y.tolist() == [[4, 5]]
