"""Seeded properties of every message, the codec, frames and transfers."""

import tracemalloc
import typing
from contextlib import suppress
from random import Random

import msgspec
import numpy as np
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from msgspec import inspect

from epc_server.core.founding import new_identity
from fleetlink.errors import Refused
from fleetlink.protocol import messages
from fleetlink.protocol.messages import MAX_MEMBERS, MAX_MISSING, Chunk, Hello, Missing, Reject, Settle
from fleetlink.security.group_key import GroupKey
from fleetlink.security.identity import Card, Credentials, Keys, Signed
from fleetlink.transport.frames import MAX_FRAME_BYTES, REPLAY_WINDOW, Frames
from fleetlink.transport.transfer import MAX_PER_SENDER, V2V_CHUNK_BYTES, Inbox, Outbox, published_chunk
from fleetlink.weights import codec
from fleetlink.wire import WIRE_FORMAT, Message, pack, unpack
from hw_tests.chaos.fuzzing import Targets

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)
MESSAGES = [
    *(
        each
        for each in vars(messages).values()
        if isinstance(each, type) and each.__module__ == messages.__name__
    ),
    *(Card, Credentials, GroupKey, Signed),
]
NAMES = st.text("abcXYZ019", min_size=1, max_size=32)
VECTORS = arrays("f4", st.integers(1, 2000), elements=st.floats(-1e4, 1e4, width=32))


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


def peak_bytes(refusing, *arguments):
    tracemalloc.start()
    try:
        with pytest.raises(Refused):
            refusing(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@seeded
@given(VECTORS)
def test_the_codec_is_exact_or_within_half_a_step(values):
    assert codec.decode(codec.exact(values), values.size).tobytes() == values.tobytes()
    coded = codec.quantise(values)
    error = np.abs(codec.decode(unpack(pack(coded), codec.Quantised), values.size) - values)
    assert error.max() <= 0.501 * coded.step


def test_a_sparse_update_takes_within_two_percent_of_its_entropy():
    values = np.random.default_rng(0).standard_normal(150_000, np.float32)
    coded = codec.quantise(values)
    counts = np.unique(codec.decode(coded, values.size), return_counts=True)[1]
    assert 8 * len(pack(coded)) < 1.02 * -(counts * np.log2(counts / values.size)).sum()


@seeded
@given(st.floats(0, 1e30), st.binary(max_size=300), st.binary(max_size=300), st.integers(1, 3000))
def test_any_streams_decode_to_sound_values_of_the_right_size_or_are_refused(step, gaps, multiples, size):
    multiples = multiples.ljust(len(gaps), b"\1")[: len(gaps) - gaps.count(255)]
    for coded in (
        codec.Quantised(step, gaps, multiples),
        codec.Quantised(step, zstandard.compress(gaps), zstandard.compress(multiples)),
        codec.Quantised(step, zstandard.compress(gaps), zstandard.compress(multiples), gaps[::8]),
    ):
        with suppress(Refused):
            values = codec.decode(coded, size)
            assert values.shape == (size,) and np.abs(values).max() <= codec.MAX_VALUE


@pytest.mark.parametrize("states_its_size", [True, False])
def test_a_body_that_expands_is_refused_before_memory_is_taken(states_its_size):
    bomb = zstandard.ZstdCompressor(write_content_size=states_its_size).compress(bytes(50_000_000))
    for coded in (codec.Quantised(1, b"", bomb), codec.Quantised(1, bomb, zstandard.compress(b"\1"))):
        assert peak_bytes(codec.decode, coded, 1000) < 100_000


@seeded
@given(st.integers(1, 20 * V2V_CHUNK_BYTES), st.floats(0, 0.5), st.integers(0, 2**32))
def test_a_transfer_finishes_through_loss_repeats_and_reordering(size_bytes, loss, seed):
    random = Random(seed)
    parcel, outbox, inbox = random.randbytes(size_bytes), Outbox(), Inbox(V2V_CHUNK_BYTES, 10**5, 10**6)
    for now_s in range(100):
        outbox.offer(parcel, "b", now_s)
        for _, missing in inbox.repairs(now_s):
            outbox.repair("b", missing, now_s)
        chunks = []
        while outbox.busy:
            chunks += [outbox.next_chunk()[1]] * random.choice([1, 1, 2])
        for chunk in random.sample(chunks, len(chunks)):
            if random.random() >= loss and (whole := inbox.add("a", chunk, now_s)) is not None:
                assert whole == parcel
                return
    pytest.fail("it never arrived")


@seeded
@given(st.integers(0, 2**32), st.integers(1, 40))
def test_no_chunks_make_an_inbox_outgrow_its_limits_or_yield_a_false_parcel(seed, senders):
    random, inbox = Random(seed), Inbox(100, 1000, 3000)
    for now_s in range(300):
        count = random.choice([0, 1, 3, 10, 11, 2**53])
        chunk = Chunk(
            bytes([random.randrange(9)] * 12), random.randrange(12), count, bytes(random.randint(90, 101))
        )
        with suppress(Refused):
            assert inbox.add(str(random.randrange(senders)), chunk, now_s) is None
        assert sum(len(data) for each in inbox._incoming.values() for data in each.chunks.values()) <= 3000
        assert len(inbox._incoming) <= senders * (MAX_PER_SENDER + 1)


def pair():
    """With the longest names and the largest counters, and known to each other."""
    both = [Frames(new_identity(Keys(b"epc"), name * 32, name.encode()), 2**53, Random(0)) for name in "ab"]
    for one, other in (both, both[::-1]):
        one._count = 2**52
        other.open(one.seal(Settle(bytes(12)), None, with_card=True))
    return both


def test_the_largest_messages_fit_a_frame():
    sender, receiver = pair()
    most, name = 2**53, "b" * 32
    members = {f"{number:032}": 2**32 - 1 for number in range(MAX_MEMBERS)}
    hello = Hello(most, "CH", (1.1, 1.1, 1.1, 1.1), 1.1, True, True, most, most, True, name, most, members)
    chunk = Chunk(bytes(12), 2**32 - 1, 2**32 - 1, bytes(V2V_CHUNK_BYTES), 2**32 - 1)
    missing = Missing(bytes(12), (2**16 - 1,) * MAX_MISSING)
    large_model = Missing(bytes(12), (2**16,) * MAX_MISSING)
    for message, to in [
        (hello, None),
        *((chunk, None), (chunk, name), (missing, name), (large_model, name)),
        (Reject(bytes(12), "x" * 300), name),
    ]:
        frame = sender.seal(message, to, with_card=message is hello)
        assert len(frame) <= MAX_FRAME_BYTES and receiver.open(frame)[1] == message


@seeded
@given(st.lists(st.integers(0, 2 * REPLAY_WINDOW), max_size=60))
def test_a_frame_is_taken_once_unless_it_has_been_overtaken_too_far(order):
    sender, receiver = pair()
    frames = [sender.seal(Settle(bytes(12)), "b" * 32) for _ in range(2 * REPLAY_WINDOW + 1)]
    taken = {-1}
    for index in order:
        if index in taken or index <= max(taken) - REPLAY_WINDOW:
            with pytest.raises(Refused, match="replayed"):
                receiver.open(frames[index])
        else:
            assert receiver.open(frames[index])
            taken.add(index)


def test_no_byte_of_a_frame_can_be_changed():
    sender, receiver = pair()
    frame = sender.seal(Settle(bytes(12)), None)
    for at in range(len(frame)):
        for bad in (frame[:at], frame[:at] + bytes([frame[at] ^ 1]) + frame[at + 1 :]):
            with pytest.raises(Refused):
                receiver.open(bad)
    assert receiver.open(frame)


def test_an_unknown_wire_format_is_named_on_both_links():
    sender, receiver = pair()
    later = bytes([WIRE_FORMAT[0] + 1])
    for read in (receiver.open, published_chunk):
        with pytest.raises(Refused, match="another release"):
            read(later + sender.seal(Settle(bytes(12)), None)[1:])


def test_running_cores_survive_whatever_an_enrolled_car_signs():
    """The fuzzer's targets, with plain random damage to its starting inputs."""
    targets, random = Targets(), Random(0)
    for sample in targets.samples():
        for _ in range(60):
            damaged = bytearray(sample)
            for _ in range(random.randint(1, 3)):
                damaged[random.randrange(1, len(damaged))] = random.choice(
                    [0, 1, 0x7F, 0xC0, random.randrange(256)]
                )
            targets.feed(bytes(damaged))
    assert {"malformed message", "bad signature"} <= targets.refusals
