"""Seeded properties of V2V frames."""

from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from epc_server.core.founding import new_identity
from fleetlink.errors import Refused
from fleetlink.protocol.messages import MAX_MEMBERS, MAX_MISSING, Chunk, Hello, Missing, Reject, Settle
from fleetlink.security.identity import Keys
from fleetlink.transport.frames import MAX_FRAME_BYTES, REPLAY_WINDOW, Frames
from fleetlink.transport.transfer import V2V_CHUNK_BYTES, published_chunk
from fleetlink.wire import WIRE_FORMAT
from tests.support.properties import seeded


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
