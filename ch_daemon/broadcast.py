"""The way back down: one broadcast for all members (line 5 of Algorithm 2). Any car relays on request."""

from fleetlink.protocol.messages import Want
from fleetlink.protocol.replica import Replica
from fleetlink.transport.transfer import Outbox


def broadcast_newest(replica: Replica, outbox: Outbox, now_s: float) -> None:
    if replica.newest_delta is not None:
        outbox.offer(replica.newest_delta, None, now_s, replica.version.number)


def relay(want: Want, replica: Replica, outbox: Outbox, now_s: float) -> None:
    if want.policy < replica.policy.serial:
        outbox.offer(replica.policy_parcel(), None, now_s)
    elif releases := replica.catch_up(want.round, want.sha256):
        number, parcel = releases[0]
        outbox.offer(parcel, None, now_s, number)
