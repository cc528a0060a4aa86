"""Writes that a power cut leaves either whole or undone, and the files that people edit."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from fleetlink.errors import UserError

MAX_TOML_BYTES = 1 << 20  # a thousand times any real settings file
FULL_BYTES = 1 << 20  # less than one version needs


def write_atomically(path: Path, content: bytes, mode: int = 0o644) -> None:
    with replacing(path, mode) as file:
        file.write(content)


@contextmanager
def replacing(path: Path, mode: int = 0o644) -> Iterator[BinaryIO]:
    """Yields a file that becomes `path` only if the block succeeds."""
    # A fixed name, so that power cuts leave at most one stray file.
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.unlink(missing_ok=True)  # in someone else's folder, it could be a link to a file of ours
        with os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    _sync(path.parent)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yields a scratch folder that becomes `path` only if the block succeeds."""
    path = path.resolve()
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise UserError(f"{path} already exists and is not an empty folder. Choose another path.")
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=f".{path.name}.", dir=path.parent))
    try:
        yield scratch
        for written in scratch.rglob("*"):
            _sync(written)
        if path.exists():  # it may be a mount point or a shell's working folder, so it stays
            for child in scratch.iterdir():
                shutil.move(child, path)
        else:
            scratch.chmod(0o755)
            scratch.replace(path)
        _sync(path)
        _sync(path.parent)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def disk_problem(folder: Path) -> str | None:
    """What can be told without writing."""
    disk = os.statvfs(folder)
    if disk.f_flag & os.ST_RDONLY:
        return f"the disk with {folder} is read-only"
    free_bytes = disk.f_bavail * disk.f_frsize
    return f"the disk with {folder} is full" if disk.f_blocks and free_bytes < FULL_BYTES else None


class Busy(UserError):
    """Another process holds the folder."""


@contextmanager
def sole_use(folder: Path, by: str) -> Iterator[None]:
    """Locks the folder itself, which works on a full disk and ends with the process."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        if not _lock(descriptor, fcntl.LOCK_EX):
            time.sleep(0.1)  # `is_in_use` holds the lock for an instant
            if not _lock(descriptor, fcntl.LOCK_EX):
                raise Busy(f"another {by} is already running on {folder}. Stop it first.")
        yield
    finally:
        os.close(descriptor)


def is_in_use(folder: Path) -> bool:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        return not _lock(descriptor, fcntl.LOCK_SH)
    finally:
        os.close(descriptor)


def _lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def read_toml(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_TOML_BYTES:
        raise UserError(f"{path} is larger than {MAX_TOML_BYTES} bytes, so it is not a settings file.")
    try:
        return msgspec.toml.decode(path.read_text(encoding="utf-8-sig"), type=dict[str, Any])
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise UserError(f"{path} is not valid TOML: {error}") from None


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
