"""A virtual environment as `pip install ".[EXTRA]"` leaves it, made of links to what is installed here."""

import sysconfig
import venv
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement

from fleetlink.io.files import read_toml

SOURCE = Path(__file__).parents[2]
PROJECT = read_toml(SOURCE / "pyproject.toml")["project"]


def install(folder, extra=""):
    """Returns its Python."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "posix_prefix", {"base": str(folder)}))
    (packages / "source.pth").write_text(str(SOURCE))
    for name in {name for name, _ in _closure(PROJECT["name"], extra, set())}:
        found = distribution(name)
        for top in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
            wanted = name != PROJECT["name"] or top.endswith(".dist-info")
            if wanted and not (packages / top).exists():
                (packages / top).symlink_to(found.locate_file(top))
    return folder / "bin/python"


def _closure(name, extra, seen):
    if (name, extra) not in seen:
        seen.add((name, extra))
        if name == PROJECT["name"]:
            lines = PROJECT["dependencies"] + PROJECT["optional-dependencies"].get(extra, [])
        else:
            lines = distribution(name).requires or []
        for needed in map(Requirement, lines):
            if needed.marker is None or needed.marker.evaluate({"extra": extra}):
                for its_extra in needed.extras or [""]:
                    _closure(needed.name, its_extra, seen)
    return seen
