"""Turns an image file of any size and mode into a task's pixels."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from agent.samples.batch import Array
from agent.samples.readers.deep_images import to_8_bits
from fleetlearn.tasks.frames import resized_frame
from fleetlink.config.model_spec import TaskSpec
from fleetlink.errors import Unfit

SUFFIXES = {".jpg", ".jpeg", ".png", ".ppm", ".pgm", ".pbm", ".pnm"}
MAX_PIXELS = 40_000_000  # 160 MB once decoded. JPEG is decoded at a smaller scale, so larger photos pass
_BACKGROUND = (128, 128, 128, 255)  # behind transparent pixels; hides neither black nor white drawings
# By EXIF orientation. Pillow's exif_transpose also rewrites the other tags, and fails on odd ones.
_UPRIGHT: dict[object, Image.Transpose] = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = (5, 6, 7, 8)
_FULL_SIZE = "size before draft"


class Picture(NamedTuple):
    file: Path
    pixels: Array
    size: tuple[int, int]
    """The file's own width and height, once upright."""
    orientation: object

    @property
    def is_turned(self) -> bool:
        """Its EXIF tag has swapped its width and height."""
        return self.orientation in _SIDEWAYS


def read_image(path: Path, spec: TaskSpec, bits: int | None = None) -> Array:
    return read_picture(path, spec, bits).pixels


def read_picture(path: Path, spec: TaskSpec | None, bits: int | None = None) -> Picture:
    """The whole picture, upright, stretched to the task's shape. Without a task, in RGB at its own size."""
    with opened(path, 4 * max(spec.shape[:2]) if spec else None) as stored:
        mode = "L" if spec and len(spec.shape) == 2 else "RGB"
        image = _opaque(to_8_bits(stored, path, bits)).convert(mode)
        (width, height), orientation = stored.info[_FULL_SIZE], orientation_of(stored)
    pixels = np.asarray(upright(image, orientation))
    size = (height, width) if orientation in _SIDEWAYS else (width, height)
    return Picture(path, resized_frame(pixels, *spec.shape[:2]) if spec else pixels, size, orientation)


@contextmanager
def opened(path: Path, least_px: int | None = None) -> Iterator[Image.Image]:
    """A JPEG may be decoded at a smaller scale, down to sides of `least_px`."""
    too_large = Unfit(f"too large an image, over {MAX_PIXELS // 10**6} megapixels")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of large sizes, which are checked here, and of odd EXIF
            with Image.open(path, formats=["JPEG", "PNG", "PPM"]) as stored:
                stored.info[_FULL_SIZE] = stored.size
                if least_px:
                    stored.draft(None, (least_px, least_px))
                if stored.width * stored.height > MAX_PIXELS:
                    raise too_large
                yield stored
    except Unfit:
        raise
    except Image.DecompressionBombError:
        raise too_large from None
    except PermissionError:
        raise Unfit("not readable by this user") from None
    except (OSError, ValueError, SyntaxError, EOFError):  # Pillow reports broken PNG chunks as SyntaxError
        raise Unfit("damaged, or not JPEG, PNG or PPM") from None


def orientation_of(image: Image.Image) -> object:
    return image.getexif().get(ExifTags.Base.Orientation)


def upright(image: Image.Image, orientation: object) -> Image.Image:
    return image.transpose(_UPRIGHT[orientation]) if orientation in _UPRIGHT else image


def natural_order(path: Path) -> list[list[str | int]]:
    """A sort key by which road9 comes before road10."""
    return [
        [int(piece) if place % 2 else piece for place, piece in enumerate(re.split(r"([0-9]+)", part))]
        for part in path.parts
    ]


def _opaque(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise Unfit("in floating point, whose range is unknown")
    if image.mode in ("RGBA", "LA") or "transparency" in image.info:
        return Image.alpha_composite(Image.new("RGBA", image.size, _BACKGROUND), image.convert("RGBA"))
    return image
