"""Lets a new environment use the packages that came with the board.

    BOARD_PYTHON -I keep_board_packages.py SITE_PACKAGES

Prints constraints that stop pip from breaking them: a Jetson's torch and onnxruntime are the only ones
that reach its GPU, and they and OpenCV were built for the board's numpy.
"""

import re
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path


def version_of(*names: str) -> str | None:
    for name in names:
        for found in metadata.distributions(name=name):
            return found.version
    return None


def release(version: str) -> tuple[int, ...]:
    """Major and minor, also of NVIDIA's `2.3.0a0+ebedce2.nv24.2`."""
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def constraints() -> Iterator[str]:
    if torch := version_of("torch"):
        yield f"torch=={torch}"
        if release(torch) < (2, 4):
            yield "opacus<1.5.4"  # 1.5.4 needs nn.RMSNorm, but does not declare that
    if onnxruntime := version_of("onnxruntime-gpu", "onnxruntime"):
        yield f"onnxruntime=={onnxruntime}"
    if numpy := version_of("numpy"):
        # What was built for one numpy loads with a later one of the same major version.
        yield f"numpy>={numpy},<{release(numpy)[0] + 1}"


def main(site_packages: Path) -> None:
    # Last on the path, so what pip installs wins. The car's software finds OpenCV and the like there too.
    (site_packages / "board.pth").write_text("".join(f"{folder}\n" for folder in sys.path))
    if gpu_version := version_of("onnxruntime-gpu"):
        # pip does not know that onnxruntime-gpu is an onnxruntime, and would put the CPU's in front of it.
        record = site_packages / f"onnxruntime-{gpu_version}.dist-info"
        record.mkdir()
        (record / "METADATA").write_text(
            f"Metadata-Version: 2.1\nName: onnxruntime\nVersion: {gpu_version}\n"
        )
    for constraint in constraints():
        print(constraint)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
