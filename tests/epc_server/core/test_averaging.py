"""Averaged versions: what is served is smooth, and learning goes on as it would without them."""

import os
from dataclasses import replace

import numpy as np
import pytest

from agent.trainer.inputs import JobInputs
from agent.trainer.jobs import CarState, run_job
from epc_server.core.commands import Restart
from fleetlink.config.privacy import Privacy
from fleetlink.protocol.jobs import TrainResult
from fleetlink.weights.layout import Layout, Part
from tests.support import toy
from tests.support.road import Road


class SwingingRoad(Road):
    """Training goes halfway to a goal that jumps between 1.1 and 1.3."""

    def __init__(self, codec="float32", **aggregation):
        self.starts = {}
        settings = {"aggregation": {"clip_ratio": 0, **aggregation}, "codec": codec}
        super().__init__(settings, train=self._train)
        for name in "ab":
            self.add(name, settings={"v2v.link": "off"})

    def _train(self, name, job):
        start = job.start()
        self.starts[name, job.round] = start["camera"].mean()
        goal = np.float32(1.1 + 0.2 * (job.round % 2))
        return TrainResult(job.moved(start, {"camera": (start["camera"] + goal) / 2}))

    def versions(self, first, last):
        means = []
        for number in range(first, last):
            self.run_to_round(number)
            means.append(self["a"].replica.encoder["camera"].mean())
        return means


@pytest.mark.parametrize("optimizer", ["fedavg", "momentum"])
def test_a_version_is_the_moving_average_of_the_versions_that_there_would_have_been(optimizer):
    plain, averaged = (SwingingRoad(optimizer=optimizer, averaging=lag) for lag in (0, 2))
    mean, expected = 1, []
    for step, version in enumerate(plain.versions(1, 14), 1):
        expected.append(mean := mean + (version - mean) / (1 + min(2, step / 5)))
    assert averaged.versions(1, 14) == pytest.approx(expected, abs=1e-5)
    assert averaged.starts == pytest.approx(plain.starts, abs=1e-5)


def test_restarts_of_the_epc_and_of_a_car_lose_nothing():
    steady, broken = SwingingRoad(averaging=2), SwingingRoad(averaging=2)
    for name, number in (("epc", 7), ("a", 9)):
        broken.run_to_round(number)
        broken.stop(name)
        broken.start(name)
    assert broken.versions(11, 13) == pytest.approx(steady.versions(11, 13), abs=1e-5)


def test_it_calms_the_versions_through_the_compact_codec_too():
    plain, averaged = (SwingingRoad("compact", averaging=lag).versions(25, 31) for lag in (0, 3))
    assert np.std(averaged) < np.std(plain) / 3
    assert np.mean(averaged) == pytest.approx(1.2, abs=0.01)


def test_a_part_that_is_trained_only_now_and_then_loses_nothing():
    def train(name, job):
        start, parts = job.start(), ["often", "seldom"] if job.round % 3 == 0 else ["often"]
        return TrainResult(job.moved(start, {part: start[part] + np.float32(0.01) for part in parts}))

    layout = Layout({name: Part("weights", {name: (100,)}) for name in ("often", "seldom")})
    settings = {"aggregation": {"optimizer": "fedavg", "averaging": 3}, "codec": "float32"}
    road = Road(settings, layout, train=train)
    for name in "ab":
        road.add(name, settings={"v2v.link": "off"})
    road.run_to_round(21)
    assert road["a"].replica.encoder["seldom"] == pytest.approx(1 + 7 * 0.01, abs=1e-5)
    assert road["a"].replica.lead.keys() == {"often"}


def test_after_a_rollback_cars_train_from_the_encoder_that_was_asked_for():
    road = SwingingRoad(averaging=2)
    road.run_to_round(8)
    replica = road["epc"].replica
    earlier, step = replica.encoder, replica.version.step
    road.run_to_round(11)
    road.tell("epc", Restart(earlier, step, new_trial=False, learnt=("signs",)))
    road.run_to_round(13)
    assert road.starts["a", 12] == earlier["camera"].mean()


def test_the_papers_rule_stays_the_papers():
    plain, asked = (SwingingRoad(rule="paper", averaging=lag).versions(3, 6) for lag in (0, 3))
    assert plain == asked


def test_a_car_trains_ahead_of_the_version_but_serves_the_version():
    job, inputs = toy.job(round=1, steps=2), JobInputs({"bars": toy.bars(32)}, {}, 0, os.urandom)
    lead = {"camera": np.random.default_rng(0).normal(0, 0.1, job.encoder["camera"].size).astype("f4")}
    ahead = replace(job, encoder=job.encoder | {"camera": job.encoder["camera"] + lead["camera"]})
    result, state = run_job(replace(job, lead=lead), CarState(), inputs)
    expected = run_job(ahead, CarState(), inputs)[0].parts["camera"] - ahead.encoder["camera"]
    assert result.parts["camera"] - job.encoder["camera"] == pytest.approx(expected, abs=1e-6)
    assert np.array_equal(state.served("bars").weights.encoder["camera"], job.encoder["camera"])


def test_a_private_car_serves_its_decoder_with_the_weights_that_it_was_fitted_to():
    job = replace(toy.job(round=1, steps=2), privacy=Privacy(epsilon=8))
    job = replace(job, lead={"sensors": np.full_like(job.encoder["sensors"], 0.1)})
    _, state = run_job(job, CarState(), JobInputs({"level": toy.levels(32)}, {}, 0, os.urandom))
    assert np.array_equal(state.served("level").weights.encoder["sensors"], job.start()["sensors"])
