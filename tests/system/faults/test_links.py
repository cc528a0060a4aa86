"""What goes wrong on links, on the real cores under default settings."""

import tracemalloc
from collections import Counter
from itertools import permutations
from random import Random

import psutil
import pytest
from msgspec.structs import replace

from ch_daemon import collect
from fleetlink.io.store import StateStore
from fleetlink.protocol.effects import Publish, Store
from fleetlink.protocol.encoder_store import DELTAS_PER_CHECKPOINT
from fleetlink.protocol.events import Delivered, Heard
from fleetlink.protocol.messages import MAX_PENDING
from fleetlink.transport import topics
from fleetlink.transport.transfer import MAX_PACKET_BYTES
from fleetlink.weights.layout import Layout, Part
from tests.support import cars
from tests.support.cars import NO_MODEM, cluster, counted, lone_cars
from tests.support.road import LAYOUT, Road


def intercept(road, change):
    """`change(name, effect)` gives the effects that happen instead."""
    carry_out = road.carry_out
    road.carry_out = lambda name, effect: [carry_out(name, each) for each in change(name, effect)]


def each_counts_once(road):
    return len(road.counted()) == len(set(road.counted()))


def test_after_the_broker_has_forgotten_everything_cars_subscribe_again_and_catch_up():
    road = lone_cars()
    road.run_to_round(1)
    road.disconnect("c")
    road.run(100)
    assert "a connection to the broker" in road["c"].status(road.now_s)["waiting_for"]
    for name in ("a", "b", "epc"):
        road.disconnect(name)
    road.run(100)
    for name in ("a", "b", "c", "epc"):
        road.connect(name)
    road.run_to_round(road["epc"].replica.version.number + 2, within_s=40)
    assert counted(road, 1) == ["a", "b", "c"]


def test_a_publish_that_is_silently_denied_is_repeated_until_the_epc_answers():
    road, denied = lone_cars("ab"), {"a"}
    intercept(road, lambda name, effect: [] if name in denied and isinstance(effect, Publish) else [effect])
    road.run(100)
    assert road["a"].head.forwarder.updates == [("a", 0)]
    assert "an answer from the EPC" in road["a"].status(road.now_s)["waiting_for"]
    denied.clear()
    road.run_to_round(1, within_s=35)
    road.run(0.5)
    assert counted(road, 0) == ["a", "b"] and not road["a"].head.forwarder.updates


def test_publishes_that_come_twice_or_much_later_change_no_bit():
    clean, road = lone_cars(), lone_cars()
    intercept(road, lambda _, effect: [effect] * (2 if isinstance(effect, Publish) else 1))
    road.run_to_round(2)
    for name, old in list(road.published):
        for to in "abc" if name == "epc" else ["epc"]:
            road.tell(to, Delivered(old.topic, old.payload))
    for each in (clean, road):
        each.run_to_round(4)
    assert road.hashes() == clean.hashes() and each_counts_once(road)


def test_a_model_larger_than_the_brokers_packets_travels_in_chunks():
    layout = Layout({"camera": Part("weights", {"weight": (MAX_PACKET_BYTES,)})})
    road = lone_cars("ab", {"codec": "float32"}, layout=layout)
    road.run_to_round(2)
    assert len(road.hashes()) == 1
    assert max(len(each.payload) + len(each.topic) + 20 for _, each in road.published) < MAX_PACKET_BYTES


def test_a_head_that_stays_offline_keeps_a_bounded_store_and_reports_what_it_drops():
    """It still hears of each version, and so goes on training and collecting."""
    road = cluster("b", {"rounds.min_interval_s": 2, "rounds.quorum": 0.1})
    for name in "xy":
        road.add(name, settings={"v2v.link": "off"})
    road.disconnect("a")
    sizes = []

    def overhear(_, effect):
        if isinstance(effect, Publish) and effect.topic == topics.VERSIONS:
            road.tell("a", Delivered(effect.topic, effect.payload))
        return [effect]

    intercept(road, overhear)
    for number in (2 * MAX_PENDING, 3 * MAX_PENDING):
        road.run_to_round(number)
        sizes.append(sum(map(len, road.stored["a"].values())))
    assert sizes[1] < 1.1 * sizes[0]
    assert len(road["a"].head.forwarder.updates) <= 2 * MAX_PENDING
    assert "the head was offline too long" in cars.reasons(road, "update_dropped", vehicle="b")


def test_a_cluster_that_waits_writes_and_keeps_nothing_more():
    road, stores = cluster("b"), []
    road.disconnect("a")
    road.run(60)
    intercept(road, lambda _, effect: stores.append(effect) or [] if isinstance(effect, Store) else [effect])
    tracemalloc.start()
    held = []
    for _ in range(2):
        road.run(150)
        road.frames.clear()
        held.append(
            sum(
                each.size
                for each in tracemalloc.take_snapshot().statistics("filename")
                if "/core/" in str(each) or "ch_daemon" in str(each)
            )
        )
    tracemalloc.stop()
    assert not stores and held[1] < held[0] + 2000


def test_the_bytes_that_a_round_writes_to_a_cars_store_are_bounded(tmp_path):
    """With an encoder of the default model's size, and SQLite's log."""
    road = cluster("bc", layout=Layout({"camera": Part("weights", {"weight": (155_000,)})}))
    written, stores = Counter(), {}
    for name in "ab":
        StateStore.create(tmp_path / name, road.stored[name])
        stores[name] = StateStore(tmp_path / name)

    def meter(name, effect):
        if isinstance(effect, Store) and name in stores:
            before = psutil.Process().io_counters().write_chars
            stores[name].change(effect.changes)
            written[name] += psutil.Process().io_counters().write_chars - before
        return [effect]

    intercept(road, meter)
    road.run_to_round(DELTAS_PER_CHECKPOINT + 1, within_s=1200)
    head, member = (written[name] // (DELTAS_PER_CHECKPOINT + 1) for name in "ab")
    print(f"bytes a round: head {head}, member {member}")
    assert 0 < member < 120_000 and head < 220_000


def test_transfers_finish_when_a_third_of_all_frames_is_lost_and_the_rest_comes_twice_and_out_of_order():
    road, random = cluster(layout=LAYOUT), Random(0)
    road.loss, later = 0.3, road._later

    def shuffled(delay_s, name, event):
        for _ in range(2 if isinstance(event, Heard) else 1):
            later(delay_s + random.uniform(0, 0.2) * isinstance(event, Heard), name, event)

    road._later = shuffled
    road.run_to_round(6)
    assert all(counted(road, base) == ["a", "b", "c"] for base in range(4))
    assert each_counts_once(road) and len(road.hashes()) == 1


def test_no_car_stays_member_of_a_head_that_cannot_hear_it():
    road = cluster()
    road.cut.add(("c", "a"))
    road.run(5)
    for _ in range(120):
        road.run(0.5)
        assert road.roles() == {"a": "CH", "b": "a", "c": "SE"}
    road.run_to_round(road["epc"].replica.version.number + 1, within_s=70)  # by way of b


def test_a_head_that_claims_a_version_and_never_sends_it_starves_nobody():
    road = cluster()
    hello = road["a"]._hello
    road["a"]._hello = lambda position: replace(hello(position), round=10**9)
    road["a"].radio.outbox.offer = lambda *_: None
    road.add("far", settings={"v2v.link": "off"})
    road.add("honest", east_m=30)
    road.run_to_round(3)


@pytest.mark.parametrize("leaves", ["dies", "drives off"])
@pytest.mark.parametrize("frames", [1, 4, 7, 10])
def test_a_head_that_leaves_during_a_transfer_is_replaced_and_nothing_counts_twice(leaves, frames):
    road = Road(cars.DEFAULTS)
    for number, name in enumerate("abc"):
        road.add(name, east_m=10 * number)
    road.run_to_round(1)
    assert road.roles() == {"a": "CH", "b": "a", "c": "a"}  # equal speeds, so the name decides
    start_s = road.now_s
    road.run(5, until=lambda: sum(at > start_s and bool(each.to) for at, _, each in road.frames) >= frames)
    if leaves == "dies":
        road.stop("a")
    else:
        road.cut |= {link for link in permutations("abc", 2) if "a" in link}
    road.run(15)
    assert (road.roles()["b"], road.roles()["c"]) == ("CH", "b")
    road.start("a")
    road.cut.clear()
    road.run_to_round(4)
    assert counted(road, 1) == ["a", "b", "c"] and each_counts_once(road)


def test_two_clusters_that_merge_in_a_round_keep_one_head_and_every_update():
    road = Road(cars.DEFAULTS, layout=cars.SMALL)
    for name, east_m in {"a": 0, "b": 10, "c": 2000, "d": 2010}.items():
        road.add(name, east_m)
    road.run_to_round(1)
    assert list(road.roles().values()).count("CH") == 2
    road.place("c", 20), road.place("d", 30)
    road.run_to_round(4)
    assert list(road.roles().values()).count("CH") == 1
    assert all(counted(road, base) == list("abcd") for base in range(4))


def test_a_car_without_a_modem_tries_again_at_a_head_that_was_full(monkeypatch):
    road = Road(cars.DEFAULTS, layout=cars.SMALL)
    road.add("a")
    road.add("b", settings=NO_MODEM)
    with monkeypatch.context() as patch:
        patch.setattr(collect, "MAX_HELD", 0)
        road.run(30, until=lambda: road.events("update_rejected", reason="the head is full"))
    road.run_to_round(1, within_s=40)


def test_an_update_that_its_head_pruned_before_the_receipt_is_reported_as_lost():
    road = cluster("b", {"rounds.min_interval_s": 2, "rounds.quorum": 0.1})
    for name in "xy":
        road.add(name, settings={"v2v.link": "off"})
    confirmed = road["b"].member.on_confirm
    road["b"].member.on_confirm = lambda *given: (road.cut.update(permutations("ab")), confirmed(*given))
    road.run(30, until=lambda: road.cut)
    base = road.events("update_sent", node="b")[-1]["base"]
    road["b"].member.on_confirm = confirmed
    road.run(100, until=lambda: road["a"].replica.version.number > base + 9)
    road.cut.clear()
    road.run(20)
    assert "b" not in counted(road, base) and road.events("update_dropped", vehicle="b", base=base)


def test_bad_frames_are_dropped_and_counted_without_flooding_the_log():
    road, random = cluster(), Random(0)
    frames = [each.frame for _, name, each in road.frames if name == "b"]
    foreign = [each.frame for _, _, each in cluster(seed=1).frames]
    logged = len(road.log)
    for _ in range(1000):
        frame = random.choice(frames)
        flipped = frame[:-1] + bytes([frame[-1] ^ 1])
        for bad in (frame[:20], frame + bytes(1400), flipped, b"\x01" + frame[1:], random.choice(foreign)):
            road.tell("a", Heard(bad))
    road.run(61)
    totals = {reason.partition(":")[0]: count for reason, count in road["a"].drops.totals.items()}
    assert totals == {
        "truncated or oversized": 2000,
        "damaged, or from another fleet": 2000,
        "unknown wire format": 1000,
    }
    assert 1 <= sum(line["event"] == "dropped" for line in road.log[logged:]) <= 2
    assert road.roles() == {"a": "CH", "b": "a", "c": "a"}


def test_a_car_that_repeats_a_refused_update_floods_neither_log_nor_disk():
    road = lone_cars()
    for number in range(200):
        cars.send_up(
            road, "c", cars.contribution(road, cars.receipt(road, "c", "c"), value=1e9 + number * 1e3)
        )
    assert cars.reasons(road, "contribution_refused") == ["values are too large"]
