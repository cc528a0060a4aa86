"""The folder that `predict --draw` writes. It replaces no file but its own earlier pictures."""

from pathlib import Path

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from fleetlink.errors import UserError
from fleetlink.io.files import replacing

_MARK = "Software", "vehicle-agent predict"


class PictureFolder:
    def __init__(self, folder: Path, source: Path) -> None:
        if source.is_dir() and folder.resolve().is_relative_to(source.resolve()):
            raise UserError(f"{folder} lies among the inputs in {source}. Choose another folder for --draw.")
        self._folder, self._source = folder, source
        self._written: set[Path] = set()

    def save(self, name: str, picture: Image.Image) -> None:
        """`name` is the input's path from the source."""
        path = (self._folder / name).with_suffix(".png")
        while path in self._written:  # a.jpg and a.png
            path = path.with_name(f"{path.name}.png")
        if path.exists() and (self._is_an_input(path) or not _is_ours(path)):
            raise UserError(f"{path} would be overwritten. Choose another folder for --draw.")
        path.parent.mkdir(parents=True, exist_ok=True)
        text = PngInfo()
        text.add_text(*_MARK)
        with replacing(path) as file:
            picture.save(file, "PNG", pnginfo=text, compress_level=3)
        self._written.add(path)

    def _is_an_input(self, path: Path) -> bool:
        return path.resolve().is_relative_to(self._source.resolve())


def _is_ours(path: Path) -> bool:
    try:
        with Image.open(path) as picture:
            return bool(picture.info.get(_MARK[0]) == _MARK[1])
    except (OSError, Image.DecompressionBombError):
        return False
