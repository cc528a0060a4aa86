import numpy as np
import pytest
from onnx import TensorProto

from agent.teacher.network import Network
from agent.teacher.settings import TeacherSettings
from agent.teacher.teacher import Teacher
from fleetlearn.tasks import Boxes
from fleetlink.errors import UserError
from tests.agent.samples.frames import FREE, LANES, STEERING, THINGS, frame
from tests.agent.teacher.made_up import NAMES, by_colour, constant

WIDE = frame(0, 32, 64)
CAR = [0.25, 0.25, 0.75, 0.5]
SQUARE = (1, 3, 64, 64)
f32 = np.float32


def teacher(folder, spec=THINGS, **settings):
    return Teacher("task", spec, TeacherSettings("big.onnx", **{"size": 32} | settings), folder)


def listed(boxes, label=1, names=("boxes", "scores", "labels")):
    return dict(zip(names, (f32([boxes]), f32([0.9]), np.array([label])), strict=True))


def yolo(*scores):
    """In a letterbox: a car, the same car less surely, and nothing."""
    rows = [[32, 12, 32, 8, *scores], [33, 12, 32, 8, *(0.95 * f32(scores))], [9] * 4 + [0] * len(scores)]
    return f32([rows])


CENTRED = f32([[[0.5, 0.375, 0.5, 0.25]]])
CONVENTIONS = {
    "DETR": (
        {"logits": np.log(f32([[[0.01, 0.9, 0.01, 0.01, 0.07]]])), "pred_boxes": CENTRED},
        {"more": {"pixel_mask": (TensorProto.INT64, (1, 64, 64))}},
    ),
    "DETR with sigmoids": ({"logits": f32([[[-5, np.log(9), -5, -5]]]), "pred_boxes": CENTRED}, {}),
    "YOLOv8": ({"output0": yolo(0, 0.9, 0, 0).transpose(0, 2, 1)}, {"shape": SQUARE}),
    "YOLOv5": ({"output0": yolo(0.95, 0, 0.9 / 0.95, 0, 0)}, {"shape": SQUARE}),
    "YOLO with its own NMS": ({"output0": f32([[[16, 8, 48, 16, 0.9, 1], [0] * 6]])}, {"shape": SQUARE}),
    "torchvision": (listed([16, 8, 48, 16]), {"shape": (3, "h", "w")}),
    "RT-DETR": (listed(CAR), {"shape": SQUARE, "more": {"orig_target_sizes": (TensorProto.INT64, (1, 2))}}),
    "MMDeploy": ({"dets": f32([[[16, 8, 48, 16, 0.9]]]), "labels": np.array([[1]])}, {}),
    "TensorFlow": (
        listed([0.25, 0.25, 0.5, 0.75], 1.0, ("detection_boxes", "detection_scores", "detection_classes")),
        {"shape": (1, "h", "w", 3), "kind": TensorProto.UINT8},
    ),
    "the fleet's export": (
        {"boxes": f32([[[*CAR, 0.9, 0]]])},
        {
            "shape": ("n", 24, 32, 3),
            "kind": TensorProto.UINT8,
            "metadata": {"kind": "detection", "classes": '["Car"]'},
        },
    ),
}


@pytest.mark.parametrize("name", CONVENTIONS)
def test_each_kind_of_detector_gives_the_same_car(tmp_path, name):
    outputs, how = CONVENTIONS[name]
    constant(tmp_path / "big.onnx", outputs, **how)
    np.testing.assert_allclose(teacher(tmp_path).boxes(WIDE, 0.5), [[*CAR, 0.9, 0]], atol=1e-5)


def test_unsure_boxes_and_unknown_classes_are_neither_objects_nor_background(tmp_path):
    boxes = f32([[0.1 * n, 0.1, 0.1 * n + 0.1, 0.2] for n in range(4)])
    outputs = {"boxes": boxes, "scores": f32([0.9, 0.5, 0.2, 0.99]), "labels": np.array([2, 1, 1, 0])}
    constant(tmp_path / "big.onnx", outputs, metadata={})
    (tmp_path / "names.txt").write_bytes(b"\xef\xbb\xbfperson\r\ncar\r\nbus\r\n")
    taught = teacher(tmp_path, names="names.txt", classes={"CAR": ("car", "Bus")})
    target = taught.target(WIDE)
    assert taught.untaught == ["traffic light"]
    np.testing.assert_allclose(
        target[Boxes.used(target)], [[0, 0, 1, 1, 1, 1], [*boxes[0], 0, 0], [*boxes[1], 0, 1]], atol=1e-6
    )


def test_a_segmenter_keeps_only_sure_pixels_and_gives_the_rest_to_other(tmp_path):
    by_colour(tmp_path / "big.onnx")
    stripes = (
        np.uint8([[255, 0, 0], [0, 255, 0], [0, 0, 255], [255, 255, 0]])[None].repeat(16, 1).repeat(32, 0)
    )
    for spec, classes, wanted in [
        (LANES, {}, [0, 1, 255, 255]),
        (LANES, {"car": "bus"}, [0, 1, 2, 255]),
        (FREE, {}, [0, 1, 0, 255]),
    ]:
        mask = teacher(tmp_path, spec, classes=classes, pixels="0-1").target(stripes)
        assert mask.shape == (24, 32) and mask[12, 4::8].tolist() == wanted
    assert teacher(tmp_path, LANES, pixels="0-1").target(np.zeros_like(stripes)) is None


@pytest.mark.parametrize(
    "found",
    [np.array([[[0, 1], [0, 1]]]), f32([[[[-4, 4], [-4, 4]]]]), f32([[[[0.9, 0.1], [0.2, 0.8]]] * 3])],
    ids=["a map of classes", "one logit", "probabilities last"],
)
def test_other_segmenters(tmp_path, found):
    constant(tmp_path / "big.onnx", {"out": found})
    assert teacher(tmp_path, LANES, names=("road", "sky")).target(WIDE)[12, [0, -1]].tolist() == [1, 0]


@pytest.mark.parametrize(("scaling", "red"), [("0-255", 255), ("0-1", 1), ("imagenet", 2.2489)])
def test_pixels_are_scaled_as_asked(tmp_path, scaling, red):
    by_colour(tmp_path / "big.onnx", gain=1)
    network = Network(tmp_path / "big.onnx", 64, ["CPUExecutionProvider"], 1)
    pixels, _ = network.fitted(np.full((30, 61, 3), 255, np.uint8), letterbox=False)
    assert pixels.shape == (64, 128, 3)
    assert network.run(pixels, scaling)["logits"][0, 0, 0, 0] == pytest.approx(red, abs=1e-3)


@pytest.mark.parametrize(
    ("model", "settings", "why"),
    [
        (None, {}, "no such file"),
        (b"<html>", {}, "cannot load"),
        ({"shape": (1, 20)}, {}, "one RGB image"),
        ({"metadata": {}}, {}, "Set `names`"),
        ({}, {"names": "gone.txt"}, "gone.txt cannot be read"),
        ({}, {"names": ("dog", "cat")}, "none of its classes"),
        ({}, {"names": tuple(NAMES[:2])}, "scores 5 classes, but 2"),
        ({}, {"classes": {"car": "buss"}}, "The nearest is bus"),
        ({}, {"classes": {"lorry": "bus"}}, "the task's classes are car"),
        ({}, {"classes": {"car": "bus", "traffic light": "bus"}}, "two of the task's"),
        ({}, {"spec": LANES}, "not those of a segmenter"),
        ({}, {"spec": STEERING}, "boxes or masks"),
        ({"outputs": {"y": f32([[1, 2]])}}, {}, r"\(y 1×2\) are not those of a known detector"),
        ({"outputs": {"y": f32([[np.nan]])}}, {}, "not numbers"),
    ],
)
def test_what_cannot_teach_says_why_without_a_path(tmp_path, model, settings, why):
    if isinstance(model, bytes):
        (tmp_path / "big.onnx").write_bytes(model)
    elif model is not None:
        constant(tmp_path / "big.onnx", **{"outputs": CONVENTIONS["DETR"][0]} | model)
    with pytest.raises(UserError, match=why) as caught:
        teacher(tmp_path, **settings)
    assert "big.onnx" in str(caught.value) and str(tmp_path) not in str(caught.value)
