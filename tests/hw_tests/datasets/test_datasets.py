import numpy as np
import pytest

from agent.samples import Batch, read_labelled
from fleetlearn.model_file import load_model
from fleetlink.errors import UserError
from hw_tests.datasets import (
    DIGITS_MODEL,
    TaskData,
    load_digits,
    load_folder,
    partition,
    save_npz,
    subset,
    with_validation,
)
from tests.support import needs

ROWS = np.arange(6000)
TRACKS = Batch(ROWS, ROWS // 600, ROWS // 10)
DATA = {"first": TaskData(TRACKS, TRACKS), "second": TaskData(TRACKS, TRACKS)}


def test_tasks_are_dealt_in_thirds_and_each_track_goes_whole_to_one_car():
    cars = partition(DATA, 20, seed=1)
    assert [list(car) for car in cars[:4]] == [["first"], ["second"], ["first", "second"], ["first"]]
    shares = [car["first"] for car in cars if "first" in car]
    assert sorted(np.concatenate(shares)) == ROWS.tolist()
    assert sum(len(set(TRACKS.groups[rows])) for rows in shares) == 600


def test_alpha_sets_how_much_the_cars_differ():
    def top_class_share(alpha):
        shares = [car["first"] for car in partition(DATA, 20, 1, alpha) if "first" in car]
        return np.mean([np.bincount(TRACKS.y[rows]).max() / len(rows) for rows in shares])

    assert top_class_share(1000) < 0.15 < 0.25 < top_class_share(0.5)


def test_a_seed_repeats_a_partition():
    a, b, c = (partition(DATA, 6, seed)[0]["first"].tolist() for seed in (1, 1, 2))
    assert a == b != c


def test_no_car_is_left_without_data():
    assert all(len(rows) for car in partition(DATA, 800, seed=0) for rows in car.values())
    with pytest.raises(UserError, match="at most 600 cars"):
        partition(DATA, 1000, seed=0)


def test_validation_takes_whole_tracks_of_every_class():
    train, validation = with_validation(DATA, seed=0)["first"]
    assert not set(train.groups) & set(validation.groups)
    assert np.bincount(validation.y).tolist() == [90] * 10 and len(train.y) == 5100


def test_the_digits_fit_their_model_and_no_task_trains_on_a_test_image(tmp_path):
    data, model = load_digits(), load_model(str(DIGITS_MODEL), 0)
    digits, parity, test = (
        set(part.groups) for part in (data["digits"].train, data["parity"].train, data["digits"].test)
    )
    assert len(digits | parity | test) == len(digits) + len(parity) + len(test) == 1797
    for task, spec in model.tasks.items():
        save_npz(tmp_path / "car.npz", subset(data[task].train, np.arange(200)))
        assert set(read_labelled(tmp_path / "car.npz", spec).y) == set(range(len(spec.classes)))


def test_a_missing_file_says_how_to_get_it(tmp_path):
    with pytest.raises(UserError, match=r"train-images.* is missing\. Run: vehicle-hil fetch-data"):
        load_folder(tmp_path)


def test_the_real_data_has_its_published_sizes():
    data = load_folder(needs.data())
    assert [len(part.y) for task in data.values() for part in task] == [60_000, 10_000, 39_209, 12_630]
    assert len(set(data["gtsrb"].train.groups)) == 1307
