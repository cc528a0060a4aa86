"""The baselines' equations, on the `paper` model, which has a stem and decoders to train."""

import os
from dataclasses import replace

import numpy as np
import pytest

from agent.trainer.inputs import JobInputs
from fleetlearn.model_file import load_model
from fleetlearn.models.network import initial_encoder
from fleetlearn.samples import ArraySamples
from fleetlearn.training.train import LocalState, train_round
from fleetlink.config.training import Training
from fleetlink.errors import UserError
from fleetlink.protocol.jobs import TrainJob
from hw_tests.baselines.task_models import TaskModels
from hw_tests.learning.scoring import accuracies
from hw_tests.method_names import method_for
from hw_tests.scenario import Scenario

MODEL = load_model("paper", 1)
MODELS = TaskModels(MODEL)
RATE = 0.05
ONE_STEP = Training(steps=1, batch_size=8, learning_rate=RATE, weight_decay=0, max_gradient_norm=0)


def baseline(name, **options):
    return method_for(Scenario(method=name, method_options=options), MODEL)


def samples(seed, *tasks):
    random = np.random.default_rng(seed)
    return {
        task: ArraySamples(
            random.integers(0, 256, (16, *MODEL.tasks[task].shape), np.uint8), random.integers(0, 10, 16)
        )
        for task in tasks
    }


def job_at(seed):
    """A version in which every task's model has gone its own way."""
    layout, first = MODELS.initial()
    random = np.random.default_rng(seed)
    shared = {
        name: values + random.normal(0, 0.02, values.size).astype("f4") for name, values in first.items()
    }
    return TrainJob(0, 0, 0, MODEL, ONE_STEP, layout, shared)


def products_round(encoder, decoders, data):
    job = TrainJob(0, 0, 0, MODEL, ONE_STEP, initial_encoder(MODEL)[0], encoder)
    local = LocalState(tasks={task: replace(LocalState().of(task), weights=decoders[task]) for task in data})
    return train_round(job, local, data, seed=7)


def assert_pulled(pulled, free, own, centre, pull):
    """One step of SGD on pull/2 · ‖own − centre‖²."""
    assert own
    for name in own:
        step = -RATE * pull * (own[name] - centre[name])
        assert np.abs(step).max() > 1e-4
        np.testing.assert_allclose(pulled[name] - free[name], step, atol=1e-6)


def test_ditto_sends_a_plain_update_of_the_whole_model_of_its_own_task():
    ditto, job, data = baseline("ditto"), job_at(1), samples(0, "gtsrb")
    _, personal = ditto.train(job_at(2), None, JobInputs(data, {}, 7, os.urandom))
    sent, _ = ditto.train(job, personal, JobInputs(data, {}, 7, os.urandom))
    decoders = {"gtsrb": MODELS.decoder("gtsrb", job.encoder)}
    plain, local = products_round(MODELS.encoder("gtsrb", job.encoder), decoders, data)
    assert sent.parts.keys() == {"gtsrb/shared", "gtsrb:decoder"}
    np.testing.assert_equal(MODELS.encoder("gtsrb", sent.parts), plain.parts)
    np.testing.assert_equal(MODELS.decoder("gtsrb", sent.parts), local.of("gtsrb").weights)


def test_ditto_draws_the_personal_model_towards_the_global_one():
    job, data = job_at(1), samples(0, "mnist")
    ditto = baseline("ditto", pull=2)
    _, personal = ditto.train(job_at(2), None, JobInputs(data, {}, 7, os.urandom))
    own, pulled = (
        personal["mnist"],
        ditto.train(job, personal, JobInputs(data, {}, 7, os.urandom))[1]["mnist"],
    )
    decoder = own.local.of("mnist").weights
    free, local = products_round(own.parts, {"mnist": decoder}, data)
    assert_pulled(pulled.parts, free.parts, own.parts, MODELS.encoder("mnist", job.encoder), 2)
    centre = MODELS.decoder("mnist", job.encoder)
    assert_pulled(pulled.local.of("mnist").weights, local.of("mnist").weights, decoder, centre, 2)


def test_m_fed_draws_the_decoder_towards_its_tasks_and_sends_its_change():
    job, data = job_at(1), samples(0, "mnist")
    m_fed = baseline("m-fed", pull=2)
    _, kept = m_fed.train(job_at(2), None, JobInputs(data, {}, 7, os.urandom))
    own = kept.local.of("mnist").weights
    sent, kept = m_fed.train(job, kept, JobInputs(data, {}, 7, os.urandom))
    free, local = products_round(m_fed.global_encoder(job.encoder), {"mnist": own}, data)
    pulled = kept.local.of("mnist").weights
    assert_pulled(pulled, local.of("mnist").weights, own, MODELS.decoder("mnist", job.encoder), 2)
    np.testing.assert_equal(kept.parts, free.parts)
    before, after = (MODELS.decoder("mnist", parts) for parts in (job.encoder, sent.parts))
    for name, values in pulled.items():
        np.testing.assert_allclose(after[name] - before[name], values - own[name], atol=1e-6)


def test_m_feds_decoder_of_a_task_stays_the_mean_of_its_cars():
    m_fed, job, kept = baseline("m-fed"), job_at(1), [None, None]
    for round in range(3):
        sent, kept = zip(
            *(
                m_fed.train(job, kept[car], JobInputs(samples(car, "mnist"), {}, round, os.urandom))
                for car in (0, 1)
            ),
            strict=True,
        )
        means = {name: (sent[0].parts[name] + sent[1].parts[name]) / 2 for name in sent[0].parts}
        job = replace(job, encoder=job.encoder | means)
    for name, values in MODELS.decoder("mnist", job.encoder).items():
        first, second = (car.local.of("mnist").weights[name] for car in kept)
        np.testing.assert_allclose(values, (first + second) / 2, atol=1e-6)


def test_m_feds_global_encoder_is_the_mean_over_tasks_of_the_means_over_their_cars():
    m_fed, job = baseline("m-fed"), job_at(1)
    hands = [["mnist"], ["mnist"], ["gtsrb"], ["mnist", "gtsrb"]]
    cars = [
        m_fed.train(job, None, JobInputs(samples(car, *tasks), {}, 7, os.urandom))
        for car, tasks in enumerate(hands)
    ]
    by_the_epc = {
        name: np.mean([sent.parts[name] for sent, _ in cars if name in sent.parts], axis=0)
        for name in job.encoder
    }
    a, b, c, both = (kept.parts["shared"] for _, kept in cars)
    expected = ((a + b + both) / 3 + (c + both) / 2) / 2
    np.testing.assert_allclose(m_fed.global_encoder(by_the_epc)["shared"], expected, atol=1e-6)


@pytest.mark.parametrize("name", ["ditto", "m-fed"])
def test_a_car_that_diverges_sends_nothing(name):
    job = replace(job_at(1), training=Training(steps=20, learning_rate=1e6, max_gradient_norm=0))
    sent, kept = baseline(name).train(job, None, JobInputs(samples(0, "mnist"), {}, 7, os.urandom))
    assert "diverged" in sent.problem
    assert not sent.parts
    assert kept is None


@pytest.mark.parametrize("options", [{"lambda": 1}, {"pull": -1}, {"pull": float("nan")}])
def test_a_bad_option_is_named(options):
    with pytest.raises(UserError, match=f"method_options.{next(iter(options))}"):
        baseline("ditto", **options)


def test_own_mix_weighs_the_same_answers_by_the_cars_counts():
    result = accuracies(np.array([0, 1, 1, 1, 1, 1]), np.array([0, 0, 1, 1, 1, 1]), np.array([9, 1]))
    assert result == pytest.approx({"own_mix": 0.9 * 0.5 + 0.1 * 1, "all_class": 5 / 6})
