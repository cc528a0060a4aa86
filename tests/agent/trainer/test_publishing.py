"""What a unit's trainer puts before `Predictor`."""

import os
from dataclasses import replace

import msgspec
import numpy as np
import onnx
import pytest

from agent import Predictor
from agent.serving import inference, predictor
from agent.serving.model_watch import ModelWatch
from agent.trainer import TrainerSettings, publisher
from agent.trainer.child import Worker
from agent.trainer.inputs import JobInputs
from epc_server.admin.model_changes import keeping_class_outputs
from fleetlearn.samples import ArraySamples
from fleetlink.config.model_spec import TaskSpec
from fleetlink.errors import UserError
from fleetlink.protocol.jobs import PublishOnly, ServingOrders, TrainUpdate
from fleetlink.protocol.messages import Version
from hw_tests.learning.methods import EnHmtfl
from hw_tests.learning.scoring import score_cars
from tests.agent.serving.test_predictor import wait_until
from tests.support import toy
from tests.support.own_unit import make_unit

TEST = toy.bars(150, seed=1)


@pytest.fixture
def unit(tmp_path):
    return make_unit(tmp_path, bars=toy.bars(600), level=toy.levels(600))


def work(unit, job, worker=None):
    result = (worker or Worker(unit, TrainerSettings(gpu=False))).run(job)
    assert result.problem is None
    return result


def learnt(unit, model=toy.MODEL):
    """The job that publishes round 1."""
    job = toy.job(model, steps=60)
    return replace(job, round=1, step=1, purpose=PublishOnly(), encoder=job.encoder | work(unit, job).parts)


def wrecked(job, **changes):
    return replace(job, encoder={name: 0 * values for name, values in job.encoder.items()}, **changes)


def names(unit, task="bars"):
    with Predictor(unit.path, task) as served:
        return np.array(served.classes)[served.predict(TEST.x).argmax(1)]


def accuracy(unit):
    return np.mean(np.char.lower(names(unit)) == np.array(toy.BARS.classes)[TEST.y])


def test_a_refused_version_is_reported_with_its_own_score_and_round(unit):
    good = learnt(unit)
    work(unit, good)
    result = work(unit, wrecked(good, round=2, step=2))
    served = result.served["bars"]
    assert (served.round, served.why, served.approves) == (1, "refused", False)
    assert result.scores["bars"].accuracy < 0.6 and served.score.accuracy > 0.9
    assert Predictor(unit.path, "bars").round == 1


def test_a_new_trial_with_other_anchors_leaves_the_old_answers_in_place(unit):
    work(unit, learnt(unit))
    before = Predictor(unit.path, "bars").predict(TEST.x)
    fresh = toy.job(msgspec.structs.replace(toy.MODEL, seed=5))
    result = work(unit, replace(fresh, round=2, trial=1))
    assert result.served["bars"].why == "earlier_trial" and result.scores["bars"].accuracy < 0.9
    np.testing.assert_array_equal(Predictor(unit.path, "bars").predict(TEST.x), before)


def test_a_released_round_gets_a_decoder_that_fits_it(unit):
    job = learnt(unit)
    version = Version(1, bytes(32), bytes(32), 1, 0, 0, {}, seed=0)
    orders = ServingOrders(released=version.pick, versions={version.pick: (version, job.encoder)})
    result = work(unit, wrecked(job, round=9, step=9, serving=orders))
    test = toy.levels(50, seed=1)
    with Predictor(unit.path, "level") as level:
        assert (level.round, result.served["level"].why) == (1, "released")
        assert np.abs(level.predict(test.x) - test.y).mean() < np.abs(test.y - test.y.mean()).mean() / 2


def test_a_decoder_without_samples_never_passes_for_trained(tmp_path):
    unit = make_unit(tmp_path)
    result = work(unit, toy.job(toy.with_task("later", toy.BARS), round=7))
    served = {task: Predictor(unit.path, task) for task in ("bars", "level", "later")}
    assert [(each.round, each.trained) for each in served.values()] == [(7, True), (0, False), (7, True)]
    assert (result.served["level"].why, result.served["level"].trained) == ("no_samples", False)


def test_a_cars_class_counts_change_none_of_its_answers(tmp_path):
    mixed = make_unit(tmp_path / "mixed", bars=toy.bars(600))
    narrow = make_unit(tmp_path / "narrow", bars=toy.bars(600, classes=(0, 1)))
    job = learnt(mixed)
    for each in (mixed, narrow):
        work(each, job)
    answers = [Predictor(each.path, "bars").predict(TEST.x) for each in (mixed, narrow)]
    np.testing.assert_array_equal(*answers)
    assert accuracy(narrow) > 0.9


@pytest.mark.parametrize("decoder", ["anchors", "linear"])
@pytest.mark.parametrize(
    "classes",
    [("none", "left", "middle", "right"), ("right", "left", "middle"), ("Left", "MIDDLE", "right")],
    ids=["inserted", "reordered", "respelt"],
)
def test_answers_stay_with_their_class_names(tmp_path, decoder, classes):
    task = msgspec.structs.replace(toy.BARS, decoder=decoder)
    model = toy.with_task("bars", task)
    unit = make_unit(tmp_path, model, bars=toy.bars(600))
    job = learnt(unit, model)
    work(unit, job)
    changed = keeping_class_outputs(
        model, toy.with_task("bars", msgspec.structs.replace(task, classes=classes)), {}
    )
    work(unit, wrecked(job, model=changed, round=2, step=2))  # so that the old weights must serve on
    assert Predictor(unit.path, "bars").classes == classes and accuracy(unit) > 0.9
    assert (
        work(unit, replace(job, model=changed, round=3, step=3, purpose=TrainUpdate())).served["bars"].round
        == 3
    )
    assert accuracy(unit) > 0.9


def test_a_class_under_another_name_is_refused_and_one_that_returns_has_its_old_place():
    def with_classes(*classes):
        return toy.with_task("bars", TaskSpec(shape=(8, 8), classes=classes))

    with pytest.raises(UserError, match="would lose 'middle' and gain 'centre'"):
        keeping_class_outputs(toy.MODEL, with_classes("left", "centre", "right"), {})
    without = keeping_class_outputs(toy.MODEL, with_classes("left", "right"), {})
    again = keeping_class_outputs(without, with_classes("new", "left", "right", "Middle"), {})
    assert again.tasks["bars"].decoder_classes == ("left", "Middle", "right", "new")


def test_any_flipped_bit_is_noticed_and_never_reaches_a_later_file(unit):
    job, path = learnt(unit), unit.models / "bars.onnx"
    work(unit, job)
    good, watch = path.read_bytes(), ModelWatch(unit.models)
    assert not watch.unsound(["bars"], 0)
    assert onnx.load(path).metadata_props[-1].key == "sha256"
    for at in [*np.random.default_rng(0).integers(len(good), size=30), len(good) - 1, len(good) - 70]:
        path.unlink()
        path.write_bytes(good[:at] + bytes([good[at] ^ 4]) + good[at + 1 :])
        assert ModelWatch(unit.models).unsound(["bars", "level"], 0) == {"bars"}
        with pytest.raises(UserError, match="damaged"):
            Predictor(unit.path, "bars")
    assert watch.unsound(["bars"], 1) == {"bars"}
    work(unit, job)
    assert path.read_bytes() == good


def test_a_failed_warm_up_is_tried_again(unit, monkeypatch):
    job, failures = learnt(unit), [RuntimeError("out of memory")]
    run = inference.ServedModel._run

    def flaky(self, x):
        if failures:
            raise failures.pop()
        return run(self, x)

    with predictor.Predictor(unit.path, "bars", check_s=0.01) as served:
        monkeypatch.setattr(inference.ServedModel, "_run", flaky)
        work(unit, job)
        wait_until(lambda: served.round == 1)
    assert not failures


def test_writes_keep_to_their_allowance_until_the_fleet_stops(unit, monkeypatch):
    monkeypatch.setattr(publisher, "BURST_BYTES", 1)
    job = replace(learnt(unit), serving=ServingOrders(at_once=False))
    worker = Worker(unit, TrainerSettings(gpu=False, models_mb_per_hour=1e-6))
    rounds = [work(unit, replace(job, round=number), worker).served["bars"] for number in (1, 2, 3)]
    assert [(each.round, each.why) for each in rounds] == [(1, "accepted"), (1, "deferred"), (1, "deferred")]
    work(unit, replace(job, round=3, serving=ServingOrders(at_once=True)), worker)
    assert Predictor(unit.path, "bars").round == 3


def test_the_bench_scores_what_predictor_would_return(unit):
    """The test labels are noisy, so that any other weights would show."""
    good, method = learnt(unit), EnHmtfl(toy.MODEL)
    inputs, kept = JobInputs({"bars": toy.bars(550)}, {"bars": toy.bars(50, seed=2)}, 0, os.urandom), None
    for job in (good, wrecked(good, round=2, step=2)):
        work(unit, job)
        kept = method.train(job, kept, inputs)[1]
    noise = ArraySamples(np.random.default_rng(0).integers(0, 256, TEST.x.shape, np.uint8), TEST.y)
    [scored] = score_cars(toy.MODEL, "bars", [method.serves("bars", {}, kept)], noise)
    assert scored.figures["all_class"] == np.mean(
        Predictor(unit.path, "bars").predict(noise.x).argmax(1) == noise.y
    )


def test_labels_that_contradict_the_fleets_model_are_measured(tmp_path):
    good = make_unit(tmp_path / "good", bars=toy.bars(600))
    samples = toy.bars(600, seed=3)
    shifted = make_unit(tmp_path / "shifted", bars=ArraySamples(samples.x, (samples.y + 1) % 3))
    job = learnt(good)
    honest, wrong = (work(each, job).label_checks["bars"] for each in (good, shifted))
    assert honest.agreement > 0.9 and wrong.agreement < 0
    assert wrong.confidence == pytest.approx(honest.confidence, abs=0.1)
