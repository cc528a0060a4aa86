"""An earlier release's EPC, under the same load as today's.

Its wire format is another, so its own copy of the benchmark makes the load, in a process of its own.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from fleetlink.errors import UserError
from hw_tests.benchmarks.targets import Figures

RELEASE = "fd7070d"
"""The commit of 0.1.0."""
_MEASURE = """
import json, pathlib, sys
from hw_tests.benchmarks import epc
print(json.dumps(epc.measure(pathlib.Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3])))
"""


def from_history(folder: Path) -> Path | None:
    """The release's source, if this code runs from a git checkout that has it."""
    archive, checkout = folder / "release.tar", Path(__file__).parents[2]
    command = ["git", "-C", str(checkout), "archive", "-o", str(archive), RELEASE]
    if not shutil.which("git") or subprocess.run(command, capture_output=True).returncode:
        return None
    (source := folder / "release-source").mkdir()
    subprocess.run(["tar", "-xf", archive, "-C", source], check=True)
    return source


def measure_epc(source: Path, folder: Path, cars: int, mosquitto: str) -> Figures:
    if not (source / "hw_tests/benchmarks/epc.py").is_file():
        raise UserError(f"{source} is not a release's source folder: it has no hw_tests/benchmarks/epc.py.")
    ended = subprocess.run(
        [sys.executable, "-c", _MEASURE, folder, str(cars), mosquitto],
        cwd=source,
        env=os.environ | {"PYTHONPATH": str(source)},
        capture_output=True,
        text=True,
    )
    if ended.returncode:
        last_words = ended.stderr.strip().rpartition("\n")[2]
        raise UserError(f"the benchmark in {source} failed: {last_words}")
    figures: Figures = json.loads(ended.stdout)
    return figures
