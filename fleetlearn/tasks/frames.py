"""Brings frames and masks to another size. Storing and serving both do it here, so they agree."""

import numpy as np

from fleetlearn.samples import Array


def resized_frame(frame: Array, height: int, width: int) -> Array:
    """Stretched, not padded, so a share of the frame's width or height stays the same share."""
    if frame.shape[:2] == (height, width):
        return frame
    from PIL import Image

    picture = Image.fromarray(frame)  # a large one is first shrunk by a whole factor, which is quicker
    return np.asarray(picture.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=2))


def grey_frame(frame: Array) -> Array:
    from PIL import Image

    return np.asarray(Image.fromarray(frame).convert("L"))


def resized_masks(masks: Array, height: int, width: int) -> Array:
    """Over the last two axes. Each new pixel takes the class at its centre."""
    if masks.shape[-2:] == (height, width):
        return masks
    rows, columns = (
        (2 * np.arange(new) + 1) * old // (2 * new)
        for old, new in zip(masks.shape[-2:], (height, width), strict=True)
    )
    return np.asarray(masks.take(columns, -1).take(rows, -2))
