"""Whole fleets that mask their updates, on the perfect road."""

from dataclasses import replace
from functools import partial

import msgspec
import numpy as np
import pytest

from agent.core.coding import mask_update
from epc_server.core.commands import Restart
from epc_server.core.masked.suspects import BARRED
from epc_server.core.masked.unmasking import AWAY, NOT_ADMITTED
from epc_server.core.progress import stored_standing
from fleetlink.config.model_spec import ModelSpec, TaskSpec
from fleetlink.errors import UserError
from fleetlink.protocol.effects import Compute
from fleetlink.protocol.events import Conditions
from fleetlink.protocol.jobs import TrainResult
from fleetlink.protocol.messages import LabelCheck, Report
from fleetlink.protocol.serving import Score
from fleetlink.security.identity import Keys
from fleetlink.security.masks import KEYHOLDER
from fleetlink.weights.codec import Masked
from fleetlink.weights.layout import Layout, Part
from fleetlink.wire import unpack
from tests.support.masked_road import EXACT, KEYHOLDER_KEYS, MaskedRoad
from tests.support.road import LAYOUT, policy, random_step

SMALL = Layout({"camera": Part("weights", {"w": (2000,)})})


def fleet(names="abcd", settings=None, layout=SMALL, apart=True, **more):
    road = MaskedRoad(settings, layout=layout, **more)
    for place, name in enumerate(names):
        road.add(name, place * (5000 if apart else 10))
    return road


def on_masking(road, change):
    """Lets a test see, or replace, each update as it is masked."""
    carry_out = road.carry_out

    def watched(name, effect):
        if isinstance(effect, Compute) and effect.work.func is mask_update:
            work = effect.work
            effect = Compute(partial(change, name, work(), *work.args[-2:]), effect.then)
        carry_out(name, effect)

    road.carry_out = watched


def test_a_version_is_the_exact_sum_of_a_cluster_and_a_lone_car():
    road, plain = (
        fleet("abc", EXACT | {"rounds.quorum": 1, "rounds.head_wait_s": 20}, LAYOUT, apart=False),
        {},
    )
    road.add("lone", 9000)

    def note(name, update, terms, secret):
        ring = terms.ring("camera", LAYOUT)
        steps = ring.signed(ring.unpack(update.parts["camera"]) - secret.mask("camera", ring))
        plain[name, secret.base] = steps[: LAYOUT.parameters]
        return update

    on_masking(road, note)
    road.learn(2)
    before, version = road["epc"].replica.encoder["camera"], road["epc"].replica.version
    road.learn(1)
    steps = (road["epc"].replica.encoder["camera"] - before) * 4 / version.masking.steps["camera"]
    total = sum(plain[name, version.number] for name in road.cars)
    assert np.abs(total).max() >= 3 and np.abs(steps - total).max() < 1e-3
    assert road.events("round")[-1]["senders"] == 2
    assert all(8 * each["bytes"] <= 6 * LAYOUT.parameters for each in road.events("contribution_sent"))
    assert version.masking.steps["camera"] == pytest.approx(0.025, rel=0.2)  # updates of size 0.01


def test_a_mask_key_that_was_stolen_or_planted_opens_no_update():
    road, pair_keys = fleet("abc"), []
    on_masking(road, lambda name, update, terms, secret: pair_keys.append(secret.pair_key) or update)
    road.learn(3)
    assert len(set(pair_keys)) == len(pair_keys) == 9  # a mask key and the session alone would give 3


def test_receipts_and_reports_do_not_describe_an_update():
    def train(name, job):
        scores, checks = {"signs": Score(77, 61 / 77)}, {"signs": LabelCheck(22 / 45, 0.5, 45)}
        return replace(random_step(name, job), evidence={"camera": 1234}, scores=scores, label_checks=checks)

    road = fleet("abc", train=train)
    receipts, add = [], road["epc"].masks.check
    road["epc"].masks.check = lambda checked, round: (receipts.extend(checked.receipts), add(checked, round))
    road.learn(2)
    assert len(receipts) == 6 and all((each.norms, each.evidence) == ({"camera": 0}, {}) for each in receipts)
    assert len({each["bytes"] for each in road.events("update_trained")}) == 1
    report = unpack(road.stored["epc"]["report/a"], Report)
    assert report.scores["signs"] == Score(64, 51 / 64)
    assert report.label_checks["signs"] == LabelCheck(16 / 32, 0.5, 32)


def test_a_slow_cars_late_updates_count():
    road = fleet(settings={"rounds.quorum": 0.7})
    road.train_s["d"] = 14
    road.learn(8)
    late = [each for each in road.events("update_counted", vehicle="d") if each["round"] > each["base"] + 1]
    assert len(late) >= 3 and "refused" not in road.says("d")


def test_when_half_the_cars_leave_in_mid_round_it_closes_on_time_with_the_rest():
    road = fleet("abcdefghij", {"rounds.deadline_s": 30})
    road.learn(2)
    road.run(0.5)
    for name in "fghij":
        road.stop(name)
    road.learn(1)
    last = road.events("round")[-1]
    assert last["vehicles"] == 5 and last["seconds"] < 31.5 and not road.events("round_failed")


def test_a_part_that_too_few_cars_train_waits_for_a_third_even_through_a_restart():
    layout = Layout({name: Part("weights", {name: (500,)}) for name in ("common", "rare")})
    model = ModelSpec(name="toy", tasks={task: TaskSpec(classes=("a", "b")) for task in ("signs", "lanes")})
    has_lanes = {"a", "b"}

    def train(name, job):
        parts = random_step(name, job).parts
        return TrainResult(parts if name in has_lanes else {"common": parts["common"]})

    def give_samples():
        for name in road.cars:
            road.tell(
                name, Conditions(tasks=frozenset({"signs", "lanes"} if name in has_lanes else {"signs"}))
            )

    road = fleet(settings={"rounds.quorum": 1}, layout=layout, model=model, train=train)
    give_samples()
    road.learn(3)
    road.run(0.5)
    replica = road["epc"].replica
    assert (replica.encoder["rare"] == 1).all() and (replica.encoder["common"] != 1).any()
    assert replica.version.learnt == ("signs",)
    assert "3 cars to train the encoder's part rare, which waits: 2 so far" in road.waiting_for
    road.start("epc")
    has_lanes = {"c"}
    road.run(12)
    give_samples()
    road.learn(2)
    assert (road["epc"].replica.encoder["rare"] != 1).any() and "lanes" in road["epc"].replica.version.learnt
    opened = next(each for each in road.requests() if "rare" in each.groups)
    assert {opened.claims[place].vehicle for place in opened.groups["rare"].claims} == {"a", "b", "c"}


def test_a_revoked_cars_name_leaves_the_waiting_sums_and_the_search():
    layout = Layout({name: Part("weights", {name: (500,)}) for name in ("common", "rare")})

    def train(name, job):
        parts = random_step(name, job).parts
        return TrainResult(parts if name == "zebra" else {"common": parts["common"]})

    def naming_it():
        return {key for key, value in road.stored["epc"].items() if "masked" in key and b"zebra" in value}

    road = fleet([*"abc", "zebra"], {"rounds.quorum": 1}, layout, train=train)
    road.learn(1)
    road["epc"].masks._suspects.bar(["zebra"], 1)
    road.run(2)
    assert naming_it() == {"masked_waiting", "masked_suspects"}
    road.policy = msgspec.structs.replace(road.policy, revoked=("zebra",))
    road.start("epc")  # as `forget` does
    assert not naming_it()


def test_running_statistics_are_masked_and_averaged():
    layout = Layout(SMALL.parts | {"norm": Part("statistics", {"variance": (4,)})})

    def train(name, job):
        return TrainResult(
            random_step(name, job).parts | {"norm": np.full(4, "abc".index(name) + 0.25, "f4")}
        )

    road = fleet("abc", layout=layout, train=train)
    road.learn(1)
    assert road["epc"].replica.encoder["norm"] == pytest.approx(1.25)


def test_one_cars_wild_statistic_does_not_wipe_out_the_others():
    layout = Layout(SMALL.parts | {"norm": Part("statistics", {"variance": (4,)})})

    def train(name, job):
        variances = np.array([60_000 if name == "a" and job.step else 1, 1, 1, 1], "f4")
        return TrainResult(random_step(name, job).parts | {"norm": variances})

    road = fleet(settings={"rounds.quorum": 1}, layout=layout, train=train)
    road.learn(3)
    assert road["epc"].replica.encoder["norm"][1:] == pytest.approx(0.75, abs=0.01)


def test_rounds_wait_for_the_keyholder_and_both_statuses_say_so():
    road = fleet()
    road.learn(2)
    road.disconnect(KEYHOLDER)
    road.run(100)
    assert road.step == 2 and road.waiting_for == [AWAY] and AWAY in road.says("a")
    road.connect(KEYHOLDER)
    road.run(5)
    assert road.step == 3 and not road.says("a") and not road.events("update_dropped")
    road.start(KEYHOLDER)
    road.learn(2)
    assert road.events("reissued", reason="the keyholder has restarted")


def test_status_names_a_keyholder_that_restarts_in_every_round():
    road = fleet()
    road.learn(1)
    for _ in range(4):
        road.run(7)
        road.start(KEYHOLDER)
    assert road.step == 1 and stored_standing(road.stored["epc"]).failure == "the keyholder has restarted"


def test_masks_go_on_and_off_in_a_running_fleet_and_an_old_doubt_ends():
    def train(name, job):
        common = np.random.default_rng(job.round).normal(0, 0.01, 2000).astype("f4")
        sign = -1 if name == "d" and job.step < 2 else 1
        return TrainResult({"camera": random_step(name, job).parts["camera"] + sign * common})

    def switch(masked, rounds):
        road.order({"aggregation.masked": masked})
        for name in road.cars:
            road.pin(name, keyholder=KEYHOLDER_KEYS.signing_key.hex() * masked)
        road.learn(rounds)
        return road.events("round")[-1]["vehicles"], list(road["epc"].replica.version.doubts)

    road = fleet(settings={"rounds.quorum": 1}, train=train)
    assert switch(False, 2) == (4, ["d"])
    assert switch(True, 4) == switch(False, 2) == (4, [])


def test_a_pause_holds_a_round_that_the_keyholder_has_been_asked_about():
    road = fleet()
    road.run(60, until=lambda: road["epc"].masks.is_sealed)
    road.order(paused=True)
    road.run(30)
    assert road.step == 0
    road.order(paused=False)
    road.run(1.5)
    assert road.step == 1 and not road.events("round_failed")


def test_a_power_cut_just_after_the_keyholder_answered_costs_one_round():
    road = fleet(settings={"rounds.quorum": 0.7})
    road.run(60, until=lambda: road.events("unmasked"))
    road.start("epc")
    road.learn(2)
    assert [each["reason"] for each in road.events("round_failed")] == [
        "the keyholder refused: an update was in another sum"
    ]
    assert len(set(road.counted())) == len(road.counted())


def test_a_revoked_car_leaves_the_open_sum_and_a_rollback_ends_all_masks():
    road = fleet()
    road.learn(1)
    kept = road["epc"].replica.encoder
    road.run(5)
    road.order(revoked=("d",))
    road.learn(1)
    assert road.events("round")[-1]["vehicles"] == 3
    road.run(5)
    road.tell("epc", Restart(kept, 1))
    road.learn(2)
    assert not road.events("round_failed")


@pytest.mark.parametrize("east_m", [10, 90_000])
def test_a_car_that_is_not_admitted_holds_nobody_up_and_is_told(east_m):
    road = fleet("abc", {"rounds.quorum": 1})
    road.add("new", east_m, {"uplink.enabled": east_m > 10}, admitted=False)
    road.learn(3, within_s=60)
    assert NOT_ADMITTED in road.says("new") and road["epc"].roster.account("new").refusal == NOT_ADMITTED
    assert not road.says("a") and not road["epc"].roster.account("a").refusal
    road.admit("new")
    road.learn(3)
    assert road.events("update_counted", vehicle="new") and not road.says("new")


@pytest.mark.parametrize(
    ("masking", "reason"),
    [
        ({"keyholder": Keys(bytes(32)).signing_key.hex()}, "the EPC uses another"),
        ({"least_group": 4}, "joins no smaller group"),
        ({"keyholder": ""}, "this fleet masks its updates"),
    ],
)
def test_a_unit_holds_to_its_own_settings(masking, reason):
    road = fleet()
    road.pin("d", **masking)
    road.learn(2, within_s=40)
    assert not road.events("update_trained", node="d") and reason in road.says("d")
    assert reason in " ".join(unpack(road.stored["epc"]["report/d"], Report).waiting_for)


def test_no_policy_makes_a_unit_send_in_the_clear():
    road = fleet("abc", apart=False)
    road.learn(2)
    road.order({"aggregation.masked": False, "no_coverage.mode": "cluster"})
    road.run(30)
    trained = len(road.events("update_trained"))
    road.stop("epc")
    road.run(120)
    assert len(road.events("update_trained")) == trained and not road.events("drift_mixed")
    assert "sends only masked updates" in road.says("a")


def test_an_update_from_before_the_unit_was_set_to_mask_is_not_sent():
    road = MaskedRoad({"aggregation.masked": False}, layout=SMALL)
    road.add("a", settings={"masking.keyholder": ""})
    road.add("b", 5000, settings={"masking.keyholder": ""})
    road.run(60, until=lambda: road.step == 1)
    road.run(0.5)
    road.disconnect("a")
    road.run(5)
    assert road["a"].member.has_unsent or road["a"].head.forwarder.updates
    road.pin("a", keyholder=KEYHOLDER_KEYS.signing_key.hex())
    road.run(60)
    assert ("a", 1) not in road.counted() and not road.events("contribution_sent", node="a", base=1)


@pytest.mark.parametrize(("names", "bad"), [("abcd", "c"), ("abcdefghij", "e"), ("abcdefghij", "bh")])
def test_a_car_that_spoils_the_sums_is_found_and_no_version_takes_its_values(names, bad):
    road = fleet(names, EXACT | {"rounds.quorum": 1, "rounds.deadline_s": 15})
    noise = np.random.default_rng(0)

    def spoil(name, update, *_):
        garbage = Masked(noise.bytes(len(update.parts["camera"].planes)))
        return update._replace(parts={"camera": garbage}) if name in bad else update

    on_masking(road, spoil)
    road.run(600, until=lambda: len(road.events("barred")) == len(bad))
    failures = len(road.events("round_failed"))
    road.learn(8)
    assert {each["vehicle"] for each in road.events("barred")} == set(bad)
    assert len(road.events("round_failed")) <= failures + 1 <= 14
    assert road.events("round")[-1]["vehicles"] == len(names) - len(bad)
    assert not any(name in bad for name, _ in road.counted()) and BARRED in road.says(bad[0])


@pytest.mark.parametrize("wrong", [{"tag": bytes(12)}, {"nonce": bytes(32)}])
def test_a_car_with_a_wrong_ticket_is_named_at_once(wrong):
    road = fleet(settings={"rounds.quorum": 1})
    member = road["d"].member
    road["d"].learner._on_update = lambda own: member.add(
        msgspec.structs.replace(own, ticket=msgspec.structs.replace(own.ticket, **wrong))
    )
    road.learn(2)
    assert len(road.events("round_failed")) == 1 and road.events("barred", vehicle="d")


def test_two_unequal_cars_can_agree_on_a_group_of_two():
    def train(name, job):
        return replace(random_step(name, job), evidence={"camera": 5000 if name == "big" else 4})

    road = MaskedRoad(EXACT | {"aggregation.least_group": 2}, layout=SMALL, train=train)
    for name in ("big", "small"):
        road.add(name, settings={"masking.least_group": 2})
    road.learn(6)
    change = road["epc"].replica.encoder["camera"] - 1
    start = {"camera": np.zeros(2000, "f4")}
    taught = {
        name: sum(
            random_step(name, type("Job", (), {"round": base, "encoder": start, "layout": SMALL})).parts[
                "camera"
            ]
            for _, base in road.counted()[::2]
        )
        for name in road.cars
    }
    assert np.corrcoef(change, taught["big"])[0, 1] > 0.9 > 0.2 > np.corrcoef(change, taught["small"])[0, 1]


@pytest.mark.parametrize(
    "settings", [{"aggregation.rule": "median"}, {"no_coverage.mode": "cluster"}, {"rounds.max_vehicles": 2}]
)
def test_settings_that_cannot_work_with_masks_are_refused(settings):
    with pytest.raises(UserError, match=r"masked|least_group"):
        policy(settings | {"aggregation.masked": True})
