"""Decides when a cluster's updates become one contribution.

Every car has a `Head`. A lone car is a head without members, and one that has resigned or rebooted
still delivers what it holds.
"""

from collections.abc import Callable, Mapping
from functools import partial

from ch_daemon.average import ClusterMean, cluster_mean
from ch_daemon.collect import Collector, HeldUpdate
from ch_daemon.forward import Forwarder
from fleetlink.errors import Refused
from fleetlink.protocol.effects import Effects
from fleetlink.protocol.masking import is_masked
from fleetlink.protocol.messages import Contribution, V2VMessage, Version
from fleetlink.protocol.replica import Replica
from fleetlink.protocol.residual import Residual
from fleetlink.security.identity import Identity
from fleetlink.weights.codec import Coded
from fleetlink.wire import Stored

RECEIPT_WAIT_S = 2.0  # a receipt follows its confirmation within a few frames, or not for a long time


class Head:
    def __init__(
        self,
        identity: Identity,
        stored: Stored,
        replica: Replica,
        send: Callable[[str, V2VMessage], None],
        out: Effects,
    ) -> None:
        self._replica = replica
        self._out = out
        self.collector = Collector(identity, stored, replica, send, out)
        self.forwarder = Forwarder(identity, stored, out)
        self._name = identity.name
        self._residual = Residual(stored, "head-carried", out)
        self._averaging = False

    def close_ready(self, owing: Mapping[str, int], now_s: float) -> None:
        """`owing` gives each car of the cluster that still owes an update, and the version that it holds."""
        groups: dict[bytes, dict[bytes, HeldUpdate]] = {}
        for update_id, held in self.collector.held.items():
            groups.setdefault(held.update.base.body, {})[update_id] = held
        for group in groups.values():
            receipted = {key: held for key, held in group.items() if held.receipt is not None}
            if (
                receipted
                and not self._averaging
                and not self._worth_waiting(list(group.values()), owing, now_s)
            ):
                self._close(receipted)

    def drop_own_clear_updates(self, reason: str) -> None:
        for update_id, held in list(self.collector.held.items()):
            if held.vehicle == self._name and not is_masked(held.update.parts):
                self._out.log("update_dropped", vehicle=held.vehicle, base=held.base, reason=reason)
                self.collector.forget(update_id)
        self.forwarder.drop_own_clear_updates(reason)

    def _worth_waiting(self, group: list[HeldUpdate], owing: Mapping[str, int], now_s: float) -> bool:
        rounds, base = self._replica.policy.settings.rounds, group[0].base
        first_s = min(held.since_s for held in group if held.receipt is not None)
        if now_s - first_s >= min(rounds.head_wait_s, rounds.deadline_s / 2):
            return False
        return any(held.receipt is None and now_s - held.since_s < RECEIPT_WAIT_S for held in group) or any(
            round <= base and not self.collector.has_receipt(name, base) for name, round in owing.items()
        )

    def _close(self, group: dict[bytes, HeldUpdate]) -> None:
        base = next(iter(group.values())).update.base.peek(Version)
        # The EPC wants to see what a car that it doubts has sent, and trusts no mean from such a head.
        averaged = {
            key: held for key, held in group.items() if not {held.vehicle, self._name} & base.doubts.keys()
        }
        if len(averaged) < 2:  # quantising a single update again would only add noise
            averaged = {}
        self._forward_each({key: held for key, held in group.items() if key not in averaged})
        if averaged:
            self._averaging = True
            updates = {key: _with_receipt(held) for key, held in averaged.items()}
            replica, residual = self._replica, self._residual.take(base, self._replica.policy)
            work = partial(cluster_mean, updates, residual, replica.layout, replica.policy.settings.codec)
            self._out.compute(work, partial(self._averaged, base, averaged))

    def _averaged(
        self, base: Version, group: dict[bytes, HeldUpdate], mean: ClusterMean | Refused, now_s: float
    ) -> None:
        self._averaging = False
        if not group.keys() <= self.collector.held.keys():
            return  # one was pruned meanwhile; the rest are averaged again
        if not isinstance(mean, Refused):
            self._residual.keep(base, mean.residual)
            if mean.updates:
                self._forward({key: group.pop(key) for key in mean.updates}, mean.parts)
        self._forward_each(group)

    def _forward_each(self, group: dict[bytes, HeldUpdate]) -> None:
        for update_id, held in group.items():
            self._forward({update_id: held}, held.update.parts)

    def _forward(self, group: dict[bytes, HeldUpdate], parts: Coded) -> None:
        updates = tuple(map(_with_receipt, group.values()))
        mean = Contribution(updates[0].base, parts, tuple(update.receipts[0] for update in updates))
        self.forwarder.add(mean, updates if len(updates) > 1 else ())
        for update_id in group:
            self.collector.forget(update_id)


def _with_receipt(held: HeldUpdate) -> Contribution:
    assert held.receipt is not None
    return Contribution(held.update.base, held.update.parts, (held.receipt,))
