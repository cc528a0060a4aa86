"""Small and uneven fleets: how much each car weighs, and whom the EPC names."""

import numpy as np
import pytest

from fleetlearn.tasks import kind_of
from fleetlink.config.model_spec import TaskSpec
from fleetlink.protocol.jobs import TrainResult
from fleetlink.protocol.messages import LabelCheck
from fleetlink.protocol.serving import Score, Served
from fleetlink.weights.codec import norm
from fleetlink.weights.layout import Layout, Part
from tests.support import cars
from tests.support.cars import SIZE, cluster, lone_cars

EXACT = {"codec": "float32", "aggregation.optimizer": "fedavg"}
FITS, CONTRADICTS, UNFAMILIAR = (LabelCheck(*pair, 128) for pair in [(0.9, 0.9), (0.0, 0.9), (0.1, 0.4)])


def marking(evidence):
    """Each car moves a value of its own by 1."""

    def train(name, job):
        step = np.zeros(SIZE, "f4")
        step[ord(name)] = 1
        return TrainResult({"camera": job.encoder["camera"] + step}, evidence={"camera": evidence[name]})

    return train


def pulls(road, names, round):
    road.run_to_round(round - 1)
    before = road["epc"].replica.encoder["camera"]
    road.run_to_round(round)
    change = (road["epc"].replica.encoder["camera"] - before)[[ord(name) for name in names]]
    return change / change.sum()


def agreeing(factors=None, checks=None):
    """Updates that share a direction, as honest ones do."""

    def train(name, job):
        common, own = (
            np.random.default_rng([job.round, seed]).normal(0, 0.01, SIZE) for seed in (0, ord(name))
        )
        step = (factors or {}).get(name, 1) * (0.7 * common + own)
        return TrainResult(
            {"camera": job.encoder["camera"] + step.astype("f4")},
            label_checks={"signs": checks[name]} if checks else {},
        )

    return train


def named(road):
    return {name: doubt.reason for name, doubt in road["epc"].assessment.reliability.doubts().items()}


@pytest.mark.parametrize(
    ("counts", "evidence"), [([0, 5], 5), ([9000, 0], 10), ([900, 20, 20], 90), ([50] * 4, 200)]
)
def test_one_class_is_little_evidence_however_many_samples_it_has(counts, evidence):
    kind = kind_of(TaskSpec(classes=tuple(map(str, range(len(counts))))))
    assert kind.evidence(np.repeat(range(len(counts)), counts)) == evidence


@pytest.mark.parametrize("fleet", [lone_cars, cluster])
def test_cars_weigh_by_their_evidence_however_they_cluster(fleet):
    road = fleet(settings=EXACT, train=marking({"a": 3000, "b": 2000, "c": 5}))
    np.testing.assert_allclose(pulls(road, "abc", 3), np.array([3000, 2000, 5]) / 5005, atol=1e-5)


def test_a_million_samples_weigh_twice_the_median():
    road = lone_cars(settings=EXACT, train=marking({"a": 1000, "b": 1000, "c": 10**6}))
    np.testing.assert_allclose(pulls(road, "abc", 3), [0.25, 0.25, 0.5], atol=1e-5)


def test_weights_can_be_made_equal():
    road = lone_cars(
        settings=EXACT | {"aggregation.weights": "equal"}, train=marking({"a": 900, "b": 90, "c": 9})
    )
    np.testing.assert_allclose(pulls(road, "abc", 3), [1 / 3] * 3, atol=1e-5)


@pytest.mark.parametrize("names", ["ab", "abc", "abcde"])
def test_cars_with_a_few_samples_neither_set_the_clip_nor_get_the_good_car_named(names):
    def train(name, job):
        result = agreeing(dict.fromkeys("bcde", 0.01))(name, job)
        return TrainResult(result.parts, evidence={"camera": 5000 if name == "a" else 5})

    road = lone_cars(names, train=train)
    road.run_to_round(6)
    assert road["epc"].replica.version.clip["camera"] > 0.01 * SIZE**0.5
    assert not road.events("trust")


def test_cars_with_a_few_samples_hardly_move_a_part_while_the_good_car_is_away():
    road = lone_cars(settings=EXACT, train=marking({"a": 5000, "b": 5, "c": 5}))
    road.run_to_round(2)
    road.stop("a")
    road.run_to_round(4)
    before = road["epc"].replica.encoder["camera"]
    road.run_to_round(5)
    assert 0 < norm(road["epc"].replica.encoder["camera"] - before) < 0.02


def test_the_only_car_that_trains_a_part_cannot_raise_its_clip():
    def train(name, job):
        part = "motion" if name == "c" else "camera"
        return TrainResult({part: job.encoder[part] + np.float32(1000 if name == "c" else 0.001)})

    layout = Layout({name: Part("weights", {name: (100,)}) for name in ("camera", "motion")})
    road = lone_cars(settings=EXACT, layout=layout, train=train)
    road.run_to_round(5)
    assert road["epc"].replica.version.clip["motion"] == 2.5
    assert norm(road["epc"].replica.encoder["motion"] - 1) <= 2.5 + 4 * 1.25 + 1e-3


@pytest.mark.parametrize("factor", [-1, -10])
@pytest.mark.parametrize(("fleet", "others"), [(lone_cars, "abcde"), (cluster, "bcde")])
def test_a_car_that_flips_its_updates_is_named_and_no_other(fleet, others, factor):
    road = fleet(others, train=agreeing({"d": factor}))
    road.run_to_round(6)
    assert named(road) == {"d": "direction"}
    assert {line["vehicle"] for line in road.events("trust")} == {"d"}
    assert road["b"].replica.version.doubts["d"].trust < 0.05


def test_a_car_is_trusted_again_once_it_stops():
    factors = {"d": -1}
    road = lone_cars("abcd", train=agreeing(factors))
    road.run_to_round(5)
    factors.clear()
    road.run_to_round(13)
    assert not named(road)


def test_a_head_cannot_send_another_update_under_its_members_receipt():
    road = lone_cars()
    cars.send_up(road, "a", cars.contribution(road, cars.receipt(road, "b", "a")))
    assert cars.reasons(road, "contribution_refused") == ["it is not the update that its receipt names"]


def test_labels_that_the_majority_contradicts_are_named_but_unfamiliar_samples_are_not():
    checks = {"a": FITS, "b": FITS, "c": FITS, "d": CONTRADICTS, "e": UNFAMILIAR}
    road = lone_cars(checks, train=agreeing(checks=checks))
    road.run_to_round(5)
    assert named(road) == {"d": "labels"}


def test_a_judge_whose_labels_come_into_doubt_does_not_hold_up_the_vouching():
    def train(name, job):
        result = agreeing(checks={"a": FITS, "b": CONTRADICTS if job.round >= 3 else FITS})(name, job)
        result.served["signs"] = Served(job.round, "accepted", approves=True)
        return result

    road = lone_cars("ab", train=train)
    road.run_to_round(5)
    assessment = road["epc"].assessment
    assert not assessment.reliability.trusts_labels("b")
    assert assessment.vouching.vouched["signs"].round == 4


def test_of_two_cars_that_contradict_each_other_neither_is_named_and_one_learns_alone():
    jobs = {}

    def train(name, job):
        jobs[name] = job
        return agreeing(checks={"a": FITS, "b": CONTRADICTS})(name, job)

    road = lone_cars("ab", train=train)
    road.run_to_round(10)
    assert named(road) == {"b": "disputed"}
    assert (jobs["a"].solo, jobs["b"].solo) == (False, True)


def test_of_two_cars_the_one_that_cannot_learn_its_labels_even_alone_is_named():
    def train(name, job):
        result = agreeing(checks={"a": FITS, "b": CONTRADICTS})(name, job)
        result.served["signs"] = Served(job.round, "accepted", score=Score(100, 0.5), own=job.solo)
        return result

    road = lone_cars("ab", train=train)
    road.run_to_round(12)
    assert named(road) == {"b": "labels"}


def test_an_honest_car_is_not_named_for_being_longer_than_private_ones():
    def train(name, job):
        result = agreeing({"b": 0.1, "c": 0.1})(name, job)
        return TrainResult(result.parts, evidence={"camera": 100} if name == "a" else {})

    road = lone_cars(train=train)
    road.run_to_round(6)
    assert road.events("trust") == []
