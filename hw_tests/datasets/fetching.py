"""Downloads MNIST and GTSRB from their official homes, into the folder that `load_folder` reads."""

import csv
import io
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from PIL import Image

from agent.samples.batch import Array
from agent.samples.readers.folders import track_of
from fleetlink.io.files import sole_use, write_atomically
from hw_tests.datasets.downloads import download, is_whole

SIDE = 32


class Download(NamedTuple):
    urls: tuple[str, ...]
    """Folders to try in turn."""
    md5: Mapping[str, str]
    """By file name."""


# The checksums are torchvision's, except that of GTSRB's training archive, which torchvision does not use.
# That one is listed alike by several public projects that download it.
SOURCES = {
    "mnist": Download(
        ("http://yann.lecun.com/exdb/mnist/", "https://ossci-datasets.s3.amazonaws.com/mnist/"),
        {
            "train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
            "t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
            "t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
        },
    ),
    "gtsrb": Download(
        ("https://sid.erda.dk/public/archives/daaeac0d7ce1152aea9b61d9f1e19370/",),
        {
            "GTSRB_Final_Training_Images.zip": "f33fd80ac59bff73c82d25ab499e03a3",
            "GTSRB_Final_Test_Images.zip": "c7e4e6327067d32654124b0fe9e82185",
            "GTSRB_Final_Test_GT.zip": "fe31e9c9270bbcd7b84b7f21a9d9d9e5",
        },
    ),
}


def fetch(folder: Path, sources: Mapping[str, Download], say: Callable[[str], None]) -> None:
    """What is already there and whole is kept, so a second run carries on from the first."""
    folder.mkdir(parents=True, exist_ok=True)
    with sole_use(folder, "fetch-data"):
        for task, source in sources.items():
            place = folder / task
            if task == "gtsrb" and all(
                zipfile.is_zipfile(place / name) for name in ("train.npz", "test.npz")
            ):
                say("gtsrb is already there")
                continue
            place.mkdir(exist_ok=True)
            for name, md5 in source.md5.items():
                if is_whole(place / name, md5):
                    say(f"{name} is already there")
                else:
                    download(place / name, source.urls, md5)
                    say(f"{name}: {(place / name).stat().st_size / 1e3:,.0f} kB, checksum correct")
            if task == "gtsrb":
                say(f"Resizing GTSRB to {SIDE}×{SIDE}")
                _convert_gtsrb(place)


def _convert_gtsrb(place: Path) -> None:
    names, x = _images(place / "GTSRB_Final_Training_Images.zip")
    y = [int(name.parent.name) for name in names]
    tracks = [track_of(name.stem, label) for name, label in zip(names, y, strict=True)]
    _save(place / "train.npz", x=x, y=np.array(y, np.int64), track=np.array(tracks, np.int32))

    with zipfile.ZipFile(place / "GTSRB_Final_Test_GT.zip") as archive:
        [sheet] = [name for name in archive.namelist() if name.endswith("GT-final_test.csv")]
        rows = csv.DictReader(archive.read(sheet).decode().splitlines(), delimiter=";")
    labels = {row["Filename"]: int(row["ClassId"]) for row in rows}
    names, x = _images(place / "GTSRB_Final_Test_Images.zip")
    _save(place / "test.npz", x=x, y=np.array([labels[name.name] for name in names], np.int64))


def _images(path: Path) -> tuple[list[PurePosixPath], Array]:
    with zipfile.ZipFile(path) as archive:
        names = sorted(name for name in archive.namelist() if name.endswith(".ppm"))
        x = np.empty((len(names), SIDE, SIDE, 3), np.uint8)
        for row, name in enumerate(names):
            with Image.open(io.BytesIO(archive.read(name))) as image:
                # Bilinear without anti-aliasing, like the images behind this project's figures.
                whole = (0, 0, *image.size)
                small = image.transform(
                    (SIDE, SIDE), Image.Transform.EXTENT, whole, Image.Resampling.BILINEAR
                )
            x[row] = np.asarray(small)
    return list(map(PurePosixPath, names)), x


def _save(path: Path, **arrays: Array) -> None:
    content = io.BytesIO()
    np.savez_compressed(content, **arrays)  # type: ignore[arg-type]
    write_atomically(path, content.getvalue())
