"""Which model a car serves. A model's weights are here simply its number of wrong answers in 100."""

from dataclasses import replace

import numpy as np
import pytest

from agent.core.gate import Gate, Held, Model
from fleetlearn.tasks.classification import Classification
from fleetlearn.tasks.overlap import MeanIoU, count_pixels
from fleetlink.protocol.jobs import ServingOrders
from fleetlink.protocol.serving import Pick


def model(round, wrong, trial=0, step=None):
    step = round if step is None else step
    return Model(Pick(round, b""), step, trial, step > 0, False, wrong)


def spread_errors(each):
    return 1.0 * (np.arange(100) * each.weights % 100 < each.weights)


def gate(judges=True, at_hand=(), errors=spread_errors, **orders):
    models = {each.pick: each for each in at_hand}
    return Gate(
        "signs", ServingOrders(**orders), models.get, errors if judges else None, Classification.metric
    )


def after(chooser, *candidates, held=None):
    held = held or Held()
    for candidate in candidates:
        choice = chooser.choose(held, candidate)
        held = choice.held
    return choice


def served(choice):
    return choice.held.served.pick.round, choice.why


def test_a_clearly_worse_version_is_refused_and_a_later_good_one_is_served():
    refused = after(gate(), model(1, 7), model(2, 64))
    assert (served(refused), refused.approves) == ((1, "refused"), False)
    assert served(after(gate(), model(3, 8), held=refused.held)) == (3, "accepted")


def test_masks_are_judged_by_miou_so_losing_a_small_class_is_a_clear_decline():
    truth = np.tile(np.arange(100) < 2, (20, 1, 1)).astype(np.uint8)

    def pixels(each):
        return count_pixels(truth * each.weights, truth, 2)

    chooser = replace(gate(errors=pixels), metric=MeanIoU())
    assert served(after(chooser, model(1, 1), model(2, 0))) == (1, "refused")
    assert served(after(chooser, model(1, 0), model(2, 1))) == (2, "accepted")


def test_a_slow_decline_is_measured_against_the_best_and_stopped():
    choice = after(gate(), *(model(round, 2 * round) for round in range(1, 30)))
    assert choice.why == "refused" and choice.held.served.weights <= 6


def test_one_sign_whose_frames_all_fail_is_not_a_clear_decline():
    def one_stretch(each):
        return 1.0 * (np.arange(100) < each.weights)

    assert served(after(gate(errors=one_stretch), model(1, 0), model(2, 10))) == (2, "accepted")
    assert served(after(gate(errors=one_stretch), model(1, 0), model(2, 60))) == (1, "refused")


def test_outputs_that_are_not_finite_never_pass():
    def errors(each):
        return np.full(100, each.weights)

    assert served(after(gate(errors=errors), model(1, 0.5), model(2, np.nan))) == (1, "refused")
    assert served(after(gate(errors=errors), model(1, np.nan), model(2, 0.9))) == (2, "accepted")


@pytest.mark.parametrize("judges", [True, False])
def test_a_rollback_outranks_scores_even_on_a_car_that_missed_its_first_version(judges):
    held = after(gate(), model(5, 5)).held
    assert after(gate(judges, rollback=6), model(9, 50), held=held).held.served.pick.round == 9


def test_a_new_trial_is_served_once_it_is_as_good():
    held = after(gate(), model(9, 7)).held
    assert served(after(gate(), model(10, 95, 1, 0), model(11, 9, 1, 1), held=held)) == (9, "earlier_trial")
    assert served(after(gate(), model(12, 7, 1, 2), held=held)) == (12, "accepted")


def test_where_nobody_judges_a_new_trial_waits_for_as_many_rounds():
    held = after(gate(judges=False), model(3, 7)).held
    assert served(after(gate(judges=False), model(6, 50, 1, 2), held=held)) == (3, "trial_too_young")
    assert served(after(gate(judges=False), model(7, 50, 1, 3), held=held)) == (7, "unjudged")


def test_a_car_that_cannot_judge_serves_only_what_the_fleet_vouches_for():
    good, held = model(2, 5), Held(model(0, 90))
    vouched = {"signs": good.pick}
    assert served(gate(False, [good], vouched=vouched).choose(held, model(3, 64))) == (2, "vouched")
    lacking = gate(False, vouched=vouched).choose(held, model(3, 64))
    assert (served(lacking), lacking.wants) == ((0, "fetching"), 2)
    assert served(gate(False, vouched={"signs": None}).choose(held, model(3, 64))) == (0, "unvouched")


def test_a_judge_that_came_after_the_fleet_went_wrong_returns_to_the_vouched_version():
    good = model(2, 5)
    vouched = {"signs": good.pick}
    first = after(gate(vouched=vouched), model(20, 64))
    assert (first.wants, first.approves) == (2, None)
    assert served(after(gate(True, [good], vouched=vouched), model(21, 64), held=first.held)) == (
        2,
        "refused",
    )


def test_a_judge_that_lost_its_files_gives_no_verdict_until_it_has_the_vouched_version():
    good = model(2, 5)
    vouched = {"signs": good.pick}
    blind = after(gate(vouched=vouched), model(3, 64), model(4, 64))
    assert (blind.why, blind.approves, blind.wants) == ("fetching", None, 2)
    seeing = after(gate(True, [good], vouched=vouched), model(5, 64), held=blind.held)
    assert (served(seeing), seeing.approves) == ((2, "refused"), False)


def test_a_car_that_missed_a_rollback_and_a_new_trial_keeps_a_trained_model_while_it_fetches():
    held, rolled_back = after(gate(), model(8, 5)).held, model(9, 6, step=7)
    orders = {"rollback": 9, "vouched": {"signs": rolled_back.pick}}
    waiting = after(gate(**orders), model(10, 90, 1, 0), held=held)
    assert (served(waiting), waiting.wants) == ((8, "fetching"), 9)
    fetched = after(gate(True, [rolled_back], **orders), model(10, 90, 1, 0), held=waiting.held)
    assert served(fetched) == (9, "earlier_trial")


def test_a_judge_that_was_away_compares_with_what_the_fleet_has_reached_meanwhile():
    held, good = after(gate(), model(5, 40)).held, model(50, 5)
    vouched = {"signs": good.pick}
    assert gate(vouched=vouched).choose(held, model(60, 35)).approves is None
    choice = gate(True, [good], vouched=vouched).choose(held, model(60, 35))
    assert (served(choice), choice.approves) == ((50, "refused"), False)


def test_where_nobody_judges_a_task_that_the_new_trial_has_not_learnt_keeps_its_model():
    unlearnt = replace(model(20, 90, 1, 10), trained=False)
    assert served(gate(judges=False).choose(Held(model(3, 7)), unlearnt)) == (3, "trial_too_young")


def test_a_new_trial_must_match_the_best_model_and_not_one_that_was_released():
    held = Held(served=model(5, 9), best=model(9, 7))
    assert after(gate(), model(12, 9, 1, 2), held=held).why == "earlier_trial"


def test_a_release_outranks_scores_and_its_end_brings_the_best_back():
    poor, held = model(1, 60), after(gate(), model(5, 5)).held
    released = gate(True, [poor], released=poor.pick).choose(held, model(6, 40))
    assert (served(released), released.approves) == ((1, "released"), False)
    assert served(gate().choose(released.held, model(7, 40))) == (5, "refused")


def test_only_an_ordinary_step_forward_is_put_off():
    held, poor = after(gate(), model(5, 5)).held, model(1, 60)
    assert served(gate().choose(held, model(6, 4), may_defer=True)) == (5, "deferred")
    assert served(gate(rollback=6).choose(held, model(6, 50), may_defer=True)) == (6, "accepted")
    assert served(gate(True, [poor], released=poor.pick).choose(held, model(6, 4), True)) == (1, "released")
