"""Signs, stores and announces versions and policies."""

from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from epc_server.aggregation import optimizer_for, rule_for
from fleetlink import topics
from fleetlink.codec import Coded, check_values, encode_parts, norm
from fleetlink.contribution import bound
from fleetlink.effects import Effects
from fleetlink.identity import Keys, Signed
from fleetlink.layout import Layout, Parts
from fleetlink.messages import Release, Version
from fleetlink.policy import Aggregation, Policy
from fleetlink.transfer import publish
from fleetlink.turns import Turn
from fleetlink.version import Line, apply_delta, whole_release
from fleetlink.wire import Message, Stored, pack, pack_parts, unpack, unpack_parts

HISTORY_BYTES = 512 << 20  # whole versions kept for rollback and export
STATISTICS_SLACK = 4.0  # they are plain values, so a cut distorts them, and early on they grow fast


def history_key(number: int) -> str:
    return f"history/{number:016}"


def _clips(settings: Aggregation) -> bool:
    return rule_for(settings).guarded and settings.clip_ratio > 0


def first_clip(encoder: Parts, layout: Layout, settings: Aggregation) -> dict[str, float]:
    """Before any update has been seen: none may be longer than the part that it changes."""
    weights = (name for name, part in layout.parts.items() if part.kind == "weights")
    return {name: max(norm(encoder[name]), 1.0) for name in weights} if _clips(settings) else {}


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
    carried: Coded = {}  # noqa: RUF012
    optimizer: str = ""
    states: dict[str, bytes] = {}  # noqa: RUF012


class Issuer:
    def __init__(
        self,
        keys: Keys,
        stored: Stored,
        history_bytes: int,
        next_turn: Callable[[], Turn | None],
        out: Effects,
    ) -> None:
        self._keys = keys
        self._next_turn = next_turn
        self._out = out
        self.line = Line(stored, out)
        self._memory = unpack(stored["memory"], _Memory) if "memory" in stored else _Memory()
        self._history = sorted(key for key in stored if key.startswith("history/") and key != history_key(0))
        self._history_length = max(2, history_bytes // self.line.whole_bytes)

    def is_base(self, version: Signed) -> bool:
        return version == self.line.signed_version or version in self._memory.bases

    def set_policy(self, policy: Policy, above: int = -1) -> None:
        """It takes a new serial if it differs, or if a car holds another with the serial `above`."""
        serial = self.line.policy.serial
        if pack(replace(policy, serial=serial)) == self.line.signed_policy.body and above < serial:
            return
        self.line.set_policy(self._keys.sign(replace(policy, serial=max(serial, above) + 1)))
        self._out.log("policy", serial=self.line.policy.serial, paused=policy.paused, revoked=policy.revoked)
        publish(self._out, topics.FLEET, self.line.policy_parcel())

    def step(self, mean: Parts, median_norms: dict[str, float]) -> None:
        """The next version. A part that nobody trained stands still."""
        line, settings = self.line, self.line.policy.settings
        name, optimizer = settings.aggregation.optimizer_name, optimizer_for(settings.aggregation)
        states = dict(self._memory.states) if self._memory.optimizer == name else {}
        limits = _usual_limits(median_norms, line.layout, settings.aggregation)
        # The first version's clip is loose, because no update had been seen. This bounds that round too.
        mean = bound(mean, {part: norm(values) for part, values in mean.items()}, limits)
        changes = dict(mean)
        for part in mean:
            if line.layout.parts[part].kind == "weights":
                state = unpack_parts(states[part]) if part in states else {}
                change, state = optimizer.step(mean[part], state)
                changes[part], states[part] = np.asarray(change, np.float32), pack_parts(state)
        delta, carried = encode_parts(changes, self._memory.carried, line.layout, settings.codec)
        encoder = apply_delta(line.encoder, delta, line.layout)
        for part in delta:
            check_values(encoder[part])
        clip = line.version.clip | limits if _clips(settings.aggregation) else {}
        for part, ceiling in first_clip(encoder, line.layout, settings.aggregation).items():
            clip[part] = min(clip.get(part, ceiling), ceiling)
        memory = _Memory(self._bases_with_newest(), carried, name, states)
        self._issue(
            replace(line.version, number=line.version.number + 1, step=line.version.step + 1, clip=clip),
            encoder,
            delta,
            memory,
        )

    def reissue(self, above: int, reason: str) -> None:
        """The same encoder under a higher number, so that every car follows it and trains again."""
        version = replace(self.line.version, number=max(self.line.version.number, above) + 1)
        self._out.log("reissued", round=version.number, reason=reason)
        self._issue(version, self.line.encoder, {}, replace(self._memory, bases=self._bases_with_newest()))

    def restart(self, encoder: Parts, step: int, new_trial: bool) -> None:
        """Forgets the optimiser's state, and every update to the versions before."""
        line = self.line
        encoder = line.encoder | {name: encoder[name] for name in line.layout.travelling}
        version = replace(
            line.version,
            number=line.version.number + 1,
            step=step,
            trial=line.version.trial + new_trial,
            policy=line.policy.serial if new_trial else line.version.policy,
            clip=first_clip(encoder, line.layout, line.policy.settings.aggregation),
        )
        self._out.log("reissued", round=version.number, reason="new trial" if new_trial else "rollback")
        self._issue(version, encoder, None, _Memory())

    def _bases_with_newest(self) -> tuple[Signed, ...]:
        return (self.line.signed_version, *self._memory.bases)[: self.line.policy.settings.rounds.max_age]

    def _issue(self, version: Version, encoder: Parts, delta: Coded | None, memory: _Memory) -> None:
        line = self.line
        sha256, turn = line.layout.sha256(encoder), self._next_turn()
        signed = self._keys.sign(
            replace(version, sha256=sha256, parent_sha256=line.version.sha256, turn=turn)
        )
        whole = whole_release(signed, encoder, line.layout)
        release = whole if delta is None else Release(signed, False, delta)
        line.advance(release, encoder)
        self._memory = memory
        self._out.store("memory", pack(memory))
        self._history.append(history_key(version.number))
        self._out.store(self._history[-1], pack(whole))
        while len(self._history) > self._history_length:
            self._out.store(self._history.pop(0), None)
        publish(self._out, topics.VERSIONS, pack(release))
