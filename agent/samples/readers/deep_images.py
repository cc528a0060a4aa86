"""Images with 16 bits a value, of which a camera may fill only the lowest 8, 10 or 12."""

import re
from pathlib import Path

import numpy as np
from PIL import Image

from fleetlink.errors import Unfit

MIN_PEAK = 1 << 12  # below it, fewer than 16 of the 256 levels would be left
_FULL_PPM = re.compile(rb"P6(?:\s|#.*\n)+\d+(?:\s|#.*\n)+\d+(?:\s|#.*\n)+65535\s")


def to_8_bits(image: Image.Image, path: Path, bits: int | None) -> Image.Image:
    """Scaling each image by its own brightest value would turn night into day, so the user gives `bits`."""
    if image.mode.startswith("I"):  # Pillow's own conversion would clip 16-bit grey at 255
        values = np.asarray(image)
    elif _is_deep_colour(path):  # of which Pillow keeps only the upper 8 bits
        if bits != 16 and (bits or np.asarray(image.convert("RGB")).max() < MIN_PEAK >> 8):
            raise Unfit("in 16-bit colour that fills only the lowest bits. Convert such images to 8 bits")
        return image
    else:
        return image
    peak = int(values.max())
    if bits is None and 0 < peak < MIN_PEAK:
        raise Unfit("in 16 bits of which at most 12 are filled. Give the camera's depth, as in --bits 10")
    if peak >> (bits or 16):
        raise Unfit(f"brighter than --bits {bits} allows")
    return Image.fromarray((values >> ((bits or 16) - 8)).astype(np.uint8))


def _is_deep_colour(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(256)
    return start[24:25] == b"\x10" if start.startswith(b"\x89PNG") else bool(_FULL_PPM.match(start))
