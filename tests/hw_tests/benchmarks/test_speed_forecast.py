import numpy as np
import pytest
from click.testing import CliRunner

from agent.samples import Batch
from hw_tests.benchmarks.speed_forecast import compare, read_trips, split_by_time
from hw_tests.commands.bench.speed_forecast import command
from tests.support import needs


@pytest.mark.long
def test_the_fleet_beats_holding_the_speed_and_training_alone_on_later_trips():
    cars = split_by_time(read_trips(needs.data("speed_cmap") / "speed.npz"), validate=False, most=300)
    figures = compare(cars[:8], rounds=10, seed=1)
    assert figures["fleet_mps"] < min(figures["alone_mps"], figures["holding_mps"])


def test_no_trip_is_on_both_sides_and_validation_never_sees_the_later_ones():
    trips = [Batch(np.zeros((100, 20)), np.full((100, 1), trip), np.full(100, trip)) for trip in range(10)]
    [tested], [validated] = (split_by_time([trips, trips[:1]], validate, None) for validate in (False, True))
    assert (tested.earlier.y.max(), tested.later.y.min()) == (6, 7)
    assert (validated.earlier.y.max(), validated.later.y.min(), validated.later.y.max()) == (3, 4, 6)


def test_another_kind_of_file_is_explained(tmp_path):
    np.savez(tmp_path / "other.npz", x=np.zeros(3))
    assert "vehicle, t and speed" in str(CliRunner().invoke(command, [str(tmp_path / "other.npz")]).exception)
