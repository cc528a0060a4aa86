"""What lets stored signatures, and units of a neighbouring release, go on working."""

import msgspec
import pytest

from fleetlink.config.privacy import Spent
from fleetlink.protocol.messages import Answer, Contribution, Receipt, Report, Version
from fleetlink.protocol.policy import Policy
from fleetlink.security.identity import Card, Keys
from fleetlink.transport.frames import Frame
from fleetlink.wire import pack
from tests.support.road import policy

KEYS = Keys(bytes(32))


def test_the_tags_that_signatures_cover_are_pinned():
    kinds = [Answer, Card, Contribution, Frame, Policy, Receipt, Report, Spent, Version]
    tags = b"Answer Card Contribution Frame Policy Receipt Report Spent Version"
    assert [kind.signed_as for kind in kinds] == tags.split()


def test_renaming_a_class_keeps_its_signatures():
    class Certificate(Card):
        pass

    assert KEYS.sign(KEYS.card("a")).verify(Certificate, KEYS.signing_key).name == "a"


def with_a_new_key(value):
    """In every table of settings, but not where the keys are names."""
    if not isinstance(value, dict):
        return value
    inner = {key: with_a_new_key(each) for key, each in value.items()}
    return inner if not value or "signs" in value else inner | {"of_a_later_release": [1]}


def test_a_policy_with_unknown_keys_is_followed():
    body = pack(with_a_new_key(msgspec.to_builtins(policy())))
    assert body.count(b"of_a_later_release") > 6
    assert KEYS.sign_bytes(Policy, body).verify(Policy, KEYS.signing_key) == policy()


@pytest.mark.parametrize("message", [Receipt("a", 1, bytes(12), "b", {}), KEYS.card("a")])
def test_a_message_with_a_further_field_is_read(message):
    body = pack([*msgspec.structs.astuple(message), {"later": 1}])
    assert KEYS.sign_bytes(type(message), body).verify(type(message), KEYS.signing_key) == message
