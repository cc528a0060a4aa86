"""The seeded fault simulation: it passes, it replays, and it catches bugs that are planted in the cores."""

import json
from dataclasses import replace

import pytest
from click.testing import CliRunner

from agent.core.clustering.election import Election
from agent.core.member import Member
from ch_daemon.forward import Forwarder
from epc_server.core.epc import Epc
from epc_server.core.roster import Roster
from epc_server.core.rounds import Round
from epc_server.keyholder.core import Spent
from fleetlink.protocol.effects import Effects, Store
from fleetlink.protocol.encoder_store import EncoderStore
from fleetlink.security.masks import UpdateSecret
from hw_tests.chaos.audit import Violation
from hw_tests.chaos.storm import Storm
from hw_tests.cli import main

pytestmark = pytest.mark.long


def test_three_hundred_seeds():
    result = CliRunner().invoke(main, ["chaos", "--seeds", "300"])
    assert result.exit_code == 0, result.output
    for fault in ("crash_at_store", "crash_at_send", "partition", "one_way_link", "clock_jump", "revocation"):
        assert fault in result.output


def test_the_storms_hold_with_masks_on():
    result = CliRunner().invoke(main, ["chaos", "--masked", "--seeds", "100"])
    assert result.exit_code == 0, result.output
    assert "keyholder_cut" in result.output and "unmasked" in result.output


def test_a_seed_replays_event_for_event():
    first, second, other = (CliRunner().invoke(main, ["chaos", "--replay", seed]).output for seed in "778")
    assert first == second != other
    assert any(json.loads(line)["event"] == "round" for line in first.splitlines())


def forgetting(prefix):
    return (
        Effects,
        "store",
        lambda store: lambda self, key, value: None if key.startswith(prefix) else store(self, key, value),
    )


def send_before_storing(take):
    return lambda self: sorted(take(self), key=lambda effect: isinstance(effect, Store))


def book_nothing(count):
    def planted(self, closed, number, max_age):
        count(self, closed, number, max_age)
        for name in self.enrolled:
            self.amend(name, counted=(), delivered={})

    return planted


def acknowledge_on_arrival(_):
    return lambda self, sender, key: True


def weigh_a_cluster_as_one_car(add):
    def planted(self, key, checked):
        parts = {name: each.times(1 / len(checked.receipts)) for name, each in checked.parts.items()}
        add(self, key, replace(checked, parts=parts))

    return planted


def never_repeat(on_verdict):
    return lambda self, verdict: None if verdict.outcome == "unknown" else on_verdict(self, verdict)


def forget_on_confirmation(on_confirm):
    def planted(self, sender, confirm, now_s):
        on_confirm(self, sender, confirm, now_s)
        if confirm.update in self._updates:
            self._forget(confirm.update)

    return planted


def skip_checkpoints(advance):
    def planted(self, release, encoder):
        self._checkpoint = 10**9
        advance(self, release, encoder)

    return planted


PLANTED = {
    "a member does not store its receipt": (*forgetting("receipt/"), "two receipts"),
    "a head does not store its outbox": (*forgetting("outbox/"), "vanished"),
    "a car does not store its progress": (*forgetting("progress"), "trained twice"),
    "cores send before they store": (Effects, "take", send_before_storing, "not stored"),
    "the EPC does not book what it counts": (Roster, "count", book_nothing, "counted twice"),
    "the EPC acknowledges on arrival": (Roster, "delivered", acknowledge_on_arrival, "acknowledged but"),
    "a cluster weighs as one car": (Round, "add", weigh_a_cluster_as_one_car, "exactly once"),
    "a lost contribution is not repeated": (Forwarder, "on_verdict", never_repeat, "a verdict on every"),
    "a member forgets too early": (Member, "on_confirm", forget_on_confirmation, "vanished"),
    "no checkpoint is written": (EncoderStore, "advance", skip_checkpoints, "other bits"),
    "heads never merge": (Election, "_can_absorb_us", lambda _: lambda *_: False, "one steady cluster"),
    "the EPC ignores a car's newer version": (
        Epc,
        "_recover_from_restore",
        lambda _: lambda *_: None,
        "no recovery",
    ),
}


@pytest.mark.parametrize("bug", PLANTED)
def test_a_planted_bug_is_caught(bug, monkeypatch):
    owner, name, plant, finding = PLANTED[bug]
    monkeypatch.setattr(owner, name, plant(getattr(owner, name)))
    with pytest.raises(Violation, match=finding):
        for seed in range(1000):  # the rarest shows in one seed of sixty
            Storm(seed).run()


def shift_the_mean(add_unmasked):
    return lambda self, part, mean, *rest: add_unmasked(self, part, mean[::-1].copy(), *rest)


MASKED_PLANTED = {
    "the keyholder forgets what it gave out": (Spent, "has", lambda _: lambda *_: False, "in two sums"),
    "a mask ignores its update": (UpdateSecret, "_derive", lambda _: lambda *_: bytes(32), "used twice"),
    "the EPC misreads a sum": (Round, "add_unmasked", shift_the_mean, "not the sum"),
}


@pytest.mark.parametrize("bug", MASKED_PLANTED)
def test_a_planted_bug_in_the_masks_is_caught(bug, monkeypatch):
    owner, name, plant, finding = MASKED_PLANTED[bug]
    monkeypatch.setattr(owner, name, plant(getattr(owner, name)))
    with pytest.raises(Violation, match=finding):
        for seed in range(300):
            Storm(seed, masked=True).run()


def test_a_failure_prints_the_seed_that_replays_it(monkeypatch):
    monkeypatch.setattr(Effects, "take", send_before_storing(Effects.take))
    result = CliRunner().invoke(main, ["chaos", "--first", "5", "--seeds", "1"])
    assert result.exit_code == 1 and "vehicle-hil chaos --replay 5" in result.output
    assert CliRunner().invoke(main, ["chaos", "--replay", "5"]).exit_code == 1
