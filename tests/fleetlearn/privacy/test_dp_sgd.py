"""DP-SGD: what one sample can change, how much noise hides it, and what that costs."""

import os
from dataclasses import replace

import numpy as np
import pytest
from opacus.accountants import PRVAccountant

from fleetlearn.models.network import TaskState
from fleetlearn.privacy import accounting, dp_sgd
from fleetlearn.privacy.private_round import private_round
from fleetlearn.samples import ArraySamples, Joined
from fleetlearn.training.train import LocalState
from fleetlink.config.privacy import Privacy, Spent
from fleetlink.weights.codec import norm
from tests.support import toy

ONE_STEP = Privacy(epsilon=3, rounds=1, steps=1, sample_rate=1, batch_size=10_000, clip=0.5)


def private(privacy=ONE_STEP, model=toy.MODEL, **training):
    return replace(toy.job(model, **training), privacy=privacy)


def seeded(seed=0):
    return np.random.default_rng(seed).bytes


def gradient(job, samples, local=None, entropy=None):
    """The noisy sum of one step, from the weights' change."""
    result, _ = private_round(job, local or LocalState(), samples, 0, entropy or seeded())
    rate = job.privacy.learning_rate / accounting.noise_for(job.privacy) / job.privacy.batch_size
    return (job.encoder["camera"] - result.parts["camera"]) / rate


@pytest.fixture
def without_noise(monkeypatch):
    monkeypatch.setattr(dp_sgd, "_normal", lambda _, count: np.zeros(count))


@pytest.mark.parametrize("model", [toy.MODEL, toy.with_camera(toy.Gossiping)])
def test_one_more_sample_moves_the_sum_by_the_clip_and_no_more(without_noise, model):
    """Even the first of its class, which changes the class counts, and with which others could be mixed."""
    job, some, odd = private(model=model, weight_decay=0), toy.bars(60, classes=(0, 1)), toy.bars(1, 1, (2,))
    with_it, without = gradient(job, {"bars": Joined(some, odd)}), gradient(job, {"bars": some})
    assert norm(with_it - without) == pytest.approx(ONE_STEP.clip, rel=0.02)


def test_the_noise_is_as_large_as_the_account_says_even_when_no_sample_is_drawn():
    privacy = Privacy(epsilon=3, rounds=1, steps=1, sample_rate=1e-4, batch_size=1, clip=0.5)
    noise = gradient(private(privacy, weight_decay=0), {"bars": toy.bars(3)})
    assert noise.std() == pytest.approx(0.5 * accounting.noise_for(privacy), rel=0.05)
    assert abs(noise.mean()) < 0.07 * noise.std()


def test_each_sample_is_drawn_with_no_more_than_the_accounted_chance(monkeypatch):
    drawn = []
    monkeypatch.setattr(ArraySamples, "take", lambda self, rows: drawn.extend(rows) or self.x[rows])
    for count, expected in [(2000, 100), (20_000, 320)]:
        drawn.clear()
        private_round(
            private(Privacy(epsilon=3, steps=4)), LocalState(), {"bars": toy.bars(count)}, 0, seeded()
        )
        assert len(drawn) / 4 == pytest.approx(expected, rel=0.15)


def test_a_sample_whose_gradient_is_not_finite_counts_as_none(without_noise):
    signal = toy.TaskSpec(input="signal", shape=(4,), classes=("a", "b"), part="sensors")
    job, x = private(model=toy.with_task("bars", signal)), toy.levels(9).x
    x[-1] = np.inf
    with_it, without = (
        private_round(job, LocalState(), {"bars": ArraySamples(rows, np.arange(len(rows)) % 2)}, 0, seeded())[
            0
        ]
        for rows in (x, x[:-1])
    )
    assert with_it.parts["sensors"] == pytest.approx(without.parts["sensors"], abs=1e-4)


def test_the_seed_does_not_decide_the_noise():
    first, second = (
        gradient(private(weight_decay=0), {"bars": toy.bars(5)}, entropy=os.urandom) for _ in range(2)
    )
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.2


def test_a_task_with_its_own_decoder_learns_it_but_leaves_the_encoder_alone():
    linear = toy.with_task("own", toy.TaskSpec(shape=(8, 8), classes=toy.BARS.classes, decoder="linear"))
    job, bars = private(model=linear, steps=60), toy.bars(50)
    alone, _ = private_round(job, LocalState(), {"bars": bars}, 0, seeded())
    more = {"bars": bars, "own": toy.bars(300, 1), "level": toy.levels(300)}
    result, local = private_round(job, LocalState(), more, 0, seeded())
    assert result.parts.keys() == {"camera"}
    assert result.parts["camera"].tobytes() == alone.parts["camera"].tobytes()
    assert (
        toy.score(linear, job.encoder | result.parts, "own", local.of("own"), toy.bars(99, 2)).accuracy > 0.9
    )


def test_it_learns_and_stops_at_the_budget():
    job, samples = private(Privacy(epsilon=2, rounds=6, batch_size=150)), {"bars": toy.bars(3000)}
    for _ in range(6):
        assert job.spent.used_up is None
        result, _ = private_round(job, LocalState(), samples, 0, seeded(job.spent.rounds))
        job = replace(job, encoder=job.encoder | result.parts, spent=result.spent)
    assert job.spent.used_up == job.privacy and 1.97 < job.spent.epsilon <= 2
    assert toy.score(toy.MODEL, job.encoder, "bars", TaskState(), toy.bars(200, 1)).accuracy > 0.9
    result, _ = private_round(job, LocalState(), samples, 0, seeded())
    assert not result.parts and result.spent == job.spent


def test_a_larger_budget_adds_to_what_was_spent_and_a_tighter_accountant_agrees():
    spent = Spent()
    for privacy in (Privacy(epsilon=1, rounds=5), Privacy(epsilon=2, rounds=5)):
        while accounting.has_room(spent, privacy):
            spent = accounting.after_a_round(spent, privacy)
    assert spent.charges[0].rounds == 5 and 0 < spent.charges[1].rounds < 5
    exact = PRVAccountant()
    exact.history = [(each.noise, each.sample_rate, each.steps * each.rounds) for each in spent.charges]
    assert 1.2 < exact.get_epsilon(1e-5) < spent.epsilon <= 2


@pytest.mark.parametrize(
    ("epsilon", "delta", "rounds"), [(0.1, 1e-12, 1), (0.1, 1e-5, 10**6), (100, 0.01, 1)]
)
def test_the_ends_of_the_settings_ranges_have_a_noise(epsilon, delta, rounds):
    assert accounting.has_room(Spent(), Privacy(epsilon, delta, rounds))


def test_running_statistics_are_refused_unless_they_are_frozen():
    samples = {"bars": toy.bars(20)}
    job = private(model=toy.with_camera(toy.WithStatistics))
    assert "running statistics" in private_round(job, LocalState(), samples, 0, seeded())[0].problem
    job = private(model=toy.with_camera(toy.WithStatistics, frozen=("early", "late.1")))
    assert private_round(job, LocalState(), samples, 0, seeded())[0].parts.keys() == {"camera"}


def test_joined_samples_keep_their_order():
    first, second = toy.bars(5), toy.bars(4, 1)
    rows = np.array([7, 0, 8, 4, 5])
    assert (Joined(first, second).take(rows) == np.concatenate([first.x, second.x])[rows]).all()
