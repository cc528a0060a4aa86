"""The EPC's core with intake workers, whose batches it reviews and merges."""

from functools import partial

import numpy as np
import pytest

from epc_server.core import replies
from epc_server.core.aggregation import try_merging
from epc_server.core.commands import IntakeState, Restart, SetPolicy
from epc_server.core.epc import Epc
from epc_server.core.roster import STRANGER_PROBLEM, UPGRADE_PROBLEM
from epc_server.rules.mean import Mean
from epc_server.runtime.intake.worker import share_of
from fleetlink.config.fleet import Aggregation
from fleetlink.errors import UserError
from fleetlink.protocol.events import Connected, Delivered
from fleetlink.protocol.messages import Chunk, Contribution, Receipt, Report, ReportParcel
from fleetlink.security.masks import KEYHOLDER
from fleetlink.transport import topics
from fleetlink.weights.codec import quantise
from fleetlink.wire import WIRE_FORMAT, pack, unpack
from tests.support.cars import NO_MODEM, SIZE, SMALL, contribution, deliver, keys, reasons, receipt, send_up
from tests.support.intake_road import IntakeRoad, MaskedIntakeRoad
from tests.support.masked_road import MaskedRoad
from tests.support.records import audit, fleet_of
from tests.support.road import Road, policy

WHOLE_ROUNDS = {"rounds.quorum": 1, "rounds.min_vehicles": 7}
ONE, OTHER = "a", "d"
assert share_of(ONE, 2) != share_of(OTHER, 2)


def fleet(road, members=NO_MODEM):
    """A cluster of three, and four lone cars."""
    road.train_s = dict.fromkeys("abc", 9)  # so that the cluster is there for the first update
    road.add("a")
    for place, name in enumerate("bc", 1):
        road.add(name, 10 * place, settings=members)
    for place, name in enumerate("defg", 1):
        road.add(name, 5000 * place)
    return road


def versions(road):
    return [line["sha256"] for line in road.events("round")]


def switched_off(road, names):
    for name in names:
        road.add(name)
        road.stop(name)
    road.run(1)
    return road


@pytest.mark.parametrize("settings", [{}, {"aggregation.rule": "paper", "codec": "float32"}])
def test_any_number_of_workers_gives_the_same_bits(settings):
    """In float32, an update is three chunks."""
    roads = [Road(WHOLE_ROUNDS | settings), *(IntakeRoad(WHOLE_ROUNDS | settings, workers=n) for n in (1, 3))]
    for road in map(fleet, roads):
        road.run_to_round(2)
    assert len(set(versions(roads[0]))) == 2 and roads[0].events("update_counted", vehicle="b", head="a")
    assert versions(roads[1]) == versions(roads[2]) == versions(roads[0])


def test_masked_sums_give_the_same_bits_and_pass_the_audit(tmp_path):
    alone, road = fleet(MaskedRoad(WHOLE_ROUNDS)), fleet(MaskedIntakeRoad(WHOLE_ROUNDS, workers=3))
    alone.learn(3)
    road.learn(3)
    assert len(set(versions(road))) == 3 and versions(road) == versions(alone)
    result = audit(fleet_of(road, tmp_path).path)
    assert result["verified"]
    assert [car["updates_counted"] for car in result["trials"][0]["vehicles"].values()] == [3] * 7


def test_what_comes_while_the_keyholder_is_asked_counts_in_the_next_round():
    road = MaskedIntakeRoad({"rounds.quorum": 0.5}, layout=SMALL)
    road.add_apart(*"abcd")
    road.learn(1)
    road.run(0.8)  # the version has reached the cars
    road.disconnect("d")
    road.run(8)
    road.disconnect(KEYHOLDER)
    road.run(5, until=lambda: road["epc"].masks.is_sealed)
    road.connect("d")
    road.run(4)
    assert road["epc"].round.vehicles == set("abc")
    base = road["epc"].replica.version.number
    road.connect(KEYHOLDER)
    road.learn(2)
    assert road.counted().count(("d", base)) == 1


def test_a_late_and_a_fresh_update_of_one_car_give_the_same_version_in_either_order():
    def version_after(bases_of_c):
        road = switched_off(IntakeRoad({"rounds.min_interval_s": 5, "rounds.quorum": 0}, SMALL), "abc")
        late = road["epc"].replica.signed_version
        for name in "ab":
            send_up(road, name, contribution(road, receipt(road, name, name)))
        road.run(6)
        bases = (late, road["epc"].replica.signed_version)
        for name, base in (("b", 1), *(("c", base) for base in bases_of_c)):
            values = np.random.default_rng(base).normal(0, 0.005 if name == "b" else 0.001 * (1 + base), SIZE)
            signed = keys(road, name).sign(Receipt(name, base, bytes(12), name, {"camera": 1.0}))
            parts = {"camera": quantise(values.astype("f4"))}
            send_up(road, name, Contribution(bases[base], parts, (signed,)))
        road.run(6)
        assert len(road.counted()) == 5
        return road["epc"].replica.version

    assert version_after((0, 1)) == version_after((1, 0))


def test_an_update_counts_once_though_it_is_sent_again_and_through_two_heads():
    three = {"rounds.min_vehicles": 3, "rounds.quorum": 0}
    road = switched_off(IntakeRoad(three, SMALL), (ONE, OTHER, "twice", "e", "f"))
    both = [
        contribution(road, receipt(road, head, head), receipt(road, "twice", head), value=value)
        for head, value in ((ONE, 0.01), (OTHER, 0.5))
    ]
    own = contribution(road, receipt(road, "e", "e"))
    for sender, each in ((ONE, both[0]), (OTHER, both[1]), ("e", own), ("e", own)):
        send_up(road, sender, each)
    road.run(1)
    send_up(road, "e", own)
    road.run(11)
    send_up(road, "e", own)
    road.run(1)
    [first] = (line["head"] for line in road.events("update_counted", vehicle="twice"))
    assert sorted(road.counted()) == sorted([(first, 0), ("e", 0), ("twice", 0)])
    assert reasons(road, "contribution_refused") == ["a second update to one version, from twice"]
    assert not road["epc"].round.senders

    plain = switched_off(Road(three, SMALL), (ONE, OTHER, "twice", "e", "f"))
    send_up(plain, first, both[first == OTHER])
    send_up(plain, "e", own)
    plain.run(11)
    assert versions(road) == versions(plain) != []


def test_a_batch_is_made_again_only_once_however_many_second_updates_it_holds():
    road = switched_off(IntakeRoad(None, SMALL, workers=1), "ab")
    send_up(road, "a", contribution(road, receipt(road, "a", "a")))
    road.run(1)
    for value in range(2, 22):
        send_up(road, "a", contribution(road, receipt(road, "a", "a"), value=value / 100))
    send_up(road, "b", contribution(road, receipt(road, "b", "b")))
    road.run(1)
    assert list(road["epc"].round.senders.values()) == ["a", "b"]
    assert road.made_again == 1


@pytest.mark.parametrize(("rounds_lost", "within_s"), [(1, 40), (0, 640)])
def test_a_car_that_the_backup_does_not_know_is_told_so(rounds_lost, within_s):
    """Soon if a car has shown the EPC that it was restored, and else at the next of its regular looks."""
    road = IntakeRoad(None, SMALL)
    road.add("a")
    road.add("b", 5000)
    backup = dict(road.stored["epc"])
    road.add("new", 10_000)
    if rounds_lost:
        road.run_to_round(rounds_lost)
    road.stored["epc"] = backup
    road.start("epc")
    told = f"the operator: {STRANGER_PROBLEM}"
    road.run(within_s, until=lambda: road.events("vehicle_problem"))
    road.tell("epc", Delivered(topics.up(topics.INTAKE_WORKERS[0]), b"probe"))
    road.run(2)
    assert told in road["new"].status(road.now_s)["waiting_for"]
    road.run(40)
    assert [line["vehicle"] for line in road.events("vehicle_problem")] == ["new"]
    assert topics.up("+") not in road.subscriptions["epc"]
    assert "replayed" not in road["epc"].drops.totals, "the others are heard only through their workers"


def test_a_core_that_is_built_anew_stops_listening_to_every_car():
    road = IntakeRoad(None, SMALL)
    road.run(601)
    assert topics.up("+") in road.subscriptions["epc"]
    road.cores["epc"] = Epc(road.keys, road.policy, road.stored["epc"], with_workers=True)
    road.tell("epc", Connected())
    assert road.subscriptions["epc"] == {topics.up(KEYHOLDER)}


def test_a_batch_full_of_requests_for_a_version_is_answered_only_in_part(monkeypatch):
    def ask(names, count):
        """Returns the cars that get it."""
        road.published.clear()
        for name in names:
            report = Report(
                name, 9, 9, count, "SE", None, 0, bytes(32), 0, True, False, 0, {}, 0, {}, (), wants=0
            )
            deliver(road, "epc", topics.up(name), ReportParcel(keys(road, name).sign(report)))
        road.run(2)
        return "".join(each.topic[-1] for _, each in road.published if len(each.payload) > 4 * SIZE)

    road = switched_off(IntakeRoad(None, SMALL, workers=1), "abcde")
    monkeypatch.setattr(replies, "CATCH_UP_BYTES_PER_S", 2.5 * 4 * SIZE)
    assert (ask("abcde", 1), ask("de", 2)) == ("abc", "de")
    assert road["epc"].drops.totals == {replies.TOO_MANY_CATCH_UPS: 2}


def test_a_batch_from_before_a_revocation_is_made_again():
    road = switched_off(IntakeRoad(None, SMALL, workers=1), "ab")
    for name in "ab":
        send_up(road, name, contribution(road, receipt(road, name, name)))
    batch = road.batchers[0].next_batch(road["epc"].briefing(), road.now_s)
    road.tell("epc", SetPolicy(policy(revoked=("a",))))
    batch = road.batchers[0].again(road["epc"].review(batch))
    assert road["epc"].review(batch) is None
    road.tell("epc", batch)
    assert road["epc"].round.vehicles == {"b"} and road["epc"].drops.totals == {"revoked": 1}


@pytest.mark.parametrize(
    ("order", "counted"),
    [
        (lambda epc: Restart(epc.replica.encoder, 0, new_trial=False), set()),
        (lambda epc: Restart(epc.replica.encoder, 0, new_trial=True), set()),
        (lambda _: SetPolicy(policy(paused=True)), {"a", "b"}),
        (lambda _: SetPolicy(policy({"aggregation.rule": "paper"})), {"a", "b"}),
    ],
    ids=["rollback", "new trial", "pause", "another rule"],
)
def test_an_order_that_comes_while_a_batch_is_made_has_its_usual_effect(order, counted):
    plain, road = (switched_off(kind(None, SMALL), "ab") for kind in (Road, partial(IntakeRoad, workers=1)))
    updates = {name: contribution(road, receipt(road, name, name)) for name in "ab"}
    for name, update in updates.items():
        send_up(road, name, update)
    batch = road.batchers[0].next_batch(road["epc"].briefing(), road.now_s)
    for each in (plain, road):
        each.tell("epc", order(each["epc"]))
    for name, update in updates.items():
        send_up(plain, name, update)
    while again := road["epc"].review(batch):
        batch = road.batchers[0].again(again)
    road.tell("epc", batch)
    assert road["epc"].round.vehicles == plain["epc"].round.vehicles == counted
    assert reasons(road, "contribution_refused") == reasons(plain, "contribution_refused")
    for each in (plain, road):
        each.run(12)
    assert road["epc"].replica.version == plain["epc"].replica.version


def test_workers_and_the_epc_may_be_lost_at_any_moment():
    calm, road = fleet(Road(WHOLE_ROUNDS)), fleet(IntakeRoad(WHOLE_ROUNDS))
    calm.run_to_round(3)
    for lose in (road.deal, lambda: road.start("epc")) * 3:
        road.run(100, until=lambda: any(len(getattr(each, "data", "")) > 2000 for each in waiting(road)))
        lose()
        road.run(100, until=lambda: road["epc"].round.senders)
    road.run_to_round(3)
    assert versions(road)[:3] == versions(calm)
    assert len(set(road.counted())) == len(road.counted()) and not road.events("update_dropped")


def waiting(road):
    return [each for batcher in road.batchers for each in batcher._waiting]


def test_what_a_worker_cannot_use_is_named_as_without_workers():
    road = switched_off(IntakeRoad(None, SMALL), "abc")
    road.deliver("epc", Delivered(topics.up("a"), b"\x01 from release 0.1"))
    for index in range(2):
        road.deliver("epc", Delivered(topics.up("c"), WIRE_FORMAT + pack(Chunk(bytes(12), index, 2, b"?"))))
    send_up(road, "b", contribution(road, receipt(road, "b", "b")), signer="c")
    road.run(1)
    assert road["epc"].roster.account("a").problem == UPGRADE_PROBLEM
    assert reasons(road, "contribution_refused", sender="b") == ["bad signature"]
    assert road["epc"].drops.totals["chunks do not match their parcel"] == 1
    road.tell("epc", IntakeState("none is left"))
    assert unpack(road.stored["epc"]["waiting_for"], list[str]) == ["its intake workers: none is left"]


class Largest(Mean):
    """It inherits a `merge` that knows nothing of its state."""

    largest = 0.0

    def add(self, mean, vehicles):
        super().add(mean, vehicles)
        self.largest = max(self.largest, mean.max())

    def result(self):
        return super().result() * self.largest


@pytest.mark.parametrize(
    ("rule", "why"), [("median", "cannot merge sums"), ("own:Largest", "another result")]
)
def test_a_rule_that_cannot_be_merged_is_named(rule, why, monkeypatch):
    monkeypatch.setattr("pkgutil.resolve_name", lambda _: Largest)
    with pytest.raises(UserError, match=f"{rule}' cannot be merged from intake workers .*{why}"):
        try_merging(Aggregation(rule))
