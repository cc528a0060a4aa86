"""Answers and labels drawn on their frames, for a person to look at."""

import colorsys
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont

from fleetlearn.samples import Array
from fleetlearn.tasks import Boxes, Masks, TaskKind, kind_of
from fleetlearn.tasks.detection import SURE_SCORE
from fleetlearn.tasks.frames import resized_masks
from fleetlearn.tasks.targets import CLASS, CROWD
from fleetlink.config.model_spec import TaskSpec

Colour = tuple[int, int, int]

_OPACITY = 0.5
_LEAST_WIDTH = 320  # of a picture with text: a thumbnail is enlarged
_WHITE, _BLACK, _GREY = (255, 255, 255), (0, 0, 0), (160, 160, 160)
_FIRST_COLOURS = "4aa3ff ff7f0e ffe119 9b30ff f781bf 2ca02c e6194b 8c564b 0020c8 00f0e0 b6ff3c ffffff"


def colour_of(label: int) -> Colour:
    first = _FIRST_COLOURS.split()
    if label < len(first):
        red, green, blue = bytes.fromhex(first[label])
    else:  # steps of the golden ratio keep neighbours apart
        shares = colorsys.hsv_to_rgb(label * 0.618 % 1, 0.9 - 0.35 * (label % 2), 1 - 0.2 * (label % 3))
        red, green, blue = (round(255 * share) for share in shares)
    return red, green, blue


def draw_answer(frame: Array, answer: Array, kind: type[TaskKind], classes: Sequence[str]) -> Image.Image:
    """One frame's answer as `Predictor` gives it."""
    if kind.output_name == "mask":
        return draw_mask(frame, answer, classes)
    if kind.output_name == "boxes":
        return draw_boxes(frame, answer, classes)
    return draw_text(frame, kind.describe(answer, tuple(classes))[1])


def draw_targets(frame: Array, y: Array, spec: TaskSpec) -> Image.Image:
    """One frame's labels as they are stored."""
    kind = kind_of(spec)
    if isinstance(kind.targets, Masks):
        return draw_mask(frame, y, spec.classes)
    if not isinstance(kind.targets, Boxes):
        return draw_text(frame, kind.describe(y, spec.classes)[1])
    boxes, (height, width) = y[Boxes.used(y)], frame.shape[:2]
    labels = np.where(boxes[:, CROWD], -1, boxes[:, CLASS])  # no class, and so drawn as ignored
    sides = boxes[:, :CLASS] * [width, height, width, height]
    return draw_boxes(frame, np.column_stack([sides, labels]), spec.classes)


def draw_mask(frame: Array, mask: Array, classes: Sequence[str]) -> Image.Image:
    """With a legend below the frame. A pixel whose number is no class, such as 255, keeps its look."""
    picture = _picture(frame)
    mask = resized_masks(np.asarray(mask), picture.height, picture.width)
    known = (mask >= 0) & (mask < len(classes))
    colours = np.array([colour_of(label) for label in range(len(classes))], np.uint8)
    tinted = Image.blend(picture, Image.fromarray(colours[np.where(known, mask, 0)]), _OPACITY)
    picture.paste(tinted, mask=Image.fromarray(known))
    return _with_legend(picture, [(classes[label], colour_of(label)) for label in np.unique(mask[known])])


def draw_boxes(
    frame: Array, boxes: ArrayLike, classes: Sequence[str], least_score: float = SURE_SCORE
) -> Image.Image:
    """Each row is left, top, right and bottom in the frame's pixels, then score and class, or class alone."""
    picture = _picture(frame)
    pen, font, zoom = ImageDraw.Draw(picture), _font(picture), picture.width / frame.shape[1]
    rows = [row for row in np.asarray(boxes).tolist() if len(row) == 5 or row[4] >= least_score]
    for row in reversed(rows):  # the surest comes out on top
        (left, right), (top, bottom) = (sorted(zoom * side for side in row[axis:4:2]) for axis in (0, 1))
        label = int(row[-1])
        name, colour = (classes[label], colour_of(label)) if 0 <= label < len(classes) else ("ignored", _GREY)
        pen.rectangle((left, top, right, bottom), outline=colour, width=max(2, picture.width // 400))
        text = f"{name} {row[4]:.0%}" if len(row) > 5 else name
        width, height = font.getlength(text) + 4, _line_height(picture)
        x = max(0, min(left, picture.width - width))
        y = top - height if top >= height else min(bottom, picture.height - height)
        pen.rectangle((x, y, x + width, y + height), colour)
        is_light = np.dot(colour, (0.3, 0.59, 0.11)) > 128
        pen.text((x + 2, y + 1), text, _BLACK if is_light else _WHITE, font)
    return picture


def draw_text(frame: Array, text: str) -> Image.Image:
    """Below the frame."""
    return _with_legend(_picture(frame), [(word, None) for word in text.split()])


def _picture(frame: Array) -> Image.Image:
    picture = Image.fromarray(frame).convert("RGB")
    zoom = max(1, min(-(-_LEAST_WIDTH // picture.width), 4 * _LEAST_WIDTH // picture.height))
    return picture.resize((picture.width * zoom, picture.height * zoom), Image.Resampling.NEAREST)


def _line_height(picture: Image.Image) -> int:
    return max(16, picture.width // 45)


def _font(picture: Image.Image) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(0.78 * _line_height(picture))


def _with_legend(picture: Image.Image, entries: Sequence[tuple[str, Colour | None]]) -> Image.Image:
    font, line = _font(picture), _line_height(picture)
    margin = line // 4
    places, x, y = [], margin, picture.height + margin
    for text, colour in entries:
        width = round(font.getlength(text)) + (line + 2 * margin if colour else margin)
        if x > margin and x + width > picture.width:
            x, y = margin, y + line
        places.append((x, y))
        x += width
    sheet = Image.new("RGB", (picture.width, y + line + margin), _BLACK)
    sheet.paste(picture)
    pen = ImageDraw.Draw(sheet)
    for (x, y), (text, colour) in zip(places, entries, strict=True):
        if colour:
            pen.rectangle((x, y + 2, x + line - 4, y + line - 2), colour)
        pen.text((x + line * bool(colour), y), text, _WHITE, font)
    return sheet
