"""What a frame looks like, in a few numbers that cost far less than a model."""

import numpy as np

from agent.samples.batch import Array
from fleetlearn.tasks.frames import resized_masks

_ROWS, _COLUMNS, _CELL = 12, 16, 4  # the mean of 4×4 pixels has a quarter of the sensor's noise
_LEVELS = (25, 60, 120, 200)  # night, dusk, shade, day and glare
_TINT = 0.15  # of the brightness


def thumbnail(frame: Array) -> Array:
    """12×16×3, from an RGB or grey frame of any size."""
    planes = np.moveaxis(np.atleast_3d(frame), 2, 0)
    cells = resized_masks(planes, _ROWS * _CELL, _COLUMNS * _CELL).reshape(-1, _ROWS, _CELL, _COLUMNS, _CELL)
    return np.broadcast_to(np.moveaxis(cells.mean((2, 4), np.float32), 0, 2), (_ROWS, _COLUMNS, 3))


def scene_of(small: Array) -> int:
    """A number for a thumbnail's light and colour, above and below the middle.

    Night, a tunnel, a wood, snow and an open road under a blue sky each get another.
    """
    scene = 0
    for red, green, blue in small.reshape(2, -1, 3).mean(1).tolist():
        level = (red + green + blue) / 3
        tints = [_TINT * max(level, _LEVELS[0]), blue - red, red - blue, green - max(red, blue)]
        scene = (scene * 5 + int(np.searchsorted(_LEVELS, level))) * 4 + int(np.argmax(tints))
    return scene
