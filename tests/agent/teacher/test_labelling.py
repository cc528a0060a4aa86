"""From frames without labels to model-labelled samples, by the command and in the agent."""

import asyncio
import json
import os
from contextlib import closing

import numpy as np
import psutil
import pytest
from click.testing import CliRunner

from agent import SampleWriter
from agent.cli import main
from agent.doctor.finding import Examination
from agent.doctor.teachers import teachers
from agent.governor import GovernorSettings
from agent.samples.batch import ModelLabelled
from agent.samples.overview import overview
from agent.samples.store.insertion import GIVEN_STAYS
from agent.samples.store.sample_store import SampleStore
from agent.samples.store.waiting import DAMAGED, WaitingFrames
from agent.settings import load_settings
from agent.teacher.parent import Teachers
from fleetlink.io.unit_folder import UnitFolder
from tests.agent.samples.frames import STEERING, THINGS, everything, frame, labelled, use_camera_model
from tests.agent.teacher.made_up import constant, one_car
from tests.support import blocks

TEACHER = '\n[teacher.Things]\nmodel = "big.onnx"\n'
TAUGHT = [0.25, 0.25, 0.75, 0.5, 0, 0]
LIGHT = [(8, 6, 16, 12, "traffic light")]


@pytest.fixture
def unit(tmp_path):
    unit = UnitFolder(tmp_path)
    use_camera_model(unit)
    unit.settings_file.write_text(TEACHER)
    one_car(tmp_path / "big.onnx")
    return unit


@pytest.fixture
def store(unit):
    with closing(SampleStore(unit.samples)) as store:
        yield store


def run(unit, *words):
    return CliRunner().invoke(main, [*map(str, words), "--home", str(unit.path)], catch_exceptions=False)


def hand_over(unit, numbers):
    with SampleWriter(unit.path, "things") as writer:
        assert all(writer.add(frame(n), time=1e9 + 40 * n) for n in numbers)


def counts(unit, *keys):
    return [overview(unit).get("things", {}).get(key) for key in keys]


def test_its_samples_are_marked_never_judge_and_stay_marked_through_an_export(unit, store, tmp_path):
    hand_over(unit, range(40))
    WaitingFrames(unit.samples, "things").frames()[0].file.write_bytes(b"")
    said = run(unit, "teach", "things").output
    assert "Labelled 39 frames" in said and f"1 {DAMAGED}" in said and "(39 model-labelled)" in said
    assert counts(unit, "train", "holdout", "waiting") == [39, 0, 0]
    assert everything(store, "things", THINGS)[1][:, 1].tolist() == [TAUGHT] * 39
    run(unit, "samples", "things", "--out", page := tmp_path / "page.html")
    assert page.read_text().count("<figcaption>model-labelled") == 39
    with SampleWriter(unit.path, "things") as writer:
        writer.add(frame(5), LIGHT)
    run(unit, "samples", "things", "--out", saved := tmp_path / "saved.npz")
    assert np.load(saved)["model_labelled"].tolist() == [n != 5 for n in range(1, 40)]
    assert "cannot be test samples" in run(unit, "add-data", "things", saved, "--test").output
    run(unit, "add-data", "things", saved, "--replace")
    assert counts(unit, "model_labelled", "test") == [38, 0]


def test_a_given_label_replaces_the_teachers_and_is_never_replaced(unit, store):
    with SampleWriter(unit.path, "things") as writer:
        writer.add(frame(0), LIGHT)
    store.add("things", THINGS, [tested := labelled(THINGS, 1, first=1)], test=True)
    hand_over(unit, range(3))
    run(unit, "teach", "things")
    assert counts(unit, "train", "model_labelled") == [2, 1]
    assert counts(unit, "skipped") == [{GIVEN_STAYS: 2}]
    np.testing.assert_array_equal(everything(store, "things", THINGS, ["test"])[1], tested.y)
    with SampleWriter(unit.path, "things") as writer:
        writer.add(frame(2), LIGHT)
    assert counts(unit, "train", "model_labelled") == [2, 0]
    assert everything(store, "things", THINGS)[1][:, 0].tolist() == [[0.25, 0.25, 0.5, 0.5, 1, 0]] * 2


def test_a_held_out_group_takes_none_of_its_samples(store):
    store.add("things", THINGS, [labelled(THINGS, 30)])
    with store.snapshot("things", THINGS, "holdout") as held:
        beside = ModelLabelled(*labelled(THINGS, 1, first=99)._replace(groups=held.groups()[:1]))
    added = store.add("things", THINGS, [beside])
    assert (added.new, added.given_stays) == (0, 1)


def test_it_labels_other_tasks_frames_once_but_not_their_test_frames(unit, store):
    store.add("steering", STEERING, [labelled(STEERING, 5)])
    store.add("steering", STEERING, [labelled(STEERING, 2, first=5)], test=True)
    assert "Labelled 5 frames" in run(unit, "teach", "things").output
    np.testing.assert_array_equal(
        everything(store, "things", THINGS)[0], everything(store, "steering", STEERING)[0]
    )
    store.add("steering", STEERING, [labelled(STEERING, 1, first=7)])
    assert "Labelled 1 frame," in run(unit, "teach", "things").output


def test_frames_stay_if_the_teacher_fails_on_them(unit):
    hand_over(unit, range(2))
    found = {"boxes": np.float32([[0, 0, 9, 9]]), "scores": np.float32([1]), "labels": np.array([7])}
    constant(unit.path / "big.onnx", found)
    assert "it gives the class 7, but 4 are named" in run(unit, "teach", "things").output
    assert "has no teacher" in run(unit, "teach", "lanes").output
    assert counts(unit, "waiting") == [2]


def test_doctor_names_what_is_wrong(unit):
    def finding(settings):
        unit.settings_file.write_text(settings)
        found = teachers(Examination(unit, load_settings(unit), None))
        return f"{found.result}: {found.detail}"

    assert finding("").startswith("skipped")
    hand_over(unit, range(2))
    assert finding("") == "warning: 2 frames of things wait for a label"
    assert "no such task" in finding(TEACHER.replace("Things", "thing"))
    assert finding(TEACHER.replace("big", "gone")).startswith("failed")
    assert "does not know traffic light" in finding(TEACHER)
    assert finding(TEACHER + 'classes = { traffic-light = "bus" }').startswith("ok")


def test_its_process_is_idle_and_gives_way_to_a_trainer_that_needs_memory(unit):
    async def watch():
        governor = GovernorSettings(max_load=1, max_temperature_c=150)
        running = Teachers(unit, load_settings(unit).teacher, governor, idle=True)
        before = set(psutil.Process().children())
        await running.watch(unit.model(), 0, trainer_needs_memory=False)
        [child] = set(psutil.Process().children()) - before
        assert os.sched_getscheduler(child.pid) == os.SCHED_IDLE
        await running.watch(unit.model(), 1, trainer_needs_memory=True)
        await running.watch(unit.model(), 10, trainer_needs_memory=False)
        assert set(psutil.Process().children()) <= before and "waits for memory" in running.problem

    asyncio.run(watch())


def teacher_of(pid):
    children = psutil.Process(pid).children()
    return next((each for each in children if "agent.teacher.child" in " ".join(command_line(each))), None)


def command_line(process):
    try:
        return process.cmdline()
    except psutil.NoSuchProcess:
        return []


@pytest.mark.long
def test_the_agent_tells_of_a_missing_teacher_and_runs_it_as_the_governor_allows(tmp_path):
    with blocks.fleet(tmp_path) as fleet:

        def until(holds, what):
            fleet.wait_until(lambda: holds(fleet.car_status("car")), what, within_s=180)

        fleet.start_epc({"dashboard.enabled": False})
        unit = fleet.add_car("car")
        unit.settings_file.write_text(unit.settings_file.read_text() + TEACHER + 'classes.block = "car"')
        fleet.start_car("car")
        why = "the teacher of things, big.onnx: there is no such file"
        until(lambda status: why in str(status["waiting_for"]), "the car's status")
        fleet.wait_until(lambda: why in str(fleet.epc_status()), "the EPC's status")

        one_car(unit.path / "big.onnx")
        teacher = fleet.wait_until(lambda: teacher_of(fleet.processes["car"].pid), "the teacher's process")
        (unit.path / "pause").touch()
        fleet.wait_until(lambda: teacher.status() == psutil.STATUS_STOPPED, "the pause")
        hand_over(unit, range(3))
        assert (
            "3 waiting for a label" in (said := run(unit, "status").output) and "teacher      waits" in said
        )
        (unit.path / "pause").unlink()
        fleet.wait_until(lambda: counts(unit, "model_labelled") == [3], "the labels", within_s=180)
        status = json.loads(run(unit, "status", "--json").output)
        assert status["samples"]["things"]["model_labelled"] == 3 and why not in str(status)
