"""What outsiders, enrolled cars and revoked ones can and cannot do, on the real cores."""

from random import Random

import numpy as np
import pytest
from msgspec.structs import replace

from epc_server.core.commands import SetPolicy
from epc_server.core.founding import new_identity
from fleetlink.errors import Refused
from fleetlink.protocol.events import Delivered, Heard
from fleetlink.protocol.messages import (
    Answer,
    AnswerParcel,
    Hello,
    PolicyParcel,
    Report,
    ReportParcel,
    Settle,
    Verdict,
)
from fleetlink.protocol.release import whole_release
from fleetlink.security.group_key import LAST_EPOCH, GroupKey, GroupKeys
from fleetlink.security.identity import Credentials, Identity, Keys
from fleetlink.transport import topics
from fleetlink.transport.frames import Frames
from fleetlink.wire import pack, unpack
from tests.support import cars
from tests.support.cars import cluster, contribution, counted, keys, lone_cars, reasons, receipt, send_up

HELLO = Hello(1, "SE", (44.49, 11.33, 10.0, 90.0), None, True, True, 0, 0, False)


def frames_of(identity, boot=100):
    return Frames(identity, boot, Random(0))


def by_radio(road, sender, parcel):
    road[sender].radio.outbox.offer(pack(parcel), None, road.now_s)
    road.run(5)


def read_by(listener, road, since=0):
    """The senders whose frames it can open."""
    senders = set()
    for _, name, each in road.frames[since:]:
        try:
            senders.update([name] if listener.open(each.frame) else [])
        except Refused:
            continue
    return senders


def test_an_outsider_reads_no_name_or_position_and_injects_nothing():
    road = cluster()
    road.add("a-long-and-telling-name")
    road.run(3)
    air = b"".join(each.frame for _, _, each in road.frames)
    assert b"telling" not in air and pack(road.cars["a"][2].lat) not in air
    outsider = frames_of(new_identity(Keys(b"another fleet"), "x", b"secret"))
    assert not read_by(outsider, road)
    road.tell("a", Heard(outsider.seal(HELLO, None, with_card=True)))
    assert "x" not in road["a"].vib.neighbours


@pytest.mark.parametrize(
    ("victim", "card_from", "reason"),
    [("b", "b", "bad signature"), ("ghost", "itself", "bad signature"), ("ghost", "c", "another car's card")],
)
def test_a_car_cannot_speak_under_another_name(victim, card_from, reason):
    road = cluster()
    own = road.cars["c"][0]
    card = (
        own.keys.sign(own.keys.card(victim))
        if card_from == "itself"
        else road.cars[card_from][0].credentials.card
    )
    poser = frames_of(
        Identity(own.keys, Credentials(card, own.credentials.epc_key, own.credentials.group_key))
    )
    poser._name = victim
    road.tell("a", Heard(poser.seal(HELLO, None, with_card=True)))
    assert road["a"].drops.totals == {reason: 1}
    road.run(5)
    assert road["a"].election.members.keys() == {"b", "c"}


def test_a_car_can_neither_read_nor_forge_mail_between_two_others():
    road = cluster()
    road.run_to_round(1)
    spy = frames_of(road.cars["c"][0])
    read_by(spy, road)
    spy._name = "a"  # it skips the polite check of the address
    mail = [each.frame for _, name, each in road.frames if name == "b" and each.to == "a"]
    assert len(mail) > 2
    for frame in mail:
        with pytest.raises(Refused, match="damaged"):
            spy.open(frame)
    road.tell("b", Heard(spy.seal(Settle(bytes(12)), "b")))
    assert road["b"].drops.totals == {"damaged, or from another fleet": 1}


def test_replayed_frames_are_dropped_and_bring_no_head_back():
    road = cluster()
    road.run_to_round(1)
    recorded = [each.frame for _, name, each in road.frames if name == "a" and each.to in (None, "b")]
    road.stop("a")
    road.run(5)
    for frame in recorded:
        road.tell("b", Heard(frame))
    assert road["b"].drops.totals["replayed"] >= len(recorded) - 4  # a few came before a's card
    road.start("b")  # it forgets what it has heard
    road.run(3)
    for frame in recorded:
        road.tell("b", Heard(frame))
        road.run(0.3)
        assert road["b"].election.head is None


def test_a_head_cannot_forge_a_version_or_a_policy():
    road = cluster(settings={"rounds.min_vehicles": 9})
    replica, forger = road["a"].replica, keys(road, "a")
    encoder = {"camera": np.zeros(cars.SIZE, "f4")}
    forged = forger.sign(replace(replica.version, number=5, sha256=cars.SMALL.sha256(encoder)))
    by_radio(road, "a", whole_release(forged, encoder, cars.SMALL))
    by_radio(road, "a", PolicyParcel(forger.sign(replace(replica.policy, serial=9, paused=True))))
    assert road["b"].drops.totals == {"bad signature": 2}
    genuine = road.keys.sign(replace(replica.version, number=5))
    by_radio(road, "a", whole_release(genuine, encoder, cars.SMALL))
    assert reasons(road, "version_refused", node="b") == ["a version does not match its signed hash"]
    assert (road["b"].replica.version, road["b"].replica.policy) == (replica.version, replica.policy)


def test_whoever_runs_the_broker_can_forge_neither_answers_nor_updates():
    road = lone_cars()
    road.run(3)
    [pending] = road["a"].head.forwarder.sent
    answer = Answer("a", 0, bytes(32), 0, bytes(12), (Verdict(pending, "counted"),))
    cars.deliver(road, "a", topics.down("a"), AnswerParcel(keys(road, "b").sign(answer)))
    assert road["a"].head.forwarder.sent == (pending,)
    send_up(road, "a", contribution(road, receipt(road, "a", "a")), signer="b")
    assert reasons(road, "contribution_refused") == ["bad signature"]


@pytest.mark.parametrize(
    ("members", "reason"),
    [
        (lambda road: [receipt(road, "b", "a", signer="a")], "bad signature"),
        (lambda road: [receipt(road, "ghost", "a", signer="a")], "not enrolled"),
        (lambda road: [receipt(road, "b", "c")], "another head"),
        (lambda road: [receipt(road, "a", "a")] * 5, "a second update"),
        (lambda road: [receipt(road, "b", "a"), receipt(road, "b", "a", norm=2.0)], "a second update"),
    ],
)
def test_a_head_cannot_invent_members_or_weight(members, reason):
    road = lone_cars()
    send_up(road, "a", contribution(road, receipt(road, "a", "a"), *members(road)))
    assert reason in reasons(road, "contribution_refused")[0]
    assert not road["epc"].round.vehicles


def test_a_head_can_neither_forge_nor_replay_its_members_reports():
    road = cluster()
    road.run_to_round(1)
    earlier = list(road.published)
    road.run_to_round(2)
    road.run(5)
    stored = road.stored["epc"]["report/b"]
    forged = keys(road, "a").sign(replace(unpack(stored, Report), count=10**6))
    cars.deliver(road, "epc", topics.up("a"), ReportParcel(forged))
    for name, each in earlier:
        if name == "a":
            road.tell("epc", Delivered(each.topic, each.payload))
    road.run(1.5)
    assert road.stored["epc"]["report/b"] == stored
    assert road["epc"].drops.totals.keys() == {"bad signature", "replayed"}
    road.run_to_round(3)
    assert counted(road, 2) == ["a", "b", "c"]


def revoke(road, *names):
    road.policy = replace(road.policy, revoked=names)
    road.tell("epc", SetPolicy(road.policy))


def test_a_revoked_head_loses_its_members_and_the_v2v_key_though_they_have_no_modem():
    road = cluster()
    road.add("d", east_m=30)
    road.run_to_round(1)
    road.disconnect("a")  # as the broker does
    revoke(road, "a")
    road.run(20)
    assert {name: road.roles()[name] for name in "bcd"} == {"b": "d", "c": "d", "d": "CH"}
    since = len(road.frames)
    for name in "bcd":
        road.start(name)
    road.run(60)
    assert not road["a"].vib.neighbours and not read_by(frames_of(road.cars["a"][0]), road, since)
    assert counted(road, road["epc"].replica.version.number - 1) == ["b", "c", "d"]


def test_a_car_that_missed_two_revocations_gets_the_key_from_a_neighbour():
    road = cluster("bcd")
    road.stop("b")
    for names in (("c",), ("c", "d")):
        revoke(road, *names)
        road.run(10)
    road.start("b")
    road.run(20)
    assert road.roles()["b"] == "a" and road["b"].replica.policy.revoked == ("c", "d")
    assert [road[name].radio.frames.group_keys.newest.epoch for name in "abcd"] == [2, 2, 0, 1]


def test_the_epc_gives_a_revoked_car_no_key_and_no_count_even_if_the_broker_lets_it_in():
    road = lone_cars()
    revoke(road, "c")
    road.run_to_round(2)
    assert [road[name].radio.frames.group_keys.newest.epoch for name in "abc"] == [1, 1, 0]
    assert "c" not in dict(road.counted())


def test_only_the_fleets_next_keys_are_adopted_and_only_their_car_can_open_them():
    epc, car = Keys(b"epc"), Keys(b"car")
    sealed = [epc.seal_group_key(car.card("car"), epoch) for epoch in (0, 3, 10**6)]
    first, third, last = map(car.open_group_key, sealed)
    held = GroupKeys(first)
    with pytest.raises(Refused):
        held.adopt(GroupKey(1, bytes(32)))
    with pytest.raises(Refused):
        Keys(b"other").open_group_key(sealed[1])
    assert held.adopt(last) and not held.adopt(third)
    assert (held[3], held.newest.epoch) == (third, LAST_EPOCH)
