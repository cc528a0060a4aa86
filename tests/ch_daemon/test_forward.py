"""A head keeps a contribution until the EPC has given its verdict."""

import pytest

from ch_daemon.forward import Forwarder
from fleetlink.protocol.effects import Effects, Log, Publish, Store, apply_changes
from fleetlink.protocol.messages import Verdict
from tests.support import cars


class HeadOnDisk:
    """A forwarder that holds the mean of two updates, with its disk."""

    def __init__(self):
        road, self.stored, self.out = cars.lone_cars("ab"), {}, Effects()
        self.identity = road.cars["a"][0]
        self.forwarder = Forwarder(self.identity, self.stored, self.out)
        receipts = [cars.receipt(road, name, "a") for name in "ab"]
        updates = tuple(cars.contribution(road, receipt) for receipt in receipts)
        self.forwarder.add(cars.contribution(road, *receipts), updates)

    def send(self):
        self.forwarder.send_due()
        effects = self.out.take()
        for effect in effects:
            if isinstance(effect, Store):
                apply_changes(self.stored, effect.changes)
        self.logged = [(each.event, each.fields) for each in effects if isinstance(each, Log)]
        return [each.payload for each in effects if isinstance(each, Publish)]

    def hear(self, outcome, reason=""):
        self.forwarder.on_verdict(Verdict(self.forwarder.sent[0], outcome, reason))


@pytest.fixture
def head():
    return HeadOnDisk()


def test_after_a_reboot_it_is_sent_again_only_if_the_epc_does_not_know_it(head):
    first = head.send()
    head.forwarder = Forwarder(head.identity, head.stored, head.out)
    assert first and head.send() == []
    head.hear("unknown")
    assert head.send() == first
    head.hear("counted")
    assert head.send() == [] and head.stored == {}


def test_a_refusal_is_logged_for_each_car(head):
    head.send()
    head.hear("refused", "too old")
    assert head.send() == [] and head.forwarder.refusal == "too old"
    assert [(event, fields["vehicle"]) for event, fields in head.logged] == [
        ("update_dropped", car) for car in "ab"
    ]


def test_a_mean_that_the_epc_cannot_take_is_split_into_its_updates(head):
    head.send()
    head.hear("split")
    head.send()
    assert [fields["vehicles"] for _, fields in head.logged] == [["a"], ["b"]]
