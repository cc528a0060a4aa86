import json

import numpy as np
import pytest
from PIL import Image

from agent.samples import read_frames, read_labelled
from agent.samples.store.sample_store import SampleStore
from fleetlearn.tasks import Boxes
from fleetlearn.tasks.frames import resized_frame
from fleetlink.config.model_spec import TaskSpec
from fleetlink.errors import UserError
from tests.agent.samples.frames import (
    FREE,
    LANES,
    SHAPE,
    STEERING,
    THINGS,
    WEATHER,
    everything,
    frame,
    use_camera_model,
)
from tests.support import needs

STRIPES = np.repeat(np.arange(4, dtype=np.uint8), 16)[None].repeat(48, 0)
YOLO = "0 0.375 0.5 0.25 0.5\n"
KITTI = "Car 0 0 0 16 12 32 36 1 1 1 0 0 0 0\n"
CAR = [0.25, 0.25, 0.5, 0.75, 0, 0]


@pytest.fixture
def put(unit, tmp_path):
    """Writes files: text, an array or image as a picture, or a number for that frame."""
    use_camera_model(unit)

    def put(files):
        for name, content in files.items():
            (file := tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
            content = frame(content, 48, 64) if isinstance(content, int) else content
            if isinstance(content, str | bytes):
                file.write_bytes(content.encode() if isinstance(content, str) else content)
            else:
                (Image.fromarray(content) if isinstance(content, np.ndarray) else content).save(file)
        return tmp_path / "set"

    return put


def stripes(path, spec=LANES):
    return read_labelled(path, spec).y[0, 0, ::8].tolist()


def boxes(path):
    return [each[Boxes.used(each)].tolist() for each in read_labelled(path, THINGS).y]


def voc(width=64, height=48, sides=(16, 12, 32, 36), name="Car", difficult=0):
    box = "".join(
        f"<{tag}>{side}</{tag}>" for tag, side in zip(("xmin", "ymin", "xmax", "ymax"), sides, strict=True)
    )
    size = f"<size><width>{width}</width><height>{height}</height></size>"
    one = f"<object><name>{name}</name><difficult>{difficult}</difficult><bndbox>{box}</bndbox></object>"
    return f"<annotation>{size}{one}</annotation>"


def with_palette(indices, colours):
    image = Image.fromarray(indices)
    image.putpalette(np.ravel(colours).tolist())
    return image


@pytest.mark.parametrize(
    ("image", "mask", "named"),
    [
        ("train/a.jpg", "trainannot/a.png", "train"),
        ("train/a.jpg", "trainannot/a.png", "trainannot"),
        ("images/a.JPG", "masks/a.PNG", "."),
        ("images/a.png", "labels/a_mask.png", "images/a.png"),
        ("images/val/a.jpg", "annotations/val/a.png", "images/val"),
        ("val_images/a.jpg", "val_masks/a.png", "val_images"),
        ("a.png", "a_mask.png", "."),
        ("images/seg1/a.png", "gt/seg1/a.png", "."),
        ("images/hermann/a.png", "ann/hermann/a.png", "."),
        ("JPEGImages/a.jpg", "SegmentationClass/a.png", "ImageSets/Segmentation/train.txt"),
        ("x/a b.jpg", "y/c.png", "list.txt"),
        (
            "leftImg8bit/train/ulm/a_leftImg8bit.png",
            "gtFine/train/ulm/a_gtFine_labelIds.png",
            "leftImg8bit/train",
        ),
    ],
)
def test_masks_are_found_and_follow_their_list_of_names(put, image, mask, named):
    names = "CAR\r\nsky\r\n\r\nroad\r\nUnlabelled\r\n".encode("utf-8-sig")
    lists = {"list.txt": "x\\a b.jpg y/c.png", "ImageSets/Segmentation/train.txt": "a\n"}
    top = put({image: 0, mask: STRIPES, "classes.txt": names} | lists)
    assert stripes(top / named) == [2, 0, 1, 255]


COLOURS = np.array([(200, 0, 0), (9, 9, 9), (0, 80, 1), (0, 0, 0)], np.uint8)
TABLES = {
    "label_colors.txt": "200 0 0\tCar\n9 9 9 Sky\n0 80 1\tRoad\n0 0 0\tVoid",
    "labelmap.txt": "# label:color_rgb\ncar:200,0,0::\nsky:9,9,9::\nroad:0,80,1::\nvoid:0,0,0::",
    "class_dict.csv": "name;r;g;b\nCar;200;0;0\nSky;9;9;9\nRoad;0;80;1\nVoid;0;0;0",
}


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("mask", [COLOURS[STRIPES], with_palette(3 - STRIPES, COLOURS[::-1]), STRIPES])
def test_a_colour_table_explains_colours_palettes_and_numbers(put, table, mask):
    assert stripes(put({"images/a.jpg": 0, "masks/a.png": mask, table: TABLES[table]})) == [2, 0, 1, 255]


NUMBERS = np.array([2, 0, 1, 255], np.uint8)[STRIPES]


@pytest.mark.parametrize(
    "mask",
    [
        NUMBERS,
        NUMBERS.astype(np.uint16),
        NUMBERS[..., None].repeat(3, 2),
        NUMBERS[::2, ::2],
        with_palette(NUMBERS, np.random.default_rng(0).integers(0, 256, (256, 3))),
        with_palette(STRIPES, np.repeat([2, 0, 1, 255], 3)),
    ],
)
def test_without_names_values_are_the_tasks_numbers(put, mask):
    assert stripes(put({"images/a.jpg": 0, "masks/a.png": mask})) == [2, 0, 1, 255]


@pytest.mark.parametrize(("mask", "ignore"), [(STRIPES, "3"), (COLOURS[STRIPES], "0,0,0")])
def test_a_value_that_nothing_explains_needs_ignore(put, add_data, mask, ignore):
    top = put(
        {"images/a.jpg": 0, "masks/a.png": mask, "labelmap.txt": TABLES["labelmap.txt"].rpartition("\n")[0]}
    )
    assert f"Give --ignore {ignore} " in add_data("lanes", top).output
    assert "Added 1 " in add_data("lanes", top, "--ignore", ignore).output


def test_white_is_the_second_class_only_if_no_mask_has_another_value(put):
    top = put({"images/a.jpg": 0, "masks/a.png": STRIPES // 2 * 255})
    assert stripes(top, FREE) == [0, 0, 1, 1]
    with pytest.raises(UserError, match="--ignore 255"):
        stripes(top, LANES)
    put({"images/b.jpg": 1, "masks/b.png": STRIPES // 2})
    assert stripes(top, FREE) == [0, 0, 255, 255]


def test_classes_that_the_task_lacks_are_ignored_or_count_as_other(put, add_data):
    top = put({"images/a.jpg": 0, "masks/a.png": STRIPES, "classes.txt": "0 sky\n1 road\n2 bus\n3 void"})
    assert (stripes(top), stripes(top, FREE)) == ([0, 1, 255, 255], [0, 1, 0, 255])
    assert "are ignored. Masks with them: bus 1" in add_data("lanes", top).output


def test_frames_without_a_fitting_mask_are_counted(put, add_data):
    masks = {"masks/0.png": NUMBERS, "masks/1.png": NUMBERS[:, :48], "masks/2.png": "junk", "images/9.bmp": 9}
    output = add_data("lanes", put({f"images/{n}.jpg": n for n in range(4)} | masks)).output
    for words in (
        "Added 1 ",
        "1 whose mask has other proportions",
        "1 whose mask is damaged",
        "1 without a mask",
        "1 not JPEG",
    ):
        assert words in output


def test_splits_and_rival_folders_are_never_chosen_silently(put, add_data):
    top = put({"train/a.jpg": 0, "test/b.jpg": 1, "train_masks/a.png": NUMBERS, "trainannot/a.png": NUMBERS})
    assert "several splits (test, train)" in add_data("lanes", top).output
    assert "Choose one with --labels" in add_data("lanes", top / "train").output
    assert "Added 1 " in add_data("lanes", top / "train", "--labels", top / "trainannot").output
    assert "no PNG masks" in add_data("lanes", top / "test").output


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("drawn_upright", [True, False])
def test_labels_stay_on_their_object_in_a_turned_frame(put, orientation, drawn_upright):
    pixels = np.zeros((48, 64), np.uint8)
    pixels[8:16, 8:32] = 255
    top = put({"masks/a.png": pixels // 255, "annotations/a.xml": voc(sides=(8, 8, 32, 16))})
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(pixels).save(top / "a.jpg", exif=exif)
    [(_, seen)] = read_frames(top / "a.jpg")
    lit = Image.fromarray(seen[..., 0] > 128)
    if drawn_upright:
        put({"masks/a.png": lit, "annotations/a.xml": voc(48, 64, lit.getbbox())})
    x, y, _ = read_labelled(top, LANES)
    assert (y == (x[..., 0] > 128)).mean() > 0.99
    np.testing.assert_allclose(boxes(top)[0][0][:4], np.divide(lit.getbbox(), [48, 64, 48, 64]), rtol=1e-6)


@pytest.mark.parametrize(
    "files",
    [
        {"labels/a.txt": YOLO},
        {"labels/a.txt": YOLO.replace(".", ",").encode("utf-16")},
        {"labels/a.txt": "0 .25 .25 .5 .25 .5 .75"},
        {"labels/a.txt": "1" + YOLO[1:], "data.yaml": "nc: 2\nnames: [no, CAR]"},
        {"labels/a.txt": "7" + YOLO[1:], "data.yaml": "names:\n  7: car  # the only one"},
        {"images/a.txt": "1" + YOLO[1:], "obj.names": "bus\ncar"},
        {"labels/a.txt": "1" + YOLO[1:], "box_classes.txt": "bus\ncar", "classes.txt": "sky\nroad"},
        {"label_2/a.txt": KITTI},
        {"Annotations/a.xml": '\ufeff<?xml version="1.0" encoding="utf-8"?>\n' + voc()},
        {"annotations/a.xml": voc(0, 0)},
        {"annotations/a.xml": voc(128, 96, (32, 24, 64, 72))},
    ],
)
def test_each_format_gives_the_same_box(put, files):
    assert boxes(put({"images/a.jpg": 0} | files)) == [[CAR]]


def test_difficult_and_dont_care_are_crowds(put):
    files = {"labels/a.xml": voc(difficult=1), "labels/b.txt": KITTI.replace("Car", "DontCare")}
    assert boxes(put({"images/a.jpg": 0, "images/b.jpg": 1} | files)) == [
        [[*CAR[:5], 1]],
        [[*CAR[:4], -1, 1]],
    ]


def test_only_in_yolo_does_a_missing_file_mean_an_empty_frame(put):
    top = put({f"images/{n}.jpg": n for n in (8, 9, 10)} | {"labels/8.txt": "", "labels/9.txt": YOLO})
    assert boxes(top) == [[], [CAR], []]
    assert boxes(put({"labels/9.txt": KITTI})) == [[], [CAR]]


@pytest.mark.parametrize(
    ("label", "message"),
    [
        ("0 24 24 16 24", "line 1: YOLO's boxes are shares"),
        (YOLO + "5" + YOLO[1:], "line 2: the class 5 is not among"),
        ("0 0.5 0.5 0.1", "it has 4 values"),
        ("0 0.5 0.5 0.1 nan", "'nan' is not a number"),
        (YOLO * 101, "1 with more than 100 boxes"),
        (KITTI.replace("16 12 32", "160 12 320"), "outside the frame"),
        (KITTI.replace("Car", "Van"), r"none of its boxes' classes \(Van\)"),
    ],
)
def test_bad_boxes_are_explained(put, label, message):
    with pytest.raises(UserError, match=message):
        boxes(put({"images/a.jpg": 0, "labels/a.txt": label}))


def test_coco_has_sparse_ids_crowds_and_empty_frames(put, add_data):
    coco = {
        "images": [{"id": n, "file_name": f"pics/{n}.jpg", "width": 128, "height": 96} for n in (10, 9, 77)],
        "categories": [
            {"id": 90, "name": "Car"},
            {"id": 3, "name": "traffic_light"},
            {"id": 4, "name": "dog"},
        ],
        "annotations": [
            {"image_id": 10, "category_id": n, "bbox": [32, 24, 32, 48], "iscrowd": int(n == 3)}
            for n in (90, 3, 4)
        ],
    }
    file = put({"pics/9.jpg": 0, "pics/10.jpg": 1, "a.json": json.dumps(coco).encode("utf-8-sig")}) / "a.json"
    assert boxes(file) == [[], [CAR, [*CAR[:4], 1, 1]]]
    output = add_data("things", file).output
    assert "left out: dog 1" in output and "1 whose frame was not found (pics/77.jpg)" in output
    assert "not a COCO file" in add_data("things", put({"a.json": "[]"}) / "a.json").output


A, B = "1479425441182877835", "1479425441182877836"  # the same as floats


@pytest.mark.parametrize(
    "text",
    [
        f"frame_id,steering_angle,public\n{A},-0.5,0\n{B},0.25,1\n",
        f"{B},0.25\n{A},-0.5\n",
        f"{A}.jpg -0.5\n{B}.jpg 0.25\n",
        f"Monday's drive\r\n\r\nAngle;File\r\n-0,5;center\\{A}.jpg\r\n0,25;center\\{B}.jpg\r\n",
        f",image,speed,target\n0,C:\\log\\{A}.jpg,3,-0.5\n1,C:\\log\\{B}.jpg,4,0.25\n2,lost.jpg,4,1\n",
    ],
)
def test_a_table_gives_each_image_its_value(put, text):
    top = put({f"center/{A}.jpg": 0, f"center/{B}.jpg": 1, "log.csv": text})
    x, y, _ = read_labelled(top / "log.csv", STEERING)
    assert y.ravel().tolist() == [-0.5, 0.25]
    served = [resized_frame(each, *SHAPE[:2]) for _, each in read_frames(top / "center")]
    np.testing.assert_array_equal(x, served)


@pytest.mark.parametrize(
    "text", ["a.jpg,WET\nb.jpg,dry\n", "a,wet\nb,dry\n", "name,by,road\na,me,wet\nb,me,dry\n"]
)
def test_a_table_may_name_classes(put, text):
    assert read_labelled(put({"a.jpg": 0, "b.jpg": 1, "t.csv": text}) / "t.csv", WEATHER).y.tolist() == [1, 0]


def test_a_table_that_leaves_something_open_says_how_to_name_it(put, add_data, unit):
    top = put({"left/a.jpg": 0, "right/a.jpg": 1, "t.csv": "file,angle,speed\na.jpg,0.5,3.5\n"})
    assert "--target, from: angle, speed" in add_data("steering", top / "t.csv").output
    assert "with --frames" in add_data("steering", top / "t.csv", "--target", "speed").output
    add_data("steering", top / "t.csv", "--target", "speed", "--frames", top / "left")
    assert everything(SampleStore(unit.samples), "steering", STEERING)[1].tolist() == [[3.5]]


def test_values_that_cannot_be_read_do_not_make_another_column_the_target(put):
    top = put({"a.jpg": 0, "b.jpg": 1, "t.csv": "file,angle,public\na.jpg,(0.5),0\nb.jpg,(0.2),1\n"})
    with pytest.raises(UserError, match=r"line 2: .* is not a number"):
        read_labelled(top / "t.csv", STEERING)


def test_one_drive_gives_a_holdout_of_neighbours(put, add_data, unit):
    top = put(
        {f"f{n}.jpg": n for n in range(60)} | {"t.csv": "".join(f"f{n}.jpg,{n}.5\n" for n in range(60))}
    )
    add_data("steering", top / "t.csv")
    held = everything(SampleStore(unit.samples), "steering", STEERING, ["holdout"])[1].ravel()
    assert np.diff(held).tolist() == [1, 1, 1]
    assert [name for name, _ in read_frames(top)] == [f"f{n}.jpg" for n in range(60)]


def test_the_published_sets_give_their_published_counts():
    cars = TaskSpec(kind="detection", shape=SHAPE, classes=("car", "pedestrian"))
    for path, counts in ("kitti_tiny", [188, 209, 36]), ("camvid/val", [0, 156, 179]):
        y = read_labelled(needs.data(path), cars).y
        assert np.bincount(y[Boxes.used(y)][:, 4].astype(int) + 1).tolist() == counts
    numbered, coloured = (
        read_labelled(needs.data(f"camvid/{each}"), LANES).y for each in ("val", "valannot32")
    )
    assert ((numbered[:100] == 0) == (coloured == 0)).mean() > 0.99


def coco(*names):
    found = [
        {"image_id": 9, "category_id": n + 5, "bbox": [16, 12, 16, 24], "iscrowd": 0.0}
        for n in range(len(names))
    ]
    listed = [{"id": n + 5, "name": name} for n, name in enumerate(names)]
    return json.dumps(
        {"images": [{"id": 9, "file_name": "a.jpg"}], "annotations": found, "categories": listed}
    )


def test_a_data_sets_classes_match_without_their_spaces_or_by_rename(put, add_data, unit):
    top = put({"a.jpg": 0, "set.json": coco("TrafficLight", "Van", "person")})
    assert "left out: person 1." in add_data("things", top / "set.json", "--rename", "van=Car").output
    [stored] = everything(SampleStore(unit.samples), "things", THINGS)[1]
    assert stored[Boxes.used(stored), 4].tolist() == [1, 0]
    assert "lorry is not one of" in add_data("things", top / "set.json", "--rename", "van=lorry").output
    assert "'stop sign=stop'" in add_data("things", top / "set.json", "--rename", "van").output


def test_masks_of_which_every_class_would_be_the_rest_are_refused(put, add_data, unit):
    top = put({"images/a.jpg": 0, "masks/a.png": STRIPES, "classes.txt": "background\nstreet\nlane\ntree"})
    refused = add_data("free", top / "images")
    assert refused.exit_code == 1 and "would count as other" in refused.output
    add_data("free", top / "images", "--rename", "street=road", "--rename", "lane=road")
    assert everything(SampleStore(unit.samples), "free", FREE)[1][0, 0, ::8].tolist() == [0, 1, 1, 0]


def test_reading_into_memory_warns_of_what_it_leaves_out(put, caplog):
    top = put({"images/a.jpg": 0, "images/b.jpg": 1, "labels/a.txt": KITTI + KITTI.replace("Car", "Tram")})
    assert boxes(top / "images") == [[CAR]]
    assert "Skipped 1 without a file of boxes" in caplog.text and "left out: Tram 1." in caplog.text
