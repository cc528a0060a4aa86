import numpy as np
import pytest

from fleetlink.errors import UserError
from fleetlink.io.frozen import read_frozen
from fleetlink.weights.frozen import split_frozen
from fleetlink.weights.layout import Layout, Part

LAYOUT = Layout({"camera": Part("weights", {"w": (3,)}), "camera.frozen": Part("frozen", {"stem": (5,)})})
ENCODER = {"camera": np.ones(3, "f4"), "camera.frozen": np.arange(5, dtype="f4")}


def test_frozen_weights_leave_the_encoder_for_a_file_that_is_checked(tmp_path):
    layout, encoder, content = split_frozen(LAYOUT, ENCODER)
    assert set(layout.parts) == set(encoder) == {"camera"}
    file = tmp_path / layout.frozen.name
    with pytest.raises(UserError, match="missing or damaged"):
        read_frozen(tmp_path, layout.frozen)
    file.write_bytes(content)
    assert read_frozen(tmp_path, layout.frozen)["camera.frozen"].tolist() == [0, 1, 2, 3, 4]
    file.write_bytes(content[:-1] + b"\1")
    with pytest.raises(UserError, match="missing or damaged"):
        read_frozen(tmp_path, layout.frozen)
