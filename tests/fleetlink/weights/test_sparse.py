import numpy as np
import pytest

from fleetlink.weights.codec import decode_sparse, exact, quantise
from fleetlink.weights.layout import Layout, Part
from fleetlink.weights.sums import FixedPointSum

SIZE = 30_011
LAYOUT = Layout({"part": Part("weights", {"w": (SIZE,)})})


@pytest.mark.parametrize("code", [exact, quantise, lambda values: quantise(values, 0.1)])
def test_passing_over_the_zeros_changes_no_bit(code):
    dense_sum, sparse_sum = FixedPointSum(SIZE), FixedPointSum(SIZE)
    for seed in range(20):
        values = np.random.default_rng(seed).standard_t(3, SIZE).astype("f4")
        sparse = decode_sparse({"part": code(values)}, LAYOUT)["part"]
        dense_sum.add(sparse.dense() * np.float32(0.7), 0.3)
        sparse_sum.add_sparse(sparse.times(0.7), 0.3)
    assert sparse_sum.divided_by(6).tobytes() == dense_sum.divided_by(6).tobytes()
