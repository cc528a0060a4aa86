"""Gets one file whole, or leaves nothing of it."""

import hashlib
import http.client
import urllib.request
import zipfile
from collections.abc import Iterable
from pathlib import Path

from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeRemainingColumn

from fleetlink.errors import UserError

MAX_DOWNLOAD_BYTES = 2_000_000_000  # several times the largest archive that is expected
TIMEOUT_S = 30


def is_whole(path: Path, md5: str | None) -> bool:
    """Without a checksum it is a zip file, each of whose members has its own."""
    return path.is_file() and (_md5(path) == md5 if md5 else zipfile.is_zipfile(path))


def download(target: Path, urls: Iterable[str], md5: str | None) -> None:
    partial = target.with_name(f".{target.name}.partial")
    failures = []
    for url in (f"{base.rstrip('/')}/{target.name}" for base in urls):
        try:
            _copy(url, partial)
            if not is_whole(partial, md5):
                raise ValueError("wrong checksum" if md5 else "not a whole zip file")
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
