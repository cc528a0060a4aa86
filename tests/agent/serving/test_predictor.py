import gc
import json
import subprocess
import sys
import threading
import time
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from agent import Predictor
from agent.cli import main
from agent.serving.inference import ServedModel
from agent.trainer import TrainerSettings
from agent.trainer.child import Worker
from fleetlink.errors import UserError
from fleetlink.io.files import write_atomically
from tests.support import toy
from tests.support.own_unit import add, make_unit


@pytest.fixture
def unit(tmp_path):
    return make_unit(tmp_path / "unit")


def wait_until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("it never happened")


def run(unit, *arguments):
    return CliRunner().invoke(main, [*map(str, arguments), "--home", str(unit.path)])


def test_predicting_needs_only_the_models_folder_and_no_torch(unit):
    unit.model_file.unlink()
    code = """
import sys, numpy, agent
assert "onnxruntime" not in sys.modules
predictor = agent.Predictor(sys.argv[1], "bars")
assert abs(predictor.predict(numpy.zeros((1, 8, 8), "uint8")).sum() - 1) < 1e-5
assert "torch" not in sys.modules
assert predictor.provider in sys.modules["onnxruntime"].get_available_providers()
"""
    subprocess.run([sys.executable, "-c", code, unit.path], check=True)


def test_it_swaps_to_new_models_and_outlives_a_bad_one(unit, caplog):
    x, path = toy.bars(3).x, unit.models / "bars.onnx"
    with Predictor(unit.path, "bars", check_s=0.01) as predictor:
        before = predictor.predict(x)
        write_atomically(path, b"half a model")
        wait_until(lambda: "round 0 serves on" in caplog.text)
        assert np.array_equal(predictor.predict(x), before)
        path.unlink()
        job = toy.job(round=5)
        Worker(unit, TrainerSettings(gpu=False)).run(
            replace(job, encoder={name: -values for name, values in job.encoder.items()})
        )
        wait_until(lambda: predictor.round == 5)
        assert not np.allclose(predictor.predict(x), before)
        assert predictor.classes == ("left", "middle", "right")


def test_a_dropped_predictor_ends_its_thread(unit):
    before = set(threading.enumerate())
    predictor = Predictor(unit.path, "bars", check_s=0.01)
    [thread] = set(threading.enumerate()) - before
    del predictor
    gc.collect()
    wait_until(lambda: not thread.is_alive())


@pytest.mark.parametrize(
    ("x", "cause"),
    [
        (np.zeros((8, 8), np.uint8), r"x\[None\]"),
        (np.zeros((1, 9, 8), np.uint8), "takes N×8×8"),
        (np.full((1, 8, 8), 0.5), "images are uint8"),
        (np.full((1, 8, 8), 256), "images are uint8"),
    ],
)
def test_wrong_input_is_explained(unit, x, cause):
    with pytest.raises(ValueError, match=cause):
        Predictor(unit.path, "bars").predict(x)


def test_lists_strided_arrays_and_empty_batches_work(unit):
    predictor, x = Predictor(unit.path, "bars"), toy.bars(4).x
    assert np.array_equal(predictor.predict(x.tolist()), predictor.predict(x))
    assert np.array_equal(predictor.predict(x[:, ::-1]), predictor.predict(x[:, ::-1].copy()))
    assert predictor.predict(x[:0]).shape == (0, 3)


def test_a_wrong_task_folder_or_provider_is_named(unit):
    with pytest.raises(UserError, match="It has: bars, level"):
        Predictor(unit.path, "../model")
    with pytest.raises(UserError, match="not a unit's folder"):
        Predictor(unit.models, "bars")
    with pytest.raises(UserError, match="none of"):
        Predictor(unit.path, "bars", providers=["NoSuchProvider"])


def test_the_predict_command_prints_a_line_per_sample(unit, tmp_path):
    np.savez(tmp_path / "bars.npz", x=toy.bars(70).x)
    np.savez(tmp_path / "level.npz", x=toy.levels(1).x)
    lines = run(unit, "predict", "bars", tmp_path / "bars.npz", "--json").stdout.splitlines()
    expected = Predictor(unit.path, "bars").predict(toy.bars(70).x)
    assert [json.loads(line)["label"] for line in lines] == expected.argmax(1).tolist()
    assert json.loads(lines[0])["confidence"] == pytest.approx(expected[0].max(), abs=1e-5)
    line = run(unit, "predict", "level", tmp_path / "level.npz", "--json").stdout
    assert json.loads(line) == {"value": 2000, "round": 0, "trained": False}
    wrong = run(unit, "predict", "bars", tmp_path / "level.npz")
    assert wrong.exit_code == 1 and "takes N×8×8" in wrong.output


def test_evaluate_shows_what_the_fleet_taught_a_car_that_met_one_class(unit, tmp_path, monkeypatch):
    monkeypatch.setattr("os.nice", lambda _: 0)
    assert "add-data bars PATH --test" in run(unit, "evaluate", "bars").output
    job, settings = toy.job(steps=60), TrainerSettings(gpu=False)
    taught = Worker(make_unit(tmp_path / "other", bars=toy.bars(300)), settings).run(job).parts
    add(unit, "bars", toy.bars(3, seed=1, classes=(0,)))
    add(unit, "bars", toy.bars(90, seed=2), test=True)
    Worker(unit, settings).run(replace(job, round=2, step=2, encoder=job.encoder | taught))
    line = json.loads(run(unit, "evaluate", "--alone", "--json").stdout)
    assert (line["task"], line["round"], line["samples"], line["alone"]["round"]) == ("bars", 2, 90, 2)
    assert line["accuracy"] > 0.9 > 0.6 > line["alone"]["accuracy"]


def test_onnxruntimes_idle_threads_sleep_instead_of_spinning(unit):
    options = ServedModel(next(unit.models.glob("*.onnx")), threads=2)._session.get_session_options()
    assert options.intra_op_num_threads == 2
    assert options.get_session_config_entry("session.intra_op.allow_spinning") == "0"
