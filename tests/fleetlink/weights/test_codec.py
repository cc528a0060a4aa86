"""Seeded properties of the codec."""

from contextlib import suppress

import numpy as np
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fleetlink.errors import Refused
from fleetlink.weights import codec
from fleetlink.wire import pack, unpack
from tests.support.properties import peak_bytes, seeded

VECTORS = arrays("f4", st.integers(1, 2000), elements=st.floats(-1e4, 1e4, width=32))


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
