"""Downloads MNIST and GTSRB from their official homes, into the folder that `load_folder` reads."""

import csv
import hashlib
import http.client
import io
import urllib.request
import zipfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from PIL import Image
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeRemainingColumn

from agent.samples.batch import Array
from agent.samples.readers.folders import track_of
from fleetlink.errors import UserError
from fleetlink.io.files import sole_use, write_atomically

MAX_DOWNLOAD_BYTES = 400_000_000  # the largest archive has about 280 MB
TIMEOUT_S = 30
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
                if (place / name).is_file() and _md5(place / name) == md5:
                    say(f"{name} is already there")
                else:
                    _download(place / name, source.urls, md5)
                    say(f"{name}: {(place / name).stat().st_size / 1e3:,.0f} kB, checksum correct")
            if task == "gtsrb":
                say(f"Resizing GTSRB to {SIDE}×{SIDE}")
                _convert_gtsrb(place)


def _download(target: Path, urls: Iterable[str], md5: str) -> None:
    partial = target.with_name(f".{target.name}.partial")
    failures = []
    for url in (f"{base.rstrip('/')}/{target.name}" for base in urls):
        try:
            _copy(url, partial)
            if _md5(partial) != md5:
                raise ValueError("wrong checksum")
            partial.replace(target)
            return
        except (OSError, ValueError, http.client.HTTPException) as error:
            failures.append(f"{url} ({getattr(error, 'reason', error)})")
        finally:
            partial.unlink(missing_ok=True)
    raise UserError(
        f"could not get {' or '.join(failures)}. Use --mirror, or put the file in {target.parent}."
    )


def _copy(url: str, target: Path) -> None:
    columns = TextColumn("{task.description}"), BarColumn(), DownloadColumn(), TimeRemainingColumn()
    with (
        urllib.request.urlopen(url, timeout=TIMEOUT_S) as response,
        target.open("wb") as file,
        Progress(*columns, transient=True) as progress,
    ):
        size = int(response.headers.get("Content-Length", 0))
        bar = progress.add_task(url.rpartition("/")[2], total=size or None)
        while chunk := response.read(1 << 16):
            if max(size, file.tell()) > MAX_DOWNLOAD_BYTES:
                raise ValueError(f"larger than {MAX_DOWNLOAD_BYTES // 10**6} MB")
            progress.advance(bar, file.write(chunk))
        if file.tell() < size:
            raise ValueError("the connection broke")


def _md5(path: Path) -> str:
    digest = hashlib.md5(usedforsecurity=False)
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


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
