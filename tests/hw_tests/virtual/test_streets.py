"""Whole runs with masks, boxes and angles, on tiny frames."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

from agent import Predictor
from agent.samples import read_labelled
from epc_server.report import analyse, read_events, write_report
from fleetlink.errors import UserError
from hw_tests.cli import main
from hw_tests.learning.workers import Workers
from hw_tests.scenario import load_scenario
from hw_tests.virtual import results, runner
from hw_tests.virtual.plan import make_plan
from tests.hw_tests.realtime.bench import write_scenario
from tests.support import browser

QUICK = ["vehicles=3", "rounds=4", "epc.training.steps=15", "epc.rounds.min_interval_s=3", "train_s=1"]


@pytest.fixture
def road(tmp_path):
    write_scenario(tmp_path, "", cars=7)
    return f"mobility={tmp_path / 'road.xml'}"


def run(out, *settings, scenario="streets"):
    plan, dealt = make_plan("test", load_scenario(scenario, [*QUICK, *settings]))
    return plan, dealt, runner.run(plan, dealt, out, 0, lambda _: None)


@pytest.mark.long
def test_each_task_gets_its_own_metric_from_the_files_that_predictor_reads(tiny_streets, road, tmp_path):
    names = ("road.by_class.Lit_block", "signs.without_data.map50", "steering.alone.cars.car02.rmse")
    expect = json.dumps([f"tasks.{name} >= 0" for name in names])
    _, dealt, summary = run(tmp_path, *tiny_streets[1], road, "compare_alone=true", f"expect={expect}")
    assert results.failures(summary) == []
    tasks = summary["tasks"]
    for task, keys in {"road": ["miou"], "signs": ["map50"], "steering": ["rmse", "error"]}.items():
        cars = tasks[task]["cars"]
        assert list(cars["car01"]) == keys
        assert tasks[task]["without_data"] == cars["car03"]
        assert tasks[task][keys[0]] == pytest.approx((cars["car01"][keys[0]] + cars["car02"][keys[0]]) / 2)
        assert list(tasks[task]["alone"]["cars"]) == ["car01", "car02"]
    assert tasks["road"]["miou"] == pytest.approx(np.mean(list(tasks["road"]["by_class"].values())))
    assert tasks["road"]["miou"] > 0.6  # "all is sky" gives 0.44

    saved = {task: each["cars"][each["saved_model_of"][0]] for task, each in tasks.items()}
    x, y, _ = dealt.test["steering"]
    misses = Predictor(tmp_path / "served", "steering").predict(x) - y
    assert saved["steering"]["rmse"] == pytest.approx(np.sqrt(np.mean(misses**2)), rel=1e-4)
    x, y, _ = dealt.test["road"]
    masks = Predictor(tmp_path / "served", "road").predict(x)
    ious = [((masks == n) & (y == n)).sum() / ((masks == n) | (y == n)).sum() for n in (0, 1)]
    assert saved["road"]["miou"] == pytest.approx(np.mean(ious))

    with browser.opened((tmp_path / "report.html").as_uri()) as page:
        assert page.locator(".frames h3").all_inner_texts() == ["road", "signs", "steering"]
        assert page.evaluate("[...document.images].filter((image) => image.naturalWidth).length") == 18
        fleet, alone = page.evaluate("data.scores.road.classes")
        assert {name: iou for name, iou, _ in fleet["points"]} == tasks["road"]["by_class"]
        assert {name: iou for name, iou, _ in alone["points"]} == tasks["road"]["alone"]["by_class"]
        assert page.locator("[data-classes=road] rect").count() == 4
    assert "<img" not in write_report(analyse(read_events(tmp_path / "events.jsonl")), tmp_path).read_text()


def test_central_training_has_all_the_samples_and_all_the_fleets_steps(tiny_streets, road):
    plan, dealt = make_plan("test", load_scenario("streets", [*tiny_streets[1], road, "method=central"]))
    fleet, _ = make_plan("test", load_scenario("streets", [*tiny_streets[1], road]))
    assert plan.settings.training.steps == 6 * fleet.settings.training.steps
    assert {car: len(hand["steering"].y) for car, hand in dealt.train.items()} == {"car01": 800}


@pytest.mark.long
@pytest.mark.parametrize("method", ["en-hmtfl", "ditto"])
def test_a_users_own_files_of_masks_and_boxes_are_dealt_and_scored(tiny_streets, road, tmp_path, method):
    folder, (_, model) = tiny_streets
    files = [f"tasks.road.{split}={folder}/camvid/{split}.txt" for split in ("train", "test")]
    own = f"cars.car03.data.signs={folder}/road_signs"
    brief = "rounds=1", "epc.training.steps=2", f"method={method}"
    plan, dealt, summary = run(tmp_path, model, road, *files, own, *brief, scenario="convoy")
    assert summary["updates"]["counted"] == 3
    assert sum(len(dealt.train[car]["road"].y) for car in summary["tasks"]["road"]["cars"]) == 24
    assert list(summary["tasks"]["road"]["by_class"]) == ["Sky", "Lit block"]
    assert list(summary["tasks"]["signs"]["cars"]) == ["car03"]
    everything = read_labelled(folder / "road_signs", plan.model.tasks["signs"])
    assert len(dealt.train["car03"]["signs"].y) + len(dealt.test["signs"].y) == len(everything.y)


@pytest.mark.long
def test_the_study_of_driving_sets_one_fleet_beside_a_fleet_for_each_task(
    tiny_streets, road, tmp_path, monkeypatch
):
    monkeypatch.setattr(runner, "Workers", lambda _, scratch: Workers(0, scratch))
    options = [f"--set={each}" for each in (*tiny_streets[1], road, "rounds=1", "epc.training.steps=1")]
    chosen = [f"--only={name}" for name in ("mixed", "only-road", "central")]
    result = CliRunner().invoke(main, ["reproduce", "driving", "--out", str(tmp_path), *chosen, *options])
    assert result.exit_code == 0, result.output
    cells = ([cell.strip() for cell in line.split("|")[1:-1]] for line in result.output.splitlines())
    rows = {row[0]: row[1:] for row in cells if row}
    for label, name in {
        "one fleet": "mixed",
        "a fleet for each task": "only-road",
        "central": "central",
    }.items():
        scores = json.loads((tmp_path / name / "summary.json").read_text())["tasks"]["road"]
        assert rows[label][0] == f"{scores['miou']:.1%}"
        assert list(scores["cars"]) == (["car01"] if name == "central" else ["car01", "car02"])
    assert rows["a fleet for each task"][1] == "not run"


def test_the_models_of_a_run_replace_neither_a_link_nor_a_real_unit(tmp_path):
    (tmp_path / "unit/served/keys").mkdir(parents=True)
    (tmp_path / "served").symlink_to(tmp_path / "unit")
    for folder in (tmp_path, tmp_path / "unit"):
        with pytest.raises(UserError, match="choose another --out"):
            results.clear(folder)


def test_the_demo_of_drive_says_how_to_get_its_data():
    result = CliRunner().invoke(main, ["demo", "--model", "drive"])
    assert result.exit_code == 1 and "fetch-data DIR --model drive" in result.output
