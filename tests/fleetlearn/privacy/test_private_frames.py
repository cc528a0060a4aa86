"""Private training on a pyramid: masks, boxes, values, and a user's own kind."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from fleetlearn.model_file import load_model
from fleetlearn.models.network import TaskState, network_for
from fleetlearn.privacy import accounting
from fleetlearn.privacy.private_round import private_round
from fleetlearn.privacy.sample_gradients import sample_gradients
from fleetlearn.samples import ArraySamples
from fleetlearn.tasks.classification import Classification
from fleetlearn.training.train import LocalState
from fleetlink.config.privacy import Privacy
from tests.fleetlearn.tasks.test_frames import KINDS, squares
from tests.support import toy
from tests.support.backbones import Stages, Wide, WithAdapter, pyramid

ONE_STEP = Privacy(3, rounds=1, steps=1, sample_rate=1, batch_size=10_000, clip=0.01, learning_rate=1e5)
FROZEN = (f'backbone = "{Stages.__module__}:Stages"', 'frozen = ["*"]')
COLOURS = 'classes = ["red", "green"]'


class Mixing(Classification):
    """Its augmentation and its loss both mix a batch, and it draws more numbers for some samples."""

    def augment(self, images, y):
        return (images + images.roll(1, 0)) / 2 * torch.rand(1 + int(y.sum()))[-1], y

    def loss(self, decoded, targets):
        return super().loss(decoded + decoded.mean(0), targets) / (1 + targets.sum())


class FailsOnBlack(Classification):
    def augment(self, images, y):
        assert images.any()
        return images, y


class FailsOnGreen(Classification):
    def loss(self, decoded, targets):
        assert not targets.any()
        return super().loss(decoded, targets)


class InPairs(Classification):
    def loss(self, decoded, targets):
        return super().loss(decoded[:1] - decoded[1], targets[:1])


class NormalisingDecoder(nn.Sequential):
    def __init__(self, features, outputs):
        super().__init__(nn.BatchNorm1d(features), nn.Linear(features, outputs))


def own(kind):
    return f'kind = "{__name__}:{kind.__name__}"\n{COLOURS}'


TASKS = KINDS | {
    "colour": own(Mixing),
    "shared": f'{COLOURS}\ndecoder = "linear"\nshare_decoder = true',
}


def job_for(tmp_path, tasks, privacy=ONE_STEP, backbone=FROZEN, **training):
    tables = "".join(f"[tasks.{name}]\nmirror = true\n{keys}\n" for name, keys in tasks.items())
    (file := tmp_path / "model.toml").write_text(pyramid(*backbone, "options = {width = 16}") + tables)
    return replace(toy.job(load_model(str(file), 0), **{"weight_decay": 0} | training), privacy=privacy)


def samples_of(task, count, seed=0):
    x, y = squares(count, seed)
    return ArraySamples(x, y.get(task, y["boxes"][:, 0, 4].astype(np.int64)))


def without(samples, index):
    return ArraySamples(np.delete(samples.x, index, 0), np.delete(samples.y, index, 0))


def one_round(job, samples):
    """Every draw is the same, so the noise cancels and a sample's views do not depend on its place."""
    return private_round(job, LocalState(), samples, 0, lambda count: b"\x80" * count)[0]


def distance(job, first, second):
    """Between the sums of their clipped gradients, in clips."""
    one, other = (np.concatenate([*one_round(job, each).parts.values()]) for each in (first, second))
    rate = job.privacy.learning_rate / accounting.noise_for(job.privacy) / job.privacy.batch_size
    return np.linalg.norm(one - other) / rate / job.privacy.clip


@pytest.mark.parametrize("task", TASKS)
def test_a_sample_moves_the_sum_by_the_clip_and_another_in_its_place_by_at_most_two(tmp_path, task):
    job, some = job_for(tmp_path, {task: TASKS[task]}), samples_of(task, 24)
    if task == "place":
        some.y[0] = 1e4  # far beyond the size that the others would teach
    for index in (0, 11):
        assert distance(job, {task: some}, {task: without(some, index)}) == pytest.approx(1, abs=1e-3)
    changed, other = ArraySamples(some.x.copy(), some.y.copy()), samples_of(task, 1, seed=1)
    changed.x[5], changed.y[5] = other.x[0], other.y[0]
    assert 0.1 < distance(job, {task: some}, {task: changed}) <= 2.001


def test_the_same_holds_for_a_backbone_that_is_trained(tmp_path):
    backbone = (f'backbone = "{WithAdapter.__module__}:WithAdapter"', 'trained = ["late.adapter.0"]')
    job, some = job_for(tmp_path, {"mask": KINDS["mask"]}, backbone=backbone), samples_of("mask", 12)
    assert distance(job, {"mask": some}, {"mask": without(some, 3)}) == pytest.approx(1, abs=1e-3)
    assert "camera" in one_round(job, {"mask": some}).parts


@pytest.mark.parametrize("frozen", ["*", "stem"])
def test_the_same_holds_where_ordinary_training_drops_channels(tmp_path, frozen):
    backbone = (f'backbone = "{Wide.__module__}:Wide"', f'frozen = ["{frozen}", "*.1"]')
    job, some = job_for(tmp_path, {"place": KINDS["place"]}, backbone=backbone), samples_of("place", 12)
    assert distance(job, {"place": some}, {"place": without(some, 3)}) == pytest.approx(1, abs=1e-3)


def test_a_frame_counts_once_for_each_task_that_has_it(tmp_path):
    job, some = job_for(tmp_path, KINDS), {task: samples_of(task, 12) for task in KINDS}
    assert distance(job, some, some | {"mask": without(some["mask"], 0)}) == pytest.approx(1, abs=1e-3)
    assert 1.2 < distance(job, some, {task: without(each, 0) for task, each in some.items()}) <= 3


@pytest.mark.parametrize("name", [*KINDS, "colour"])
def test_a_samples_gradient_is_that_of_ordinary_training_on_it_alone(tmp_path, name):
    keys = KINDS.get(name, f"{COLOURS}\nlabel_smoothing = 0.3")
    job = job_for(tmp_path, {name: f"{keys}\naugment = false\nweight = 3"})
    network, some = network_for(job.model), samples_of(name, 3)
    network.load_encoder(job.encoder)
    task, x, y = network.start_training(name), torch.from_numpy(some.x), torch.from_numpy(some.y)
    weights = [*task.parameters()]
    rows = sample_gradients(task, x, y, weights, np.random.default_rng(0).bytes)
    for found, alone in zip(rows, torch.autograd.grad(3 * task.loss(x[1:2], y[1:2]), weights), strict=True):
        torch.testing.assert_close(found[1], alone, rtol=1e-3, atol=1e-3 * float(alone.abs().max()) + 1e-6)


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_every_weight_that_is_sent_gets_noise_and_the_fleets_optimiser_changes_nothing(tmp_path, optimizer):
    job = job_for(tmp_path, TASKS, Privacy(3, sample_rate=1e-4))
    other = job_for(tmp_path, TASKS, job.privacy, optimizer=optimizer, weight_decay=0.01)
    some = {task: samples_of(task, 1) for task in TASKS}
    parts, again = (
        private_round(each, LocalState(), some, 0, np.random.default_rng(0).bytes)[0].parts
        for each in (job, other)
    )
    assert parts.keys() == set(job.layout.travelling) and "camera.decoder.shared" in parts
    for name, values in parts.items():
        assert (values != job.encoder[name]).mean() > 0.99 and (values == again[name]).all()


@pytest.mark.parametrize("kind", [FailsOnBlack, FailsOnGreen])
def test_a_sample_on_which_a_kind_fails_counts_as_none(tmp_path, caplog, kind):
    job, some = job_for(tmp_path, {"colour": own(kind)}), samples_of("colour", 6)
    some.y[:], some.y[2], some.x[2] = 0, 1, 0
    assert distance(job, {"colour": some}, {"colour": without(some, 2)}) < 1e-3
    assert caplog.text.count("a sample is left out") == 1
    assert one_round(job, {"colour": ArraySamples(some.x[2:3], some.y[2:3])}).parts


def test_a_kind_that_needs_a_batch_and_a_shared_decoder_with_statistics_are_refused(tmp_path):
    some = {"colour": samples_of("colour", 4)}
    result = one_round(job_for(tmp_path, {"colour": own(InPairs)}), some)
    assert "tasks.colour cannot be trained" in result.problem and "one sample" in result.problem
    keys = f'{COLOURS}\ndecoder = "{__name__}:NormalisingDecoder"\nshare_decoder = true'
    result = one_round(job_for(tmp_path, {"colour": keys}), some)
    assert "tasks.colour.decoder keeps running statistics" in result.problem and not result.parts


@pytest.mark.long
@pytest.mark.parametrize(
    ("task", "rate", "best", "worst"), [("mask", 1, 1, 0.6), ("boxes", 0.3, 1, 0.5), ("place", 0.1, 0, 0.33)]
)
def test_each_kind_learns_within_its_budget(tmp_path, task, rate, best, worst):
    """Always answering 0 would have an RMSE of 0.43."""
    privacy = Privacy(8, rounds=10, steps=4, batch_size=48, learning_rate=rate)
    job, some = job_for(tmp_path, {task: KINDS[task]}, privacy), {task: samples_of(task, 1000)}
    for number in range(privacy.rounds):
        result, _ = private_round(job, LocalState(), some, 0, np.random.default_rng(number).bytes)
        job = replace(job, encoder=job.encoder | result.parts, spent=result.spent)
    score = toy.score(job.model, job.encoder, task, TaskState(), samples_of(task, 50, seed=1))
    assert min(best, worst) <= score.value <= max(best, worst)
