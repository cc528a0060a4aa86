"""Fleets on the perfect road, and the means to make one of their cars misbehave."""

import numpy as np

from fleetlink.protocol.effects import Effects, Publish
from fleetlink.protocol.events import Delivered
from fleetlink.protocol.jobs import TrainResult
from fleetlink.protocol.messages import Contribution, ContributionParcel, Receipt
from fleetlink.transport import topics
from fleetlink.transport.transfer import publish
from fleetlink.weights.codec import exact
from fleetlink.weights.layout import Layout, Part
from fleetlink.wire import pack
from tests.support.road import Road, random_step

SIZE = 4000
SMALL = Layout({"camera": Part("weights", {"weight": (SIZE,)})})
DEFAULTS = {"rounds.min_interval_s": 15}  # the road's own is shorter
NO_MODEM = {"uplink.enabled": False}


def lone_cars(names="abc", settings=None, **road):
    road = Road(DEFAULTS | (settings or {}), **{"layout": SMALL} | road)
    for name in names:
        road.add(name, settings={"v2v.link": "off"})
    return road


def cluster(members="bc", settings=None, **road):
    """Only `a` has a modem, so it is the head."""
    road = Road(DEFAULTS | (settings or {}), **{"layout": SMALL} | road)
    road.add("a")
    for number, name in enumerate(members, 1):
        road.add(name, east_m=10 * number, settings=NO_MODEM)
    road.run(30, until=lambda: road.roles() == {"a": "CH"} | dict.fromkeys(members, "a"))
    return road


def times(factor, bad):
    """A trainer under which the cars in `bad` multiply their updates."""

    def train(name, job):
        trained, scale = random_step(name, job).parts, np.float32(factor if name in bad else 1)
        return TrainResult({k: job.encoder[k] + scale * (trained[k] - job.encoder[k]) for k in trained})

    return train


def keys(road, name):
    return road.cars[name][0].keys


def receipt(road, name, head, norm=1.0, signer=None):
    base = road["epc"].replica.version.number
    return keys(road, signer or name).sign(Receipt(name, base, bytes(12), head, {"camera": norm}))


def contribution(road, *receipts, value=0.01):
    parts = {"camera": exact(np.full(SIZE, value, "f4"))}
    return Contribution(road["epc"].replica.signed_version, parts, receipts)


def deliver(road, to, topic, parcel):
    out = Effects()
    publish(out, topic, pack(parcel))
    for effect in out.take():
        assert isinstance(effect, Publish)
        road.deliver(to, Delivered(effect.topic, effect.payload))


def send_up(road, name, contribution, signer=None):
    deliver(road, "epc", topics.up(name), ContributionParcel(keys(road, signer or name).sign(contribution)))


def reasons(road, event, **fields):
    return [line["reason"] for line in road.events(event, **fields)]


def counted(road, base):
    return sorted(name for name, each in road.counted() if each == base)
