"""Reads masks that hold a number or a colour for each pixel's class."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from agent.samples.batch import Array
from agent.samples.readers.annotated.class_lists import ClassList, packed_colour
from agent.samples.readers.annotated.class_names import class_finder, some
from agent.samples.readers.annotated.frames import LeftOut, is_sideways
from agent.samples.readers.images import Picture, opened, orientation_of, upright
from agent.samples.readers.request import Request
from fleetlearn.tasks.frames import resized_masks
from fleetlearn.tasks.labels import class_named
from fleetlearn.tasks.targets import IGNORED
from fleetlink.config.classes import plain_name
from fleetlink.config.model_spec import TaskSpec
from fleetlink.errors import Unfit

SUFFIXES = (".png", ".pgm", ".ppm", ".pbm")
_VOID = ("unlabelled", "unlabeled", "void", "ignore", "ignored")
_THE_REST = ("other", "background")
_WHITE = 255
_GREY = 0x010101


class MaskReader:
    """For the masks of one folder. Without a list of names, a value is a place among the task's classes."""

    def __init__(self, files: Sequence[Path], lists: Iterable[ClassList], spec: TaskSpec, request: Request):
        self._files, self._spec, self._request = files, spec, request
        lists = sorted(lists, key=lambda each: bool(each.colours))
        self._numbers = next(iter(lists), None)
        self._colours = next((each for each in lists if each.colours), None)
        self._names = self._numbers.names if self._numbers else dict(enumerate(spec.classes))
        self._label_of = class_finder(spec.classes, request.hints)
        ignore = request.hints.ignore
        self._ignored_numbers = {int(each) for each in ignore if each.isdecimal()}
        self._ignored_colours = {packed_colour(each) for each in ignore if re.fullmatch(r"\d+,\d+,\d+", each)}
        self._ignored_names = set(map(plain_name, ignore))

    def read(self, file: Path, picture: Picture) -> Array:
        try:
            values, coloured = self._values(file, picture)
        except Unfit as error:
            raise LeftOut(f"whose mask is {error}") from None
        distinct = _distinct(values)
        try:
            labels = [self._of_colour(each) if coloured else self._of_number(each) for each in distinct]
        except Unfit as error:
            raise Unfit(f"the mask {file.name} holds {error}") from None
        places = np.searchsorted(distinct, resized_masks(values, *self._spec.shape[:2]))
        mask: Array = np.array(labels, np.uint8)[places]
        if (mask == IGNORED).all():
            raise LeftOut("whose mask shows none of the task's classes")
        return mask

    def _values(self, file: Path, picture: Picture | None = None) -> tuple[Array, bool]:
        """And whether they are colours."""
        with opened(file) as stored:
            if stored.format == "JPEG":
                raise Unfit("a JPEG, which blurs the classes")
            stored.load()
            image = upright(stored, orientation_of(stored))
        if picture and is_sideways(image.size, picture, "mask"):
            image = upright(image, picture.orientation)
        if image.mode not in ("P", "RGB", "RGBA"):
            return np.asarray(image.getchannel(0) if image.mode == "LA" else image).astype(np.int32), False
        colours = _packed(np.asarray(image.convert("RGBA")))
        used = set(_distinct(colours))
        if self._colours and used <= {*self._colours.colours, *self._ignored_colours}:
            return colours, True
        if image.mode == "P" and not self._is_grey_palette(image, used):
            return np.asarray(image), False
        return (colours, True) if any(colour % _GREY for colour in used) else (colours & 0xFF, False)

    def _is_grey_palette(self, image: Image.Image, used: set[int]) -> bool:
        """Programs that shrink PNG files turn a grey mask's values into such a palette."""
        palette = _packed(np.array(image.getpalette("RGB")).reshape(-1, 3))
        explained = {*self._names, *self._ignored_numbers, _WHITE}
        return not (palette % _GREY).any() and {colour & 0xFF for colour in used} <= explained

    def _of_number(self, number: int) -> int:
        if number in self._ignored_numbers:
            return IGNORED
        if self._numbers:
            self._request.note(f"The masks' values are the classes in {self._numbers.file}")
        if number in self._names:
            return self._of_name(self._names[number], self._numbers)
        if number == _WHITE and not self._is_black_and_white:
            return IGNORED
        if number == _WHITE and set(self._names) == {0, 1}:
            self._request.note(
                f"The masks are black and white: 0 is {self._names[0]}, and 255 is {self._names[1]}"
            )
            return self._of_name(self._names[1], self._numbers)
        known = f"{self._numbers.file} does not name" if self._numbers else "is no class of this task"
        raise Unfit(
            f"the value {number}, which {known}. Give --ignore {number} to leave such pixels out, "
            "or --classes FILE with a name for each value"
        )

    def _of_colour(self, colour: int) -> int:
        if colour in self._ignored_colours:
            return IGNORED
        if self._colours and colour in self._colours.colours:
            self._request.note(f"The masks' colours are the classes in {self._colours.file}")
            return self._of_name(self._colours.colours[colour], self._colours)
        text = ",".join(map(str, colour.to_bytes(3, "big")))
        known = f"{self._colours.file} does not name" if self._colours else "no table explains"
        raise Unfit(
            f"the colour {text}, which {known}. Give --ignore {text} to leave such pixels out, "
            "or --classes FILE with a line `R G B NAME` for each class"
        )

    def _of_name(self, name: str, listed: ClassList | None) -> int:
        classes = self._spec.classes
        if plain_name(name) in self._ignored_names:
            return IGNORED
        if (label := self._label_of(name)) is not None:
            return label
        if plain_name(name) in _VOID:
            return IGNORED
        rest = next((label for each in _THE_REST if (label := class_named(each, classes)) is not None), None)
        if listed and rest is not None and set(map(self._label_of, listed.names.values())) <= {None, rest}:
            raise Unfit(
                f"{name!r}, and every class in {listed.file} would count as {classes[rest]}. "
                f"Match them to the task's ({some(classes)}) with --rename OLD=NEW"
            )
        fate = "are ignored" if rest is None else f"count as {classes[rest]}"
        self._request.note(f"Pixels of classes that the task lacks {fate}. Masks with them", name)
        return IGNORED if rest is None else rest

    @cached_property
    def _is_black_and_white(self) -> bool:
        """Then 255 is a class, and not the mark for pixels to ignore. One mask alone cannot tell."""
        for file in self._files:
            try:
                if not set(_distinct(self._values(file)[0])) <= {0, _WHITE}:
                    return False
            except Unfit:
                continue  # it is reported in its turn
        return True


def _packed(colours: Array) -> Array:
    red, green, blue = (colours[..., channel].astype(np.int32) for channel in range(3))
    return np.asarray(red << 16 | green << 8 | blue)


def _distinct(values: Array) -> list[int]:
    """Masks have long runs, so only their starts are sorted."""
    flat = values.ravel()
    return list(np.unique(np.append(flat[1:][flat[1:] != flat[:-1]], flat[0])).tolist())
