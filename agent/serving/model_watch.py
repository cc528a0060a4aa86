"""Notices a served file that is missing or damaged, so that the trainer writes it anew, or a frozen one."""

import hashlib
import math
from collections.abc import Callable, Iterable
from pathlib import Path

from fleetlink.io.sealed import is_sound
from fleetlink.weights.layout import FrozenFile

AGAIN_S = 600.0  # a card's cell may fail with no change to the file's times


class ModelWatch:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._checked: dict[str, tuple[object, float, bool]] = {}

    def unsound(self, tasks: Iterable[str], now_s: float) -> frozenset[str]:
        return frozenset(task for task in tasks if not self._passes(f"{task}.onnx", is_sound, now_s))

    def frozen_problem(self, file: FrozenFile | None, now_s: float) -> str | None:
        """It reaches the EPC, so it holds no path."""
        if file is None or self._passes(file.name, lambda path: _sha256(path) == file.sha256, now_s):
            return None
        return (
            f"models/frozen-{file.sha256[:8]}….safetensors is missing or damaged. "
            "Copy it from the fleet's models folder"
        )

    def _passes(self, name: str, check: Callable[[Path], bool], now_s: float) -> bool:
        path = self._folder / name
        try:
            status = path.stat()
        except OSError:
            return False
        stamp = status.st_ino, status.st_ctime_ns, status.st_size
        checked, at_s, sound = self._checked.get(name, (None, -math.inf, False))
        if stamp != checked or now_s - at_s >= AGAIN_S:
            sound = check(path)
            self._checked[name] = stamp, now_s, sound
        return sound


def _sha256(path: Path) -> str | None:
    """Piece by piece, since the file may be larger than the daemon."""
    digest = hashlib.sha256()
    try:
        with path.open("rb") as file:
            while piece := file.read(1 << 16):
                digest.update(piece)
    except OSError:
        return None
    return digest.hexdigest()
