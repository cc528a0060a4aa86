"""Seeded properties of every message."""

import typing
from contextlib import suppress
from random import Random

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import inspect

from fleetlink.errors import Refused
from fleetlink.protocol import messages
from fleetlink.security.group_key import GroupKey
from fleetlink.security.identity import Card, Credentials, Signed
from fleetlink.wire import Message, pack, unpack
from tests.support.properties import peak_bytes, seeded

MESSAGES = [
    *(
        each
        for each in vars(messages).values()
        if isinstance(each, type) and each.__module__ == messages.__name__
    ),
    *(Card, Credentials, GroupKey, Signed),
]
NAMES = st.text("abcXYZ019", min_size=1, max_size=32)


def valid(kind):
    """Every value that a field's type allows."""
    match kind:
        case inspect.StructType():
            return st.builds(kind.cls, **{field.name: valid(field.type) for field in kind.fields})
        case inspect.UnionType():
            return st.one_of(*map(valid, kind.types))
        case inspect.LiteralType():
            return st.sampled_from(kind.values)
        case inspect.TupleType():
            return st.tuples(*map(valid, kind.item_types))
        case inspect.VarTupleType():
            return st.lists(valid(kind.item_type), max_size=3).map(tuple)
        case inspect.DictType():
            return st.dictionaries(valid(kind.key_type), valid(kind.value_type), max_size=3)
        case inspect.BytesType():
            return st.binary(min_size=kind.min_length or 0, max_size=kind.max_length)
        case inspect.StrType():
            return NAMES if kind.pattern else st.text(max_size=kind.max_length)
        case inspect.IntType():
            return st.integers(kind.ge or 0, kind.le or 2**53)
        case inspect.FloatType():
            return st.floats(kind.ge, kind.le, allow_nan=False)
    return {inspect.BoolType: st.booleans(), inspect.NoneType: st.none()}[type(kind)]


def test_the_list_holds_every_message_of_every_link():
    links = (messages.V2VMessage, messages.FromEpc, messages.ToEpc, messages.FromNeighbour)
    assert {kind for link in links for kind in typing.get_args(link)} <= set(MESSAGES)
    assert all(issubclass(kind, Message) for kind in MESSAGES)


@pytest.mark.parametrize("kind", MESSAGES, ids=lambda kind: kind.__name__)
def test_a_message_survives_the_wire_and_damage_is_refused_or_well_typed(kind):
    @settings(seeded, max_examples=15)
    @given(valid(inspect.type_info(kind)), st.integers(0, 2**32))
    def check(message, seed):
        data, random = pack(message), Random(seed)
        assert unpack(data, kind) == message
        for _ in range(20):
            at = random.randrange(len(data))
            with pytest.raises(Refused):
                unpack(data[:at], kind)
            with suppress(Refused):
                damaged = unpack(data[:at] + random.randbytes(1) + data[at + 1 :], kind)
                assert isinstance(unpack(pack(damaged), kind), kind)

    check()


@pytest.mark.parametrize("kind", MESSAGES, ids=lambda kind: kind.__name__)
def test_a_claimed_length_takes_no_memory(kind):
    """Each field in turn claims four thousand million items or bytes, or is nested without end."""
    fields = len(kind.__struct_fields__) + 1
    claims = [bytes([code]) + b"\xff" * 4 for code in (0xC6, 0xDB, 0xDD, 0xDF)] + [b"\x91" * 50_000]

    @settings(seeded, max_examples=2)
    @given(valid(inspect.type_info(kind)))
    def check(message):
        values = msgspec.msgpack.decode(pack(message))
        for count in range(min(fields, len(values)) + 1):
            start = b"\xdc" + (count + 1).to_bytes(2, "big") + b"".join(map(pack, values[:count]))
            for claim in claims:
                assert peak_bytes(unpack, start + claim, kind) < 500_000

    check()
