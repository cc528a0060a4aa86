"""Turns an image file of any size and mode into a task's pixels."""

import warnings
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from agent.samples.batch import Array
from agent.samples.readers.deep_images import to_8_bits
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


def read_image(path: Path, spec: TaskSpec, bits: int | None = None) -> Array:
    """The whole picture, upright, stretched to the task's shape."""
    height, width = spec.shape[:2]
    too_large = Unfit(f"too large an image, over {MAX_PIXELS // 10**6} megapixels")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of large sizes, which are checked here, and of odd EXIF
            with Image.open(path, formats=["JPEG", "PNG", "PPM"]) as stored:
                stored.draft(None, (4 * max(width, height),) * 2)
                if stored.width * stored.height > MAX_PIXELS:
                    raise too_large
                image = _opaque(to_8_bits(stored, path, bits)).convert("RGB" if len(spec.shape) == 3 else "L")
                turn = _UPRIGHT.get(stored.getexif().get(ExifTags.Base.Orientation))
    except Unfit:
        raise
    except Image.DecompressionBombError:
        raise too_large from None
    except PermissionError:
        raise Unfit("not readable by this user") from None
    except (OSError, ValueError, SyntaxError, EOFError):  # Pillow reports broken PNG chunks as SyntaxError
        raise Unfit("damaged, or not JPEG, PNG or PPM") from None
    upright = image if turn is None else image.transpose(turn)
    return np.asarray(upright.resize((width, height), Image.Resampling.BILINEAR))


def _opaque(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise Unfit("in floating point, whose range is unknown")
    if image.mode in ("RGBA", "LA") or "transparency" in image.info:
        return Image.alpha_composite(Image.new("RGBA", image.size, _BACKGROUND), image.convert("RGBA"))
    return image
