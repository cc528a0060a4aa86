"""A task kind from outside the packages: one file, and one line in the model file."""

import json
import os
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pytest

from agent import SampleWriter
from agent.samples.store.sample_store import SampleStore
from fleetlearn.model_file import load_model
from fleetlearn.privacy.eligibility import trains_only_the_encoder
from fleetlink.errors import UserError
from fleetlink.protocol.jobs import PublishOnly
from tests.support import toy
from tests.support.own_unit import make_unit, with_trainer

ROOT = Path(__file__).parents[3]
EXAMPLE = ROOT / "examples" / "own_kind"
MODEL = """
[encoder.camera]
shape = [8, 8, 1]
options = { widths = [8], features = 16 }

[tasks.bars]
kind = "multi_label:MultiLabel"
shape = [8, 8]
classes = ["left", "middle", "right"]
"""
APPLICATION = """
import sys, numpy as np
from agent import Predictor
with Predictor(sys.argv[1], "bars") as predictor:
    print(predictor.predict(np.load(sys.argv[2])["x"]).tolist())
assert "torch" not in sys.modules
"""


def bars(count, seed):
    """Each of three bars is there or not."""
    random = np.random.default_rng(seed)
    y = random.integers(0, 2, (count, 3))
    x = random.integers(0, 100, (count, 8, 8), np.uint8)
    x[:, :, 1::3] += (150 * y[:, None]).astype(np.uint8)
    return x, y


def load(tmp_path, text=MODEL):
    (tmp_path / "mine.toml").write_text(text)
    return load_model(str(tmp_path / "mine.toml"), 0)


def with_bars(model, **changes):
    return msgspec.structs.replace(
        model, tasks={"bars": msgspec.structs.replace(model.tasks["bars"], **changes)}
    )


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)


def agent(unit, *arguments):
    done = python("-m", "agent", *arguments, "--home", unit.path)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(autouse=True)
def installed(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, [ROOT, EXAMPLE])))


@pytest.fixture
def unit(tmp_path):
    unit = make_unit(tmp_path / "unit", load(tmp_path))
    (unit.path / "agent.toml").touch()
    with SampleWriter(unit.path, "bars") as writer:
        for group in range(40):
            assert writer.add(*bars(15, seed=group), group=group)
    return unit


def test_it_goes_from_samples_through_the_trainer_to_an_answer(unit, tmp_path):
    async def scenario(trainer):
        job = toy.job(unit.model(), steps=150)
        trained = await trainer.run(job)
        assert not trained.problem
        return await trainer.run(replace(job, round=1, step=1, encoder=trained.parts, purpose=PublishOnly()))

    published = with_trainer(unit, scenario, gpu=False)
    assert published.served["bars"].why == "accepted" and published.scores["bars"].value > 0.9

    (x, y), test = bars(50, seed=99), tmp_path / "test.npz"
    np.savez(test, x=x, y=y)
    application = python("-c", APPLICATION, unit.path, test)
    assert application.returncode == 0, application.stderr
    answers = np.array(json.loads(application.stdout.lower()))
    assert answers.dtype == bool and (answers == y).mean() > 0.9

    lines = agent(unit, "predict", "bars", test, "--json").splitlines()
    names = np.array(["left", "middle", "right"])
    assert [json.loads(line)["classes"] for line in lines] == [names[each].tolist() for each in answers]
    agent(unit, "add-data", "bars", test, "--test")
    assert f"Hamming accuracy {(answers == y).mean():.1%}" in agent(unit, "evaluate")


def test_the_kind_refuses_targets_that_do_not_fit(unit):
    with (
        SampleWriter(unit.path, "bars") as writer,
        pytest.raises(ValueError, match="0 or 1 for each of left"),
    ):
        writer.add(bars(1, seed=0)[0][0], [0, 2, 1])


def test_targets_are_not_read_in_another_order_of_classes(unit):
    reordered = with_bars(unit.model(), classes=("right", "middle", "left"))
    with closing(SampleStore(unit.samples)) as store:
        assert sum(store.inventory(unit.model()).usable["bars"].values()) == 600
        assert not store.inventory(reordered).usable


def test_a_unit_that_lacks_the_kind_keeps_its_samples(unit):
    lacking = with_bars(unit.model(), kind="not_installed:Kind")
    assert not trains_only_the_encoder(lacking.tasks["bars"])
    with closing(SampleStore(unit.samples)) as store:
        assert store.drop_unused("bars", lacking) == 0
        assert sum(store.counts()["bars"].values()) == 600


def test_an_application_that_lacks_the_kind_is_told_so(unit, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    assert "No module named 'multi_label'. Install it" in python("-c", APPLICATION, unit.path).stderr


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("multi_label:MultiLabel", "multilabel", "is not classification or regression or "),
        ("multi_label:MultiLabel", "pathlib:Path", "no subclass of fleetlearn.tasks.TaskKind"),
        ("multi_label:MultiLabel", "fleetlearn.tasks:TaskKind", "abstract method"),
        ('"left", "middle", "right"', "", "a multi-label task needs classes"),
    ],
)
def test_a_wrong_kind_is_explained(old, new, cause, tmp_path):
    with pytest.raises(UserError, match=f"mine.toml: tasks.bars: .*{cause}"):
        load(tmp_path, MODEL.replace(old, new))


def test_the_daemon_and_the_built_in_kinds_load_no_torch():
    done = python(
        "-c", "import sys, agent.runtime.daemon, fleetlearn.tasks; assert 'torch' not in sys.modules"
    )
    assert done.returncode == 0, done.stderr
