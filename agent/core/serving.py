"""Gathers what decides the served models, and knows when the trainer must look at them again."""

import math

from msgspec.structs import replace

from agent.core.versions import Versions
from fleetlink.protocol.effects import Effects
from fleetlink.protocol.events import Conditions
from fleetlink.protocol.jobs import ServingOrders
from fleetlink.protocol.replica import Replica
from fleetlink.protocol.serving import Pick, Served, Vouched
from fleetlink.wire import Message, Stored, pack, unpack

AGAIN_S = 30.0  # for a write that was put off, or a file that could not be mended
VOUCHED_WAIT_S = 20.0  # the fleet will probably vouch for a version that the car holds, and spare the copy


class _Told(Message, frozen=True):
    """What the EPC has vouched for since it signed that version."""

    version: Pick | None = None
    vouched: Vouched = {}  # noqa: RUF012


class _Published(Message, frozen=True):
    round: int = -1
    policy: int = -1
    told: _Told = _Told()
    served: dict[str, Served] = {}  # noqa: RUF012


class Serving:
    def __init__(self, name: str, stored: Stored, replica: Replica, versions: Versions, out: Effects) -> None:
        self._name = name
        self._replica = replica
        self._versions = versions
        self._out = out
        self._published = unpack(stored["served"], _Published) if "served" in stored else _Published()
        self._told = self._published.told
        self._begun = self._published
        self._untouched = "progress" not in stored
        self._rewrite_at_s = self._mend_at_s = -math.inf
        self._wanted: tuple[int, float] | None = None

    @property
    def served(self) -> dict[str, Served]:
        """By task. Until the trainer's first job, a unit has the files that it was enrolled with."""
        first = Served(0, "untrained", trained=False) if self._untouched else Served(None, "unknown")
        return {task: self._published.served.get(task, first) for task in self._replica.policy.model.tasks}

    @property
    def published(self) -> dict[str, Served]:
        return self._published.served

    @property
    def vouched(self) -> Vouched:
        version = self._replica.version
        return self._told.vouched if self._told.version == version.pick else version.vouched

    @property
    def has_new_orders(self) -> bool:
        """From the operator. They do not wait for training, which may be slow or fail."""
        replica, done = self._replica, self._published
        return done.round >= 0 and (
            done.policy != replica.policy.serial or done.round < replica.version.rollback
        )

    def on_vouched(self, vouched: Vouched) -> None:
        self._told = _Told(self._replica.version.pick, vouched)

    def is_due(self, conditions: Conditions, now_s: float) -> bool:
        replica, done = self._replica, self._published
        if (done.round, done.policy, done.told) != (
            replica.version.number,
            replica.policy.serial,
            self._told,
        ):
            return True
        if conditions.unsound_models and now_s >= self._mend_at_s:
            return True
        return any(
            (each.why == "deferred" and now_s >= self._rewrite_at_s) or self._versions.holds(each.wants)
            for each in done.served.values()
        )

    def wants(self, now_s: float) -> int | None:
        """An earlier version to fetch."""
        rounds = [each.wants for each in self._published.served.values() if each.wants is not None]
        if not rounds or self._versions.holds(rounds[0]):
            return None
        if self._wanted is None or self._wanted[0] != rounds[0]:
            self._wanted = rounds[0], now_s
        released = self._replica.policy.released_to(self._name)
        return rounds[0] if released or now_s - self._wanted[1] >= VOUCHED_WAIT_S else None

    def begin(self, conditions: Conditions, now_s: float) -> ServingOrders:
        """For a job that starts now."""
        version, policy = self._replica.version, self._replica.policy
        self._begun = _Published(version.number, policy.serial, self._told)
        if conditions.unsound_models:
            self._mend_at_s = now_s + AGAIN_S
        released, doubt = policy.released_to(self._name), version.doubts.get(self._name)
        held = self._versions.keep(filter(None, (released, *self.vouched.values())))
        return ServingOrders(
            digest=version.pick.digest,
            rollback=version.rollback,
            released=released,
            vouched=self.vouched,
            versions={
                pick: (replace(each, seed=policy.model_for(each).seed), encoder)
                for pick, (each, encoder) in held.items()
            },
            unlearnt=frozenset(task for task in policy.model.tasks if not version.has_learnt(task)),
            mislabelled=doubt is not None and doubt.reason == "labels",
            at_once=not self._replica.is_learning,
        )

    def finish(self, served: dict[str, Served], now_s: float) -> None:
        begun, before = self._begun, self._published
        for task, now in served.items():
            last = before.served.get(task)
            if now.why in ("refused", "earlier_trial") and (begun.round != before.round or last != now):
                self._out.log("model_refused", task=task, round=begun.round, serves=now.round, why=now.why)
            elif last is None or (last.round, last.own) != (now.round, now.own):
                self._out.log("model_served", task=task, round=now.round, why=now.why)
        kept = {
            task: each for task, each in before.served.items() if task in self._replica.policy.model.tasks
        }
        self._published = _Published(begun.round, begun.policy, begun.told, kept | served)
        self._out.store("served", pack(self._published))
        self._rewrite_at_s = now_s + AGAIN_S
