import gzip
import io
import struct
import zipfile

import numpy as np
import pytest

from agent.samples import read_inputs, read_labelled
from agent.samples.store.sample_store import SampleStore
from fleetlink.errors import UserError
from tests.agent.samples.tasks import DIGITS, SIGNS, signs

X, Y, _ = signs(1500)  # more than one batch


@pytest.mark.parametrize(
    "arrays",
    [
        {"x": X, "y": Y},
        {"X": X.astype(">i4"), "Labels": Y.astype("f4")[:, None]},
        {"x": np.asfortranarray(X), "y": np.array(["STOP", "give_way", "vorfahrt fu\u0308r"])[Y]},
    ],
)
def test_npz_files_give_the_same_samples(tmp_path, arrays):
    np.savez_compressed(tmp_path / "a.npz", **arrays)
    x, y, _ = read_labelled(tmp_path / "a.npz", SIGNS)
    np.testing.assert_array_equal(x, X, strict=True)
    np.testing.assert_array_equal(y, Y, strict=True)


def test_inputs_need_no_labels_and_keep_their_order(tmp_path):
    np.savez(tmp_path / "a.npz", x=X)
    np.save(tmp_path / "one.npy", X[7])
    np.testing.assert_array_equal(np.concatenate(list(read_inputs(tmp_path / "a.npz", SIGNS))), X)
    np.testing.assert_array_equal(next(read_inputs(tmp_path / "one.npy", SIGNS)), X[7:8])


def test_tracks_become_groups(tmp_path):
    np.savez(tmp_path / "a.npz", x=X[:3], y=Y[:3], track=[4, 9, 4])
    a, b, c = read_labelled(tmp_path / "a.npz", SIGNS).groups
    assert a == c != b


@pytest.mark.parametrize(
    ("name", "pack"),
    [("{}-idx{}-ubyte.gz", gzip.compress), ("{}.idx{}-ubyte", bytes), ("{}-idx{}-ubyte.gz", bytes)],
)
def test_idx_files_are_read_packed_or_not(tmp_path, name, pack):
    x = np.random.default_rng(0).integers(0, 256, (3, 28, 28), np.uint8)
    images = tmp_path / name.format("t10k-images", 3)
    images.write_bytes(pack(struct.pack(">4I", 0x803, 3, 28, 28) + x.tobytes()))
    with pytest.raises(UserError, match="no labels lie beside it"):
        read_labelled(images, DIGITS)
    (tmp_path / name.format("t10k-labels", 1)).write_bytes(pack(struct.pack(">2I", 0x801, 3) + b"\7\2\1"))
    samples = read_labelled(images, DIGITS)
    np.testing.assert_array_equal(samples.x, x)
    assert samples.y.tolist() == [7, 2, 1]


def npz(**arrays):
    content = io.BytesIO()
    np.savez(content, **arrays)
    return content.getvalue()


def claiming(shape):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, claimed in ("x.npy", shape), ("y.npy", shape[:1]):
            with archive.open(name, "w") as member:
                np.lib.format.write_array_header_1_0(
                    member, {"descr": "u1", "fortran_order": False, "shape": claimed}
                )
    return content.getvalue()


GOOD = npz(x=X, y=Y)
BAD_FILES = {
    "damaged or cut short": GOOD[:-100],
    "Bad CRC": GOOD[:5000] + bytes([GOOD[5000] ^ 1]) + GOOD[5001:],
    "not a zip file": b"",
    "no array named y, only x": npz(x=X),
    "x has 1,500 samples, but y has 3": npz(x=X, y=Y[:3]),
    "shape 1500×3×16×16, but this task takes N×16×16×3": npz(x=X.transpose(0, 3, 1, 2), y=Y),
    "float64 values, but images are uint8": npz(x=X / 255, y=Y),
    "x runs from 1 to 256": npz(x=X.astype(int) + 1, y=Y),
    "label 3, but this task's labels are 0 to 2": npz(x=X, y=np.r_[Y[:-1], 3]),
    "label 0.5": npz(x=X[:1], y=[0.5]),
    "3 values per sample": npz(x=X, y=np.eye(3)[Y]),
    "'go' is not a class": npz(x=X[:1], y=["go"]),
    "object values": npz(x=X[:1], y=np.array([{}])),
    "holds no samples": npz(x=X[:0], y=Y[:0]),
    "over the limit": claiming((10**12, 16, 16, 3)),
    "x ends early": claiming((10**6, 16, 16, 3)),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_gets_one_line_and_changes_nothing(tmp_path, unit, add_data, cause):
    store = SampleStore(unit.samples)
    store.add("signs", SIGNS, [signs(20, seed=1)])
    before = store.revision(), store.counts()
    (tmp_path / "bad.npz").write_bytes(BAD_FILES[cause])
    result = add_data("signs", tmp_path / "bad.npz", "--replace")
    [line] = result.output.splitlines()
    assert result.exit_code == 1 and cause in line and "bad.npz" in line
    assert (store.revision(), store.counts()) == before


def test_a_wrong_task_or_path_makes_no_store(tmp_path, unit, add_data):
    assert "Its tasks: signs, digits" in add_data("sings", tmp_path).output
    assert "nothing.npz does not exist" in add_data("signs", tmp_path / "nothing.npz").output
    assert not unit.samples.exists()


def test_add_data_reports_what_it_did(tmp_path, add_data):
    np.savez(tmp_path / "a.npz", x=X[:100], y=Y[:100], track=np.arange(100) // 2)
    np.savez(tmp_path / "b.npz", x=X[99:102], y=Y[99:102], track=[49, 49, 50])
    assert add_data("Signs", tmp_path / "a.npz").output.startswith("Added 100 samples to signs.\n")
    assert add_data("signs", tmp_path / "a.npz").output.splitlines()[:2] == [
        "Added 0 samples to signs.",
        "Skipped 100 already stored.",
    ]
    lines = add_data("signs", tmp_path / "b.npz", "--test").output.splitlines()
    assert [line[:20] for line in lines[:3]] == [
        "Added 2 test samples",
        "Moved 1 from trainin",
        "Note: 1 belong to a ",
    ]
    assert lines[3].endswith("3 to test.")


def test_add_data_keeps_the_cap_in_the_units_settings(tmp_path, unit, add_data):
    unit.settings_file.write_text("[samples]\nmax_mb = 1")
    np.savez(tmp_path / "a.npz", x=X, y=Y)
    assert "The store is full" in add_data("signs", tmp_path / "a.npz").output
    assert (unit.samples / "samples.db").stat().st_size <= 1e6
