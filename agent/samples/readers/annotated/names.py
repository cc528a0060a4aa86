"""Finds the frames that a list, a table or a COCO file names."""

from collections import defaultdict
from functools import cached_property
from pathlib import Path, PurePosixPath

from agent.samples.readers.annotated.layout import holds_labels
from agent.samples.readers.folders import entries, is_image, is_readable
from agent.samples.readers.images import SUFFIXES
from fleetlink.errors import Unfit

NOT_FOUND = "whose frame was not found"
_DEPTH = 2  # as in training/image_2
_MAX_NAME_CHARS = 255


class FrameFinder:
    """A name is a path from one of `roots`. Failing that, it is a file's name or stem below them."""

    def __init__(self, *roots: Path) -> None:
        self._roots = roots

    def find(self, name: str) -> Path | None:
        found = self.candidates(name)
        if len(found) > 1:
            raise Unfit(f"{name} could be {found[0]} or {found[1]}. Name the frames' folder with --frames")
        return next(iter(found), None)

    def candidates(self, name: str) -> list[Path]:
        path = as_path(name)
        if not path.name or len(name.encode(errors="replace")) > _MAX_NAME_CHARS:
            return []
        for root in self._roots:
            if is_image(root / path):
                return [root / path]
        found = self._by_name.get(path.name.lower(), [])
        in_folder = [file for file in found if file.parent.name == path.parent.name]
        # Another folder's file of that name may show something else, unless the path is another machine's.
        is_here = path.parent.name and any((root / path.parent).is_dir() for root in self._roots)
        return in_folder if in_folder or is_here else found

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        by_name: dict[str, list[Path]] = defaultdict(list)
        seen: set[Path] = set()
        for root in self._roots:
            folders, known = [root], set(by_name)
            for _ in range(_DEPTH + 1):
                listed = [entries(folder) for folder in folders if folder not in seen and is_readable(folder)]
                seen.update(folders)
                for file in (
                    file for files, _ in listed for file in files if file.suffix.lower() in SUFFIXES
                ):
                    for name in {file.name.lower(), file.stem.lower()} - known:
                        by_name[name].append(file)
                folders = [inner for _, inners in listed for inner in inners if not holds_labels(inner.name)]
        return by_name


def as_path(name: str) -> PurePosixPath:
    return PurePosixPath(name.replace("\\", "/"))


def has_image_suffix(name: str) -> bool:
    return as_path(name).suffix.lower() in SUFFIXES
