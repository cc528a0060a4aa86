"""Notices a served file that is missing or damaged, so that the trainer writes it anew."""

import math
from collections.abc import Iterable
from pathlib import Path

from fleetlink.io.sealed import is_sound

AGAIN_S = 600.0  # a card's cell may fail with no change to the file's times


class ModelWatch:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._checked: dict[str, tuple[object, float, bool]] = {}

    def unsound(self, tasks: Iterable[str], now_s: float) -> frozenset[str]:
        return frozenset(task for task in tasks if not self._is_sound(task, now_s))

    def _is_sound(self, task: str, now_s: float) -> bool:
        path = self._folder / f"{task}.onnx"
        try:
            status = path.stat()
        except OSError:
            return False
        stamp = status.st_ino, status.st_ctime_ns, status.st_size
        checked, at_s, sound = self._checked.get(task, (None, -math.inf, False))
        if stamp != checked or now_s - at_s >= AGAIN_S:
            sound = is_sound(path)
            self._checked[task] = stamp, now_s, sound
        return sound
