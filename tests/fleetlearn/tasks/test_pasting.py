import pytest
import torch

from fleetlearn.models.modules import seeded
from fleetlearn.tasks.centres import used
from fleetlearn.tasks.pasting import paste_objects

SIDE, FRAMES = 200, 40


def pasted(objects):
    """Into empty frames. An object lights up the channel of its class."""
    frame = torch.zeros(1, 3, SIDE, SIDE)
    for left, top, right, bottom, label, _ in objects:
        frame[0, label, top:bottom, left:right] = 1
    boxes = torch.tensor([objects]) / torch.tensor([SIDE] * 4 + [1, 1])
    onto = torch.zeros(FRAMES, 3, SIDE, SIDE)
    with seeded("pasting"):
        return onto, paste_objects(frame, boxes, onto, torch.zeros(FRAMES, 1, 6), mirror=True)


def test_a_neighbour_comes_along_with_its_box_and_is_a_crowd_if_little_of_it_shows():
    images, boxes = pasted([[20, 20, 50, 50, 0, 0], [50, 20, 70, 50, 1, 0]])
    drawn = torch.zeros_like(images)
    for frame, each in zip(drawn, boxes, strict=True):
        for *sides, label, _ in each[used(each)].tolist():
            left, top, right, bottom = (round(SIDE * side) for side in sides)
            frame[int(label), top:bottom, left:right] = 1
    assert (drawn != (images > 0.5)).sum() < 0.03 * drawn.sum()
    crowds = boxes[used(boxes)][:, 5]
    assert 0.2 < crowds.mean() < 0.5


def test_a_rare_class_is_pasted_as_often_as_a_common_one_and_a_crowd_never():
    common = [[left, 10, left + 10, 20, 0, 0] for left in range(10, 190, 30)]
    _, boxes = pasted([*common, [10, 100, 20, 110, 1, 0], [100, 100, 110, 110, 2, 1]])
    labels = boxes[used(boxes)][:, 4]
    assert labels.max() == 1
    assert labels.mean() == pytest.approx(0.5, abs=0.12)
