import numpy as np

from agent.serving.drawing import colour_of, draw_boxes, draw_mask, draw_text

FRAME = np.full((240, 320, 3), 100, np.uint8)


def colours_in(pixels):
    return set(map(tuple, pixels.reshape(-1, 3).tolist()))


def test_a_mask_tints_its_pixels_and_the_legend_has_only_its_classes():
    mask = np.zeros((240, 320), np.uint8)
    mask[:, 100:], mask[:, 200:] = 2, 255
    pixels = np.asarray(draw_mask(FRAME, mask, ["sky", "tree", "road"]))
    for column, label in [(99, 0), (100, 2)]:
        np.testing.assert_allclose(pixels[0, column], (np.array(colour_of(label)) + 100) / 2, atol=1)
    assert (pixels[:240, 200:] == 100).all()
    assert [colour_of(label) in colours_in(pixels[240:]) for label in range(3)] == [True, False, True]


def test_the_legend_of_many_classes_wraps_and_their_colours_differ():
    mask = np.arange(240 * 320).reshape(240, 320) % 60
    legend = np.asarray(draw_mask(FRAME, mask, [f"class {number}" for number in range(60)]))[240:]
    assert len({colour_of(label) for label in range(60)} & colours_in(legend)) == 60


def test_boxes_are_drawn_where_they_are_unless_they_are_unsure():
    boxes = [[50, 60, 150, 200, 0.9, 1], [200, 60, 300, 200, 0.05, 0]]
    pixels = np.asarray(draw_boxes(FRAME, boxes, ["car", "bus"]))
    assert colours_in(pixels[130, [50, 150]]) == {colour_of(1)}
    assert (pixels[130, 60:140] == 100).all() and (pixels[:, 160:] == 100).all() and (FRAME == 100).all()
    assert np.array_equal(draw_boxes(FRAME, [], ["car"]), FRAME)


def test_a_thumbnail_is_enlarged_with_its_boxes():
    pixels = np.asarray(draw_boxes(FRAME[:32, :32, 0], [[8, 8, 24, 24, 0]], ["car"]))
    assert pixels.shape == (320, 320, 3) and colours_in(pixels[160, [80, 240]]) == {colour_of(0)}


def test_text_goes_below_the_frame():
    pixels = np.asarray(draw_text(FRAME, "-0.25 " * 30))
    assert np.array_equal(pixels[:240], FRAME) and pixels[-15:].max() > 200
