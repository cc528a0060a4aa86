"""Seeded properties of transfers."""

from contextlib import suppress
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetlink.errors import Refused
from fleetlink.protocol.messages import Chunk
from fleetlink.transport.transfer import MAX_PER_SENDER, V2V_CHUNK_BYTES, Inbox, Outbox
from tests.support.properties import seeded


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
