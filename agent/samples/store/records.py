"""Samples as the bytes of an inbox file. Reading leaves out what a power cut has left unfinished."""

import os
import struct
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

import msgspec
import numpy as np

from agent.samples.batch import BATCH_BYTES, Batch
from agent.samples.store.form import Form
from agent.samples.store.packing import Packed, pack

_SIZE_AND_CRC = struct.Struct("<II")


def to_records(batch: Batch | list[Packed], form: Form) -> bytes:
    """Samples with compressed frames each start with their size. The others all have one size."""
    if form.jpeg or not isinstance(batch, Batch):
        samples = map(msgspec.msgpack.encode, pack(batch, form) if isinstance(batch, Batch) else batch)
        return b"".join(_SIZE_AND_CRC.pack(len(sample), zlib.crc32(sample)) + sample for sample in samples)
    records = np.empty(len(batch.x), _record(form))
    records["x"], records["group"] = batch.x, batch.groups
    records["y"] = batch.y.reshape(records["y"].shape)
    records["crc"] = _checksums(records)
    return records.tobytes()


def read_records(file: BinaryIO, form: Form) -> Iterator[Batch | list[Packed]]:
    return _packed(file) if form.jpeg else _batches(file, _record(form))


def _packed(file: BinaryIO) -> Iterator[list[Packed]]:
    end = os.fstat(file.fileno()).st_size
    while len(start := file.read(_SIZE_AND_CRC.size)) == _SIZE_AND_CRC.size:
        size, crc = _SIZE_AND_CRC.unpack(start)
        if not 0 < size <= end - file.tell():
            return
        if zlib.crc32(sample := file.read(size)) == crc:
            yield [msgspec.msgpack.decode(sample, type=Packed)]


def _record(form: Form) -> np.dtype[Any]:
    return np.dtype(
        [("x", form.dtype, form.shape), ("y", form.target_dtype), ("group", "<i8"), ("crc", "<u4")]
    )


def _checksums(records: np.ndarray[Any, Any]) -> list[int]:
    return [zlib.crc32(row[:-4].data) for row in records.view(np.uint8).reshape(-1, records.itemsize)]


def _batches(file: BinaryIO, record: np.dtype[Any]) -> Iterator[Batch]:
    while content := file.read(max(1, BATCH_BYTES // record.itemsize) * record.itemsize):
        records = np.frombuffer(content, record, len(content) // record.itemsize)
        whole = records[records["crc"] == _checksums(records)]
        yield Batch(whole["x"], whole["y"], whole["group"])
