import os
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from agent.samples import read_inputs, read_labelled
from agent.samples.readers.images import read_image
from fleetlink.config.model_spec import TaskSpec
from fleetlink.errors import Unfit, UserError
from tests.agent.samples.tasks import DIGITS, SIGNS, signs
from tests.support import needs


def picture(path, grey=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (40, 30), (grey,) * 3).save(path)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [(mode, "png") for mode in ("RGB", "RGBA", "L", "LA", "P")]
    + [("RGB", "JPG"), ("CMYK", "jpeg"), ("RGB", "ppm")],
)
def test_any_mode_and_size_gives_the_same_pixels(tmp_path, mode, suffix):
    Image.new("RGB", (301, 47), (102,) * 3).convert(mode).save(file := tmp_path / f"a.{suffix}")
    for spec in SIGNS, DIGITS:
        np.testing.assert_array_equal(read_image(file, spec), np.full(spec.shape, 102, np.uint8), strict=True)


@pytest.mark.parametrize(
    "content",
    [
        b"P5 1 1 65535\n" + struct.pack(">H", 102 * 257),
        b"P5 1 1 4095\n" + struct.pack(">H", 1638),
        b"P6 1 1 65535\n" + struct.pack(">3H", *[102 * 257] * 3),
    ],
)
def test_deep_ppm_is_scaled_not_clipped(tmp_path, content):
    (tmp_path / "a.ppm").write_bytes(content)
    assert (read_image(tmp_path / "a.ppm", SIGNS) == 102).all()


def test_16_bit_png_is_scaled_not_clipped(tmp_path):
    Image.fromarray(np.full((5, 5), 102 * 257, np.uint16)).save(tmp_path / "a.png")
    assert (read_image(tmp_path / "a.png", SIGNS) == 102).all()


@pytest.mark.parametrize("suffix", ["png", "pgm"])
@pytest.mark.parametrize("bits", [8, 10, 12])
def test_16_bits_that_are_partly_filled_need_their_depth(tmp_path, add_data, suffix, bits):
    (file := tmp_path / "stop" / f"a.{suffix}").parent.mkdir()
    Image.fromarray(np.full((5, 5), 204 << (bits - 8), np.uint16)).convert("I").save(tmp_path / "a.pgm")
    Image.fromarray(np.full((5, 5), 204 << (bits - 8), np.uint16)).save(tmp_path / "a.png")
    (tmp_path / file.name).rename(file)
    assert "--bits" in add_data("signs", file).output
    assert "Added 1 sample" in add_data("signs", file, "--bits", bits).output
    assert (read_image(file, SIGNS, bits) == 204).all()


def test_a_depth_that_would_clip_or_blacken_is_refused(tmp_path):
    Image.fromarray(np.full((5, 5), 1024, np.uint16)).save(tmp_path / "a.png")
    with pytest.raises(Unfit, match="brighter than --bits 10"):
        read_image(tmp_path / "a.png", SIGNS, 10)
    (tmp_path / "a.ppm").write_bytes(b"P6 1 1 65535\n" + struct.pack(">3H", 1000, 500, 0))
    with pytest.raises(Unfit, match="16-bit colour"):
        read_image(tmp_path / "a.ppm", SIGNS)


def test_what_is_transparent_does_not_show(tmp_path):
    Image.new("RGBA", (5, 5), (255, 0, 0, 0)).save(tmp_path / "alpha.png")
    Image.new("P", (5, 5)).save(tmp_path / "palette.png", transparency=0)
    assert all((read_image(file, SIGNS) == 128).all() for file in tmp_path.iterdir())


def test_a_photo_is_turned_upright(tmp_path):
    left_is_white = np.zeros((300, 600), np.uint8)
    left_is_white[:, :300] = 255
    exif = Image.Exif()
    exif[0x0112] = 6  # the stored left edge is the top
    Image.fromarray(left_is_white).save(tmp_path / "a.jpg", exif=exif)
    x = read_image(tmp_path / "a.jpg", DIGITS)
    assert x[:12].min() > 240 and x[16:].max() < 15


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_agrees_with_pillow(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(signs(1).x[0]).save(tmp_path / "a.png", exif=exif)
    with Image.open(tmp_path / "a.png") as image:
        np.testing.assert_array_equal(read_image(tmp_path / "a.png", SIGNS), ImageOps.exif_transpose(image))


@pytest.mark.parametrize("side", [7_000, 100_000])
def test_a_huge_image_is_refused_by_its_header(tmp_path, side):
    picture(file := tmp_path / "a.png")
    png = file.read_bytes()
    header = b"IHDR" + struct.pack(">2I", side, side) + png[24:29]
    file.write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    with pytest.raises(Unfit, match="over 40 megapixels"):
        read_image(file, SIGNS)


def test_class_folders_go_by_name_or_number_and_the_rest_is_reported(tmp_path, add_data):
    top = tmp_path / "export" / "signs"
    for grey, name in enumerate(["STOP/a.png", "give_way/b.PNG", "002/drive/c.ppm", "cats/d.png", "e.png"]):
        picture(top / name, grey)
    (top / "STOP" / "cut\n.jpg").write_bytes(b"\xff\xd8\xff")
    (top / "STOP" / "notes.txt").touch()
    (top / "STOP" / "._a.png").touch()
    (top / "STOP" / "loop").symlink_to(top)
    os.mkfifo(top / "STOP" / "pipe.png")
    samples = read_labelled(top.parent, SIGNS)
    assert len(samples.y) == 3 and samples.y.tolist() == samples.x[:, 0, 0, 0].tolist()
    assert add_data("signs", top.parent).output.splitlines()[:-1] == [
        "Added 3 samples to signs.",
        f"Skipped 1 outside any class folder ({top}/e.png).",
        f"Skipped 1 damaged, or not JPEG, PNG or PPM ({top}/STOP/cut?.jpg).",
        f"Skipped 2 not JPEG, PNG or PPM (first: {top}/STOP/notes.txt).",
        f"Skipped 1 in a folder that is not named after a class ({top}/cats/d.png).",
    ]


def test_one_class_folder_or_one_of_its_images_can_be_named(tmp_path):
    picture(tmp_path / "give way" / "a.png")
    for path in tmp_path / "give way", tmp_path / "give way" / "a.png":
        assert read_labelled(path, SIGNS).y.tolist() == [1]


def test_training_and_test_folders_are_not_mixed(tmp_path):
    picture(tmp_path / "train" / "stop" / "a.png")
    picture(tmp_path / "test" / "stop" / "a.png")
    with pytest.raises(UserError, match=r"no folder \(test, train\) is named after a class"):
        read_labelled(tmp_path, SIGNS)


def test_gtsrb_tracks_are_groups_within_their_class(tmp_path):
    for grey, name in enumerate(["0/00007_00000", "0/00007_00001", "0/00008_00000", "1/00007_00000"]):
        picture(tmp_path / "GTSRB/Final_Training/Images" / f"0000{name}.ppm", grey)
    a, b, c, d = read_labelled(tmp_path, SIGNS).groups
    assert a == b and len({b, c, d}) == 3


def test_gtsrb_test_images_take_their_labels_from_the_separate_download(tmp_path):
    images = tmp_path / "GTSRB/Final_Test/Images"
    picture(images / "00000.ppm")
    picture(images / "00001.ppm")
    (images / "GT-final_test.test.csv").write_text("Filename;Width\n00000.ppm;40\n00001.ppm;40\n")
    with pytest.raises(UserError, match="no labels"):
        read_labelled(tmp_path, SIGNS)
    (tmp_path / "GT-final_test.csv").write_text("Filename;Width;ClassId\n00001.ppm;40;0\n00000.ppm;40;2\n")
    assert read_labelled(tmp_path, SIGNS).y.tolist() == [2, 0]


def test_inputs_come_in_name_order_and_a_bad_one_is_an_error(tmp_path):
    picture(tmp_path / "b.png", 2)
    picture(tmp_path / "a.png", 1)
    assert [x[0, 0, 0, 0] for x in read_inputs(tmp_path, SIGNS)] == [1, 2]
    (tmp_path / "c.png").touch()
    with pytest.raises(UserError, match=r"c\.png is damaged"):
        list(read_inputs(tmp_path, SIGNS))


def test_real_gtsrb_folders():
    samples = read_labelled(needs.data("gtsrb/native_sample"), TaskSpec(classes=tuple(map(str, range(43)))))
    assert samples.y.tolist() == [0] * 20 + [14] * 20 + [33] * 20
    assert np.unique(samples.groups, return_counts=True)[1].tolist() == [5] * 12
