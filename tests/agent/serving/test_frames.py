"""`Predictor` and the commands on a pyramid."""

import json
import shutil
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from agent import Predictor
from agent.benchmark.rehearsal import next_job
from agent.cli import main
from agent.doctor import learning
from agent.doctor.finding import Examination
from agent.runtime.status import unit_status
from agent.samples.store.sample_store import SampleStore
from agent.serving import backbone
from agent.serving.inference import ServedModel
from agent.trainer import TrainerSettings
from agent.trainer.child import Worker
from epc_server.report import analyse, read_events
from fleetlearn.models.network import Network
from fleetlearn.tasks.frames import resized_frame
from fleetlink.errors import UserError
from fleetlink.io.frozen import read_frozen
from fleetlink.io.unit_folder import UnitFolder
from tests.agent.serving.test_predictor import wait_until
from tests.support import blocks
from tests.support.blocks import HEIGHT, TASKS, WIDTH, frames

WIDE = '[tasks.wide]\nkind = "segmentation"\nclasses = ["a", "b"]\nshape = [32, 64, 3]'

GREY = '\n[tasks.grey]\nkind = "segmentation"\nclasses = ["a", "b"]\nshape = [32, 48]'
LIGHT = '\n[tasks.light]\nclasses = ["day", "dusk"]'


@pytest.fixture(scope="module")
def enrolled(tmp_path_factory):
    return blocks.fleet(tmp_path_factory.mktemp("fleet"), WIDE + GREY + LIGHT).add_car("car")


@pytest.fixture
def unit(enrolled, tmp_path):
    return UnitFolder(shutil.copytree(enrolled.path, tmp_path / "unit"))


@pytest.fixture
def passes(monkeypatch):
    """The shapes of what the backbone is given."""
    shapes, maps = [], backbone.Backbone.maps
    monkeypatch.setattr(backbone.Backbone, "maps", lambda self, x: shapes.append(x.shape) or maps(self, x))
    return shapes


def agent(unit, *arguments):
    return blocks.run(main, *arguments, "--home", unit.path)


def add(unit, count, seed=0, test=False):
    with closing(SampleStore(unit.samples)) as store:
        for task, batch in blocks.samples(unit.model(), count, seed).items():
            store.add(task, unit.model().tasks[task], [batch], test=test)


def test_answers_are_torchs_on_the_fitted_frame_in_the_given_frames_pixels(unit):
    job, large = next_job(unit), frames(2, 3 * HEIGHT, 5 * WIDTH)
    network = Network(job.model)
    network.load_encoder(job.encoder | read_frozen(unit.models, job.layout.frozen))
    fitted = torch.from_numpy(np.stack([resized_frame(frame, HEIGHT, WIDTH) for frame in large]))
    masks, boxes, values = (network.tasks[task].eval()(fitted).detach().numpy() for task in TASKS)
    answers = Predictor(unit.path, TASKS).predict(large)
    assert list(answers) == TASKS
    assert (answers["ground"] == masks.repeat(3, 1).repeat(5, 2)).mean() > 0.999
    for given, shares in zip(answers["things"], boxes, strict=True):
        np.testing.assert_allclose(given[0], shares[0] * (*2 * [5 * WIDTH, 3 * HEIGHT], 1, 1), atol=0.01)
    np.testing.assert_allclose(answers["side"], values, atol=1e-4)


@pytest.mark.parametrize("frozen", [True, False])
def test_frames_may_differ_in_size_or_be_none(frozen, enrolled, tmp_path):
    unit = enrolled if frozen else blocks.fleet(tmp_path, frozen=False).add_car("car")
    predictor, mixed = Predictor(unit.path, TASKS), [frames(1, 50, 20)[0], frames(1, 1, 1)[0], frames(1)[0]]
    answers = predictor.predict(mixed)
    assert [mask.shape for mask in answers["ground"]] == [(50, 20), (1, 1), (HEIGHT, WIDTH)]
    assert [boxes.shape[1] for boxes in answers["things"]] == [6, 6, 6]
    assert np.array_equal(answers["side"][2:], Predictor(unit.path, "side").predict(frames(1)))
    assert [len(answer) for answer in predictor.predict([]).values()] == [0, 0, 0]


def test_tasks_of_one_shape_share_a_pass_of_the_backbone(unit, passes):
    predictor = Predictor(unit.path, ["ground", "wide", "things", "side"])
    passes.clear()
    assert predictor.predict(frames(1))["wide"].shape == (1, HEIGHT, WIDTH)
    assert passes == [(1, HEIGHT, WIDTH, 3), (1, 32, 64, 3)]


def test_a_swap_neither_loads_nor_runs_the_backbone(unit, passes):
    worker = Worker(unit, TrainerSettings(gpu=False))
    with Predictor(unit.path, TASKS, check_s=0.01) as predictor:
        assert not worker.run(next_job(unit)).problem
        next(unit.models.glob("frozen-*")).unlink()
        passes.clear()
        assert not worker.run(replace(next_job(unit), round=4, step=4)).problem
        wait_until(lambda: predictor.round == dict.fromkeys(TASKS, 4))
        assert not passes and predictor.predict(frames(1))["side"].shape == (1, 1)


def test_the_trainer_writes_a_lost_neck_anew(unit):
    expected = Predictor(unit.path, "side").predict(frames(2))
    (unit.models / "side.onnx").unlink()
    assert not Worker(unit, TrainerSettings(gpu=False)).run(next_job(unit)).problem
    assert np.array_equal(Predictor(unit.path, "side").predict(frames(2)), expected)


@pytest.mark.parametrize(
    ("x", "cause"),
    [
        (frames(1)[0], r"x\[None\]"),
        (frames(1).transpose(0, 3, 1, 2), "takes H×W×3"),
        ([frames(1)[0, :, :, 0]], "takes H×W×3"),
        (frames(1, 0, 5), "takes H×W×3"),
        (frames(1) / 255, "images are uint8"),
        (None, "takes N×H×W×3"),
    ],
)
def test_what_is_no_batch_of_frames_is_explained(enrolled, x, cause):
    with pytest.raises(ValueError, match=cause):
        Predictor(enrolled.path, "ground").predict(x)


@pytest.mark.parametrize("damage", [None, lambda old: old[:50], lambda old: old[:-99] + bytes(99)])
def test_a_missing_or_damaged_backbone_is_named_everywhere(unit, damage, monkeypatch):
    monkeypatch.setattr(backbone, "_loaded", {})
    assert not any("frozen" in reason for reason in unit_status(unit)["waiting_for"])
    [path] = unit.models.glob("frozen-*")
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    with pytest.raises(UserError, match=r"frozen-.*Copy it from the fleet"):
        Predictor(unit.path, "ground")
    finding = learning.inference(Examination(unit, None, None))
    assert finding.result == "failed" and "frozen-" in finding.detail
    assert any("frozen-" in reason for reason in unit_status(unit)["waiting_for"])


def test_a_model_runs_from_bytes(unit, monkeypatch):
    expected = Predictor(unit.path, "side").predict(frames(2))
    monkeypatch.setattr(backbone, "_loaded", {})
    content, frozen = (unit.models / "side.onnx").read_bytes(), next_job(unit).layout.frozen
    with pytest.raises(UserError, match="do not hold the backbone"):
        ServedModel.from_bytes(content)
    served = ServedModel.from_bytes(content, read_frozen(unit.models, frozen))
    assert np.array_equal(served.predict(frames(2)), expected)


def test_frames_need_no_torch(enrolled):
    code = f"""
import sys, numpy, agent, agent.serving.drawing
agent.Predictor(sys.argv[1], {TASKS}).predict(numpy.zeros((1, 99, 99, 3), "uint8"))
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code, enrolled.path], check=True)


def test_one_rgb_frame_serves_a_grey_task_too(unit):
    x = frames(1, 40, 70)
    grey = np.asarray(Image.fromarray(x[0]).convert("L"))[None]
    answers = Predictor(unit.path, ["ground", "grey"]).predict(x)
    assert np.array_equal(answers["grey"], Predictor(unit.path, "grey").predict(grey))


def test_a_classification_on_a_pyramid_takes_arrays_of_any_size(unit, tmp_path):
    np.savez(file := tmp_path / "x.npz", x=(x := frames(2, 50, 70)), y=["day", "dusk"])
    assert "Added 2 samples" in agent(unit, "add-data", "light", file).output
    lines = map(json.loads, agent(unit, "predict", "light", file, "--json").stdout.splitlines())
    expected = Predictor(unit.path, "light").predict(x).max(1)
    assert [line["confidence"] for line in lines] == pytest.approx(expected, abs=1e-5)


COCO = {"images": [{"id": n, "file_name": f"{n}.png"} for n in "ca"], "annotations": [], "categories": []}


@pytest.mark.parametrize(
    ("task", "name", "text"),
    [
        ("ground", "val.txt", "val/c.png masks/c.png\nval/a.png masks/a.png"),
        ("things", "val.json", json.dumps(COCO)),
        ("side", "angles.csv", "frame_id;angle\nc;0,5\na;0,25"),
    ],
)
def test_predict_takes_the_frames_that_a_file_names_in_its_order(unit, tmp_path, task, name, text):
    (folder := tmp_path / "set/val").mkdir(parents=True)
    for stem, frame in zip("abc", frames(3), strict=True):
        Image.fromarray(frame).save(folder / f"{stem}.png")
    (file := folder.parent / name).write_text(text)
    a, _, c = agent(unit, "predict", task, folder).stdout.splitlines()
    assert agent(unit, "predict", task, file, "--draw", tmp_path / "out").stdout.splitlines() == [c, a]
    assert "Choose another folder" in agent(unit, "predict", task, file, "--draw", folder).output
    (folder / "c.png").unlink()
    assert "1 whose frame was not found" in agent(unit, "predict", task, file).output


def test_predict_names_each_file_and_never_draws_over_another_picture(unit, tmp_path):
    folder, out, [frame] = tmp_path / "frames", tmp_path / "out", frames(1, 300, 400)
    (folder / "sub").mkdir(parents=True)
    for name in ("a.png", "a.ppm", "sub/a.png"):
        Image.fromarray(frame).save(folder / name)
    before = (folder / "a.png").read_bytes()
    for task in TASKS[::2]:  # its own pictures may be replaced
        assert agent(unit, "predict", task, folder, "--draw", out).stdout.startswith("a.png: ")
    printed = agent(unit, "predict", "things", folder, "--draw", out, "--json").stdout
    lines = [json.loads(line) for line in printed.splitlines()]
    assert [line["file"] for line in lines] == ["a.png", "a.ppm", "sub/a.png"]
    [boxes] = Predictor(unit.path, "things").predict([frame])
    np.testing.assert_allclose([each["box"] for each in lines[0]["boxes"]], boxes[:, :4], atol=0.06)
    np.savez(tmp_path / "x.npz", x=frame[None])
    of_array = json.loads(agent(unit, "predict", "things", tmp_path / "x.npz", "--json").stdout)
    assert of_array["boxes"] == lines[0]["boxes"]
    assert [Image.open(path).size for path in out.rglob("*.png")] == 3 * [(400, 300)]

    for source, target in [(folder, folder / "sub"), (folder / "a.ppm", folder), (out / "a.png", out)]:
        refused = agent(unit, "predict", "ground", source, "--draw", target)
        assert refused.exit_code == 1 and "Choose another folder" in refused.output
    assert (folder / "a.png").read_bytes() == before


@pytest.mark.long
def test_evaluate_gives_each_kinds_metric_and_its_classes(unit, monkeypatch):
    monkeypatch.setattr("os.nice", lambda _: 0)
    add(unit, 40)
    add(unit, 20, seed=1, test=True)
    unit.logs.mkdir(exist_ok=True)
    printed = agent(unit, "evaluate", "--newest", "--rounds=4", "--json").stdout
    ground, things, side = map(json.loads, printed.splitlines())
    for line, key in [(ground, "miou"), (things, "map50"), (side, "rmse"), (side, "error")]:
        assert line["newest"][key] == pytest.approx(line[key]) != line["alone"][key]
    test = blocks.samples(unit.model(), 20, seed=1)["ground"]
    given, true = Predictor(unit.path, "ground").predict(test.x) == 1, test.y == 1
    assert ground["by_class"]["block"] == pytest.approx((given & true).sum() / (given | true).sum(), abs=0.02)
    assert ground["by_class"]["never"] is None and "by_class" not in side
    assert ground["alone"]["miou"] > max(0.6, ground["miou"])
    reported = analyse(read_events(unit.evaluations)).scores
    assert reported.figures()["ground"]["evaluated_miou"] == ground["newest"]["miou"]
    assert [each.by_class for each in reported.by_task["ground"]] == [
        ground[model]["by_class"] for model in ("newest", "alone")
    ]
    assert "never not in the samples" in agent(unit, "evaluate", "ground").stdout


@pytest.mark.long
def test_bench_takes_a_pyramids_tasks_together(enrolled):
    figures = json.loads(
        agent(enrolled, "bench", "--seconds=0.2", "--set=trainer.priority=normal", "--json").stdout
    )
    assert figures["tasks"] == ["wide", *TASKS, "light"]
    assert figures["with_training"]["frames"] > figures["with_training"]["failed"] == 0


def test_doctor_asks_for_a_backbones_package_only_if_the_unit_trains_it(enrolled, tmp_path):
    trained = blocks.fleet(tmp_path, frozen=False).add_car("car")
    details = [learning.model_code(Examination(unit, None, None)).detail for unit in (enrolled, trained)]
    assert [detail.partition("installed: ")[2] for detail in details] == ["torch", "tests, torch"]
