"""The fleet's mean scores, and when they count as converged."""

from random import Random

import pytest

from epc_server.core.plateau import Plateau, is_level
from epc_server.core.reliability import _is_guessing
from epc_server.core.roster import _is_sound
from epc_server.core.scores import Point, ScoreBook
from fleetlink.config.model_spec import TaskSpec
from fleetlink.protocol.effects import Effects
from fleetlink.protocol.served_status import describe_score
from fleetlink.protocol.serving import Score
from fleetlink.wire import pack


def book_of(*rounds):
    book = ScoreBook()
    for number, scores in enumerate(rounds):
        for score in scores:
            book.add("t", number, score if isinstance(score, Score) else Score(10, score))
    return book


def curve(values, metric="accuracy", higher=True):
    return [Point(number, 2, Score.of(10, metric, value, higher)) for number, value in enumerate(values)]


@pytest.mark.parametrize(
    ("score", "figures", "text"),
    [
        (Score(9, 0.8125), {"accuracy": 0.8125}, "81.2%"),
        (Score.of(9, "mIoU", 0.518, True), {"miou": 0.518}, "mIoU 51.8%"),
        (Score(9, None, 0.05, "RMSE", 0.086), {"rmse": 0.086, "error": 0.05}, "RMSE 0.086"),
        (Score.of(9, "loss", 2.5, False), {"error": 2.5}, "error 2.5"),
        (Score.of(9, "Samples", 2.5, False), {"samples": 9, "value": 2.5}, "Samples 2.5"),
        (Score.of(9, "RMSE", None, False), {"rmse": None}, "not finite"),
    ],
)
def test_a_score_is_described_in_its_own_metric(score, figures, text):
    assert describe_score(score).items() >= (figures | {"samples": 9, "text": text}).items()


def test_the_first_car_to_score_a_version_does_not_speak_for_the_fleet():
    book = book_of([0.5, 0.75], [1.0])
    assert book.latest(0) == {"t": Point(0, 2, Score(20, 0.625))} == {"t": book.curve("t")[-1]}
    book.add("t", 1, Score(10, 0.5))
    assert book.latest(0) == {"t": Point(1, 2, Score(20, 0.75))}


def test_after_a_rollback_no_earlier_score_stands_in():
    book = book_of([0.5, 0.75], [1.0])
    assert book.latest(lineage=1) == {"t": Point(1, 1, Score(10, 1.0))}
    assert book.latest(lineage=2) == {}


def test_a_mean_mixes_no_metrics_and_leaves_out_a_car_that_diverged():
    scores = [Score(10, None, 1, "RMSE", 2), Score(10, None, 2, "RMSE", 4), Score.of(10, "RMSE", None, False)]
    book = book_of([Score(10, error=9)], [*scores, Score(10, 0.5)])
    assert book.curve("t") == [Point(1, 2, Score(20, None, 1.5, "RMSE", 3))]


@pytest.mark.parametrize(("value", "higher"), [(float("nan"), False), (1e308, False), (1.5, True)])
def test_an_impossible_value_is_not_taken(value, higher):
    assert not _is_sound(Score.of(10, "own", value, higher))
    assert _is_sound(Score.of(10, "own", 0.5, higher))


def test_chance_is_compared_only_with_the_kinds_own_metric():
    task = {"classes": ("a", "b")}
    assert _is_guessing(Score.of(10, "a kind's own", 0.52, True), TaskSpec(**task))
    assert not _is_guessing(Score(10, 0.7), TaskSpec(**task))
    assert not _is_guessing(Score.of(10, "strict", 0.52, True), TaskSpec(**task, metric="own:Strict"))


@pytest.mark.parametrize(
    ("points", "level"),
    [
        (curve([0.8] * 29), False),
        (curve([0.8] * 30), True),
        (curve([0.8 + 0.001 * number for number in range(100)]), False),  # the paper's rule fires at once
        (curve([0.9 - 0.003 * number for number in range(100)]), False),
        (curve([number / 250 for number in range(200)] + [0.8] * 40), False),
        (curve([0.002 * 0.995**number for number in range(100)], "RMSE", False), False),
        (curve([900 + Random(number).random() for number in range(40)], "RMSE", False), True),
        (curve([1.0] * 39 + [None], "RMSE", False), False),
    ],
)
def test_converged_means_that_the_score_has_long_stopped_improving(points, level):
    assert is_level(points) == level


def test_the_verdict_of_release_0_1_is_read():
    assert Plateau({"curves": pack([{"signs": [0.5, 0.5]}, 7])}, Effects()).converged_round == 7


def test_the_verdict_needs_every_task_and_is_withdrawn_when_a_score_rises_again():
    plateau, flat = Plateau({}, Effects()), [0.8] * 30
    plateau.judge([curve(flat), curve(flat[:9])], 29)
    assert plateau.converged_round is None
    plateau.judge([curve(flat), curve(flat)], 29)
    assert plateau.converged_round == 29
    plateau.judge([curve(flat), curve([*flat, 0.84, 0.87])], 31)
    assert plateau.converged_round is None
