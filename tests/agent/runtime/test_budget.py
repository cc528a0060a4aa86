"""The day's cellular budget: its arithmetic, its clock, and a car that has spent it."""

import pytest

from agent.runtime.budget import DAY_S, WRITES_A_DAY, Budget, Day
from fleetlink.protocol.events import Conditions
from tests.support.road import Road

LIMIT = 10_000_000
NOON_S = 20_000.5 * DAY_S


def spent_at(clock_s):
    budget = Budget(LIMIT, Day())
    budget.pass_time(0, clock_s)
    budget.count(LIMIT, 0)
    assert budget.spent
    return budget


def rebooted(budget):
    return Budget(LIMIT, budget.to_store() or budget.day)


def test_a_burst_of_messages_is_cut_off_before_the_socket_has_carried_any():
    budget = Budget(LIMIT, Day())
    taken = sum(budget.take(64_000) for _ in range(1000))
    assert 0.85 * LIMIT < taken * 64_000 < 0.9 * LIMIT
    assert budget.spent and not budget.take(1)


def test_a_power_cut_never_gives_bytes_back_and_few_messages_cause_a_write():
    budget, writes = Budget(LIMIT, Day()), []
    for _ in range(LIMIT // 500):
        budget.count(300, 200)
        writes += filter(None, [budget.to_store()])
        assert 0 <= writes[-1].used_bytes - budget.day.used_bytes <= LIMIT / WRITES_A_DAY
    assert len(writes) <= WRITES_A_DAY


def test_the_next_date_brings_a_new_budget_also_after_a_night_without_power():
    budget = rebooted(spent_at(NOON_S))
    budget.pass_time(1, NOON_S + 0.49 * DAY_S)
    assert budget.spent
    budget.pass_time(1, 30)  # it boots in 1970
    assert budget.spent
    budget.pass_time(1, NOON_S + 0.51 * DAY_S)
    assert not budget.spent and budget.to_store().used_bytes == LIMIT / WRITES_A_DAY


@pytest.mark.parametrize("wrong_s", [0, NOON_S - 3 * DAY_S])
def test_a_clock_that_goes_back_and_is_put_right_brings_none(wrong_s):
    budget = spent_at(NOON_S)
    for clock_s in 3 * [wrong_s, NOON_S]:
        budget = rebooted(budget)
        budget.pass_time(1, clock_s)
        assert budget.spent


def test_a_clock_that_was_years_ahead_does_not_cost_the_days_after():
    budget = spent_at(NOON_S + 9000 * DAY_S)
    budget.pass_time(1, NOON_S)
    assert budget.spent
    budget.pass_time(1, NOON_S + DAY_S)
    assert not budget.spent


def test_without_any_clock_a_day_of_running_brings_a_new_budget():
    budget = spent_at(0)
    for _ in range(24):
        budget.pass_time(3600, 3600)
        budget = rebooted(budget)
        assert budget.spent
    budget.pass_time(3600, 3600)
    assert not budget.spent


def test_a_head_whose_budget_is_spent_resigns_and_carries_on_as_a_member():
    road = Road({"rounds.min_vehicles": 2})
    for name, east_m in {"a": 0, "b": 20}.items():
        road.add(name, east_m)
    road.run_to_round(1)
    assert road.roles() == {"a": "CH", "b": "a"}

    road.tell("a", Conditions(budget_spent=True))
    road.disconnect("a")
    road.run(1)
    assert road["a"].status(road.now_s)["waiting_for"] == ["a head to send through meanwhile"]
    road.run_to_round(4)
    assert road.roles() == {"a": "b", "b": "CH"}
    assert ("a", 3) in road.counted()
