import numpy as np
import pytest
from faster_coco_eval import COCO, COCOeval_faster

from fleetlearn.tasks.overlap import MeanAveragePrecision, MeanIoU, count_pixels, match_boxes
from fleetlearn.tasks.targets import ANY_CLASS, IGNORED

CLASSES = 4  # of which the last has answers, but no objects


def scene(random):
    """Objects and crowds, and answers that hit, miss narrowly, repeat or have the wrong class."""
    corners = random.uniform(0, 0.7, (12, 2))
    truth = np.c_[
        corners,
        corners + random.uniform(0.05, 0.3, (12, 2)),
        random.integers(3, size=12),
        random.random(12) < 0.2,
    ]
    truth[random.integers(13) :] = 0
    picked = truth[random.integers(12, size=20)]
    picked = picked[picked[:, 2] > 0]
    sides = picked[:, :4] + random.normal(0, 0.15, (len(picked), 4)) * np.tile(
        picked[:, 2:4] - picked[:, :2], 2
    )
    labels = np.where(
        random.random(len(picked)) < 0.8, picked[:, 4], random.integers(CLASSES, size=len(picked))
    )
    return truth, np.c_[sides, random.random(len(picked)), labels]


def by_coco(scenes):
    def entry(image, box, label):
        left, top, right, bottom = (1000 * box).tolist()
        size = [right - left, bottom - top]
        return {
            "image_id": image,
            "category_id": int(label) + 1,
            "bbox": [left, top, *size],
            "area": np.prod(size),
        }

    objects = [
        entry(image, box[:4], box[4]) | {"iscrowd": int(box[5])}
        for image, (truth, _) in enumerate(scenes, 1)
        for box in truth[truth[:, 2] > 0]
    ]
    coco = COCO(
        {
            "images": [{"id": image + 1} for image in range(len(scenes))],
            "categories": [{"id": label + 1, "name": str(label)} for label in range(CLASSES)],
            "annotations": [each | {"id": number} for number, each in enumerate(objects, 1)],
        }
    )
    answers = [
        entry(image, box[:4], box[5]) | {"score": box[4]}
        for image, (_, found) in enumerate(scenes, 1)
        for box in found
    ]
    evaluation = COCOeval_faster(coco, coco.loadRes(answers), "bbox")
    evaluation.run()
    return evaluation.stats[1]


@pytest.mark.parametrize("seed", range(5))
def test_map50_equals_a_coco_librarys(seed):
    random = np.random.default_rng(seed)
    scenes = [scene(random) for _ in range(30)]
    errors = match_boxes([found for _, found in scenes], np.stack([truth for truth, _ in scenes]), CLASSES)
    expected = by_coco(scenes)
    assert 0.1 < expected < 0.9
    assert MeanAveragePrecision().score(errors).figures == {"map50": pytest.approx(expected)}
    assert MeanAveragePrecision().by_class(errors)[-1] is None


def test_an_answer_in_a_region_for_any_class_is_neither_right_nor_wrong():
    truth = np.array([[[0, 0, 0.2, 0.2, 1, 0], [0.5, 0.5, 1, 1, ANY_CLASS, 1]]])
    found = np.array([[0.6, 0.6, 0.7, 0.7, 0.9, 1], [0, 0, 0.2, 0.2, 0.5, 1]])
    assert MeanAveragePrecision().score(match_boxes([found], truth, 2)).value == 1
    assert MeanAveragePrecision().score(match_boxes([found], truth[:, :1], 2)).value == 0.5
    assert MeanAveragePrecision().score(match_boxes([found[:0]], truth, 2)).value == 0


def test_the_pixels_of_all_frames_count_together_and_ignored_ones_not_at_all():
    truth = np.array([[[0, 0, 0, 1]], [[1, 1, IGNORED, IGNORED]]], np.uint8)
    masks = np.array([[[0, 0, 1, 1]], [[1, 2, 0, 0]]], np.uint8)
    errors = count_pixels(masks, truth, 3)
    assert MeanIoU().by_class(errors) == [2 / 3, 2 / 4, None]
    assert MeanIoU().score(errors).figures == {"miou": pytest.approx(7 / 12)}
