"""Which frames each car of `streets` gets, and which it is scored on."""

import shutil

import numpy as np
import pytest

from fleetlearn.model_file import load_model
from fleetlearn.tasks.frames import resized_frame
from fleetlink.errors import UserError
from hw_tests.datasets.driving import load_driving
from hw_tests.datasets.frames import at_task_size
from hw_tests.learning.data import deal, model_for
from hw_tests.scenario import load_scenario
from tests.hw_tests.streets import numbers
from tests.support import needs


def dealt(*settings):
    scenario = load_scenario("streets", settings)
    return deal(scenario, model_for(scenario))


def trained_on(hands, task):
    return [number for hand in hands.train.values() if task in hand for number in numbers(hand[task])]


def test_six_cars_share_each_task_in_file_order_and_the_seventh_has_nothing(tiny_streets):
    hands = dealt(*tiny_streets[1])
    assert hands.train["car07"] == {}
    assert numbers(hands.train["car02"]["road"]) == [4, 5, 6, 7]
    assert trained_on(hands, "road") == [*range(24)]
    assert numbers(hands.test["road"]) == [*range(200, 205)]
    assert trained_on(hands, "signs") == [*range(100, 140)]
    assert numbers(hands.test["signs"]) == [*range(95, 100), *range(140, 150)]
    assert trained_on(hands, "steering") == [*range(400), *range(600, 1000)]
    assert numbers(hands.test["steering"]) == [*range(420, 580, 3)]


def test_validation_is_apart_from_the_test_sets_and_from_training(tiny_streets):
    tests = dealt(*tiny_streets[1]).test
    hands = dealt(*tiny_streets[1], "score_on=validation")
    for task, gap in {"road": 1, "signs": 3, "steering": 20}.items():
        others = np.array(trained_on(hands, task) + numbers(tests[task]))
        assert np.abs(others[:, None] - numbers(hands.test[task])).min() >= gap
        assert not set(trained_on(hands, task)) & set(numbers(tests[task]))


@pytest.mark.parametrize("how", ["in_order", "dirichlet"])
def test_cars_are_dealt_the_tasks_that_they_name(tiny_streets, how):
    cars = ['cars.car01.tasks=["Signs"]', 'cars.car02.tasks=["signs", "road"]']
    hands = dealt(*tiny_streets[1], "vehicles=3", f"deal={how}", *cars)
    assert [list(hand) for hand in hands.train.values()] == [["signs"], ["road", "signs"], []]
    assert sorted(trained_on(hands, "signs")) == [*range(100, 140)]
    assert list(hands.test) == ["road", "signs"]


def test_a_frame_that_cannot_be_read_does_not_shift_the_split(tiny_streets, tmp_path):
    shutil.copytree(tiny_streets[0] / "road_signs", tmp_path / "road_signs")
    (tmp_path / "road_signs/images/road101.png").write_bytes(b"")
    spec = load_model(str(tiny_streets[0] / "model.toml"), 0).tasks["signs"]
    with pytest.raises(UserError, match="labels for 55 frames, but 54 could be read"):
        load_driving(tmp_path, "signs", spec)


def test_missing_data_is_named_with_the_command_that_gets_it(tmp_path):
    model = load_model("drive", 0)
    with pytest.raises(UserError, match="fetch-data DIR --model drive"):
        deal(load_scenario("streets"), model)
    with pytest.raises(UserError, match=r"train\.txt is missing.*--only camvid"):
        deal(load_scenario("streets", [f"data={tmp_path}"]), model)


@pytest.mark.long
def test_straight_ahead_scores_its_known_error_on_the_real_drive():
    spec = load_model("drive", 0).tasks["steering"]
    train, test = load_driving(needs.data("udacity_steering").parent, "steering", spec)
    assert (len(train.y), round(float(np.sqrt(np.mean(test.y**2))), 3)) == (4414, 0.172)
    assert np.array_equal(at_task_size(test, spec).x[7], resized_frame(test.x[7], *spec.shape[:2]))
