"""Signs, stores and announces versions and policies."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from epc_server.core.aggregation import optimizer_for, rule_for
from epc_server.core.commands import Restart
from epc_server.core.history import History, mended_encoders
from epc_server.core.rounds import Round
from epc_server.record.chain import NEW_TRIAL, recorded
from epc_server.record.leaves import Leaves
from fleetlink.config.fleet import Aggregation, FleetSettings
from fleetlink.errors import Refused
from fleetlink.protocol.effects import Effects
from fleetlink.protocol.messages import NEWEST, Release, Version
from fleetlink.protocol.policy import Policy, PolicyStore
from fleetlink.protocol.release import apply_delta, whole_release
from fleetlink.protocol.replica import Replica
from fleetlink.protocol.serving import EVERY_CAR
from fleetlink.security.identity import Keys, Signed
from fleetlink.transport import topics
from fleetlink.transport.transfer import publish
from fleetlink.weights.codec import Coded, check_values, encode_parts, norm
from fleetlink.weights.layout import Layout, Parts, pack_parts, unpack_parts
from fleetlink.weights.sums import clipped
from fleetlink.wire import Message, Stored, pack, unpack

THIN_PARTS = "thin_parts"
THIN_CLIP = 0.25  # of a part's own length; the first updates to the built-in encoder reach 0.2
CAP_PER_MEDIAN = 2  # so a car that lies about its evidence gains no more than this on the usual car
HEAVIEST_FADES = 0.99  # each round
STATISTICS_SLACK = 4.0  # they are plain values, so a cut distorts them, and early on they grow fast


def _clips(settings: Aggregation) -> bool:
    return rule_for(settings).guarded and settings.clip_ratio > 0


def first_clip(encoder: Parts, layout: Layout, settings: Aggregation) -> dict[str, float]:
    """Before any update has been seen: none may be longer than the part that it changes."""
    weights = (name for name, part in layout.parts.items() if part.kind == "weights")
    return {name: max(norm(encoder[name]), 1.0) for name in weights} if _clips(settings) else {}


def evidence_caps(medians: Mapping[str, int], settings: FleetSettings) -> dict[str, int]:
    """Never below the samples of one round, so that cars with next to none cannot set it."""
    if not (rule_for(settings.aggregation).weighs and settings.aggregation.weights == "evidence"):
        return {}
    least = min(settings.training.steps * settings.training.batch_size, NEWEST)
    return {part: min(max(least, CAP_PER_MEDIAN * median), NEWEST) for part, median in medians.items()}


def _usual_limits(median_norms: dict[str, float], layout: Layout, settings: Aggregation) -> dict[str, float]:
    return {
        part: settings.clip_ratio
        * usual
        * (STATISTICS_SLACK if layout.parts[part].kind == "statistics" else 1)
        for part, usual in median_norms.items()
        if usual and _clips(settings)
    }


class _Memory(Message, frozen=True):
    """What the EPC carries from round to round."""

    bases: tuple[Signed, ...] = ()
    """The earlier versions to which a late update still counts."""
    residual: Coded = {}  # noqa: RUF012
    optimizer: str = ""
    states: dict[str, bytes] = {}  # noqa: RUF012
    heaviest: dict[str, float] = {}  # noqa: RUF012
    """By part, the weight of the heaviest car that has trained it lately."""


class Issuer:
    def __init__(
        self,
        keys: Keys,
        stored: Stored,
        history_bytes: int,
        announce: Callable[[Version], Version],
        out: Effects,
    ) -> None:
        """`announce` adds what a version says about the cars."""
        self._keys = keys
        self._announce = announce
        self._out = out
        self._policies, self._encoders = (
            PolicyStore(stored, out),
            mended_encoders(stored, out, keys.signing_key),
        )
        self.replica = Replica(self._policies, self._encoders)
        self.history = History(stored, self.replica, history_bytes, out)
        self._memory = _Memory()
        with suppress(KeyError, Refused):  # damage here costs only the momentum and the late updates
            self._memory = unpack(stored["memory"], _Memory)

    @property
    def bases(self) -> tuple[Signed, ...]:
        """The versions to which an update may still count, the newest first."""
        return self.replica.signed_version, *self._memory.bases

    def set_policy(self, policy: Policy, above: int = -1) -> None:
        """Signs it under a new serial if it differs, or if a car holds another with the serial `above`."""
        old, version = self.replica.policy, self.replica.version
        seeds = {version.trial: old.model_for(version).seed} if version.seed is None else old.seeds
        policy, serial = replace(policy, seeds=seeds), old.serial
        if pack(replace(policy, serial=serial)) == self.replica.signed_policy.body and above < serial:
            return
        self._policies.adopt(self._keys.sign(replace(policy, serial=max(serial, above) + 1)))
        self._out.log(
            "policy", serial=self.replica.policy.serial, paused=policy.paused, revoked=policy.revoked
        )
        self._log_releases(old, policy)
        publish(self._out, topics.FLEET, self.replica.policy_parcel())

    def _log_releases(self, old: Policy, new: Policy) -> None:
        for name in sorted(old.releases | new.releases):
            was, now = (each.releases.get(name, each.releases.get(EVERY_CAR)) for each in (old, new))
            if was != now:
                self._out.log(
                    "released", vehicle=None if name == EVERY_CAR else name, round=now and now.round
                )

    def step(self, closed: Round, needed: int) -> None:
        """The next version. A part that nobody trained takes in its lead, and then stands still."""
        replica, settings = self.replica, self.replica.policy.settings
        aggregation = closed.damped(settings.aggregation)
        name, optimizer = aggregation.optimizer_name, optimizer_for(aggregation)
        states = dict(self._memory.states) if self._memory.optimizer == name else {}
        heaviest = self._memory.heaviest | {
            part: max(
                HEAVIEST_FADES * self._memory.heaviest.get(part, 0),
                *(each.weight for each in shares.values()),
            )
            for part, shares in sorted(closed.shares.items())
        }
        mean = closed.mean(needed, min(settings.rounds.min_vehicles, 2), heaviest)
        limits = self._limits(closed)
        # The first version's clip is loose, because no update had been seen. This bounds that round too.
        mean = clipped(mean, limits)
        lead = replica.lead
        changes = lead | mean
        lag = settings.aggregation.lag_at(replica.version.step + 1)
        for part in mean:
            if replica.layout.parts[part].kind == "weights":
                state = unpack_parts(states[part]) if part in states else {}
                change, state = optimizer.step(mean[part], state)
                # So that the next version and its lead add up to this one, its lead and the change.
                changes[part] = (np.asarray(change, np.float32) + lead.get(part, 0)) / np.float32(1 + lag)
                states[part] = pack_parts(state)
        delta, residual = encode_parts(changes, self._memory.residual, replica.layout, settings.codec)
        encoder = apply_delta(replica.encoder, delta, replica.layout)
        for part in delta:
            check_values(encoder[part])
        clip = replica.version.clip | limits if _clips(settings.aggregation) else {}
        for part, ceiling in first_clip(encoder, replica.layout, settings.aggregation).items():
            clip[part] = min(clip.get(part, ceiling), ceiling)
        memory = _Memory(self._bases_with_newest(), residual, name, states, heaviest)
        medians = {part: cap // CAP_PER_MEDIAN for part, cap in replica.version.evidence_caps.items()}
        medians |= {part: closed.median_evidence(part) for part in closed.shares}
        caps = evidence_caps({part: medians.get(part, 0) for part in replica.layout.travelling}, settings)
        self._issue(
            replace(
                replica.version,
                number=replica.version.number + 1,
                step=replica.version.step + 1,
                clip=clip,
                lag=lag,
                settled=tuple(sorted(lead.keys() - mean.keys())),
                evidence_caps=caps,
                learnt=self._learnt(closed),
            ),
            encoder,
            delta,
            memory,
            counted=closed.leaves,
        )

    def _learnt(self, closed: Round) -> tuple[str, ...]:
        version, tasks = self.replica.version, sorted(self.replica.policy.model.tasks)
        return tuple(task for task in tasks if version.has_learnt(task) or {task, None} & closed.tasks)

    def _limits(self, closed: Round) -> dict[str, float]:
        """A part that too few cars have trained gets a limit that they have no say in."""
        replica, settings = self.replica, self.replica.policy.settings
        limits = _usual_limits(closed.median_norms(), replica.layout, settings.aggregation)
        thin = sorted(
            part for part, cars in closed.shares.items() if len(cars) < settings.rounds.min_vehicles
        )
        ceilings = first_clip(replica.encoder, replica.layout, settings.aggregation)
        for part in limits.keys() & thin:
            fixed = THIN_CLIP * ceilings[part] if part in ceilings else math.inf
            limits[part] = min(replica.version.clip.get(part, limits[part]), fixed)
        self._out.store(THIN_PARTS, pack(thin) if thin else None)
        return limits

    def reissue(self, reason: str) -> None:
        """The same encoder under a higher number, so that every car trains again."""
        version = replace(self.replica.version, number=self.replica.version.number + 1)
        self._out.log("reissued", round=version.number, reason=reason)
        memory = replace(self._memory, bases=self._bases_with_newest())
        self._issue(version, self.replica.encoder, {}, memory, reason)

    def go_on_above(self, number: int, reason: str) -> None:
        """The same encoder, as the start of a lineage."""
        self._begin_lineage(self.replica.version, max(self.replica.version.number, number) + 1, reason, None)

    def restart(self, order: Restart) -> None:
        replica, number = self.replica, self.replica.version.number + 1
        encoder = replica.encoder | {name: order.encoder[name] for name in replica.layout.travelling}
        clip = first_clip(encoder, replica.layout, replica.policy.settings.aggregation)
        version = replace(replica.version, step=order.step, clip=clip, learnt=order.learnt)
        if order.new_trial:
            serial, seed = replica.policy.serial, replica.policy.model.seed
            version = replace(version, trial=version.trial + 1, policy=serial, seed=seed, learnt=())
            self._begin_lineage(version, number, NEW_TRIAL, encoder)
        else:
            self._begin_lineage(replace(version, rollback=number), number, "rollback", encoder)

    def _begin_lineage(self, version: Version, number: int, reason: str, encoder: Parts | None) -> None:
        """Forgets the optimiser's state, and every update to the versions before."""
        self._out.log("reissued", round=number, reason=reason)
        version = replace(version, number=number, lineage=number)
        self._issue(version, encoder or self.replica.encoder, None if encoder else {}, _Memory(), reason)

    def _bases_with_newest(self) -> tuple[Signed, ...]:
        return self.bases[: self.replica.policy.settings.rounds.max_age]

    def _issue(
        self,
        version: Version,
        encoder: Parts,
        delta: Coded | None,
        memory: _Memory,
        reason: str = "",
        counted: Leaves | None = None,
    ) -> None:
        replica = self.replica
        version = self._announce(
            replace(
                version,
                sha256=replica.layout.sha256(encoder),
                parent_sha256=replica.version.sha256,
                seed=replica.policy.model_for(version).seed,
            )
        )
        version = recorded(version, replica.signed_version, reason, counted or {}, self._keys, self._out)
        signed = self._keys.sign(version)
        whole = whole_release(signed, encoder, replica.layout)
        release = whole if delta is None else Release(signed, False, delta)
        self._encoders.advance(release, encoder)
        self._memory = memory
        self._out.store("memory", pack(memory))
        picks = (*version.vouched.values(), *replica.policy.releases.values())
        self.history.add(whole, {pick.round for pick in picks if pick})
        publish(self._out, topics.VERSIONS, pack(release))
