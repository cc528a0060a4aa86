"""Reads candump, ASC and BLF logs, told apart by their content."""

import gzip
import io
import math
import re
import struct
import zlib
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import IO, Any, cast

import can
from can.io.blf import BLFParseError

from agent.sensors.canbus.dbc import Decoder, FrameId
from agent.sensors.events import Note, Reading, SensorError, cause_of

MAX_STEP_BACK_S = 1.0  # loggers interleave their buses a little out of order
_HEAD_BYTES = 4096
_MAX_LINE = 4096
_CANDUMP = re.compile(
    r"\s*\(\d+\.\d+\)\s+\S+\s+[0-9a-f]+#(#[0-9a-f])?(r\d?|([0-9a-f]{2})*)( [rt])?\s*$", re.I
)
_ASC = re.compile(r"^\s*base\s+(hex|dec)(\s+timestamps\s+(?P<times>\w+))?", re.I | re.M)


class CanLog:
    def __init__(self, path: Path, note: Note, channel: str | None = None) -> None:
        self.path, self._note, self._channel = path, note, channel

    def first_time_s(self) -> float:
        for frame in self._frames(lambda _why, _where: None):
            return frame.timestamp
        raise SensorError(self.path, "the log holds no CAN frames")

    def holds(self, ids: set[FrameId]) -> set[FrameId]:
        """Those of them that the chosen bus has."""
        missing = set(ids)
        for frame in self._frames(lambda _why, _where: None):
            if self._channel in (None, _bus(frame)):
                missing.discard((frame.arbitration_id, frame.is_extended_id))
            if not missing:
                break
        return ids - missing

    def readings(self, decoder: Decoder) -> Generator[Reading, None, None]:
        latest_s, read = -math.inf, False
        buses: dict[int, str] = {}
        for frame in self._frames(self._note):
            if self._channel not in (None, bus := _bus(frame)):
                continue
            undecodable = decoder.undecodable
            if (reading := decoder.decode(frame)) is None:
                if decoder.undecodable > undecodable:
                    self._note("CAN frames that do not fit the DBC", f"at {frame.timestamp:.3f} s")
                continue
            if (other := buses.setdefault(frame.arbitration_id, bus)) != bus:
                raise SensorError(
                    self.path,
                    f"the buses {other} and {bus} both have the id {frame.arbitration_id:#x}. "
                    "Choose one with --channel, or can.channel",
                )
            if reading.time_s < latest_s - MAX_STEP_BACK_S:
                raise SensorError(
                    self.path,
                    f"the log's clock jumps back from {latest_s:.3f} to {reading.time_s:.3f}. Split it there",
                )
            latest_s, read = max(latest_s, reading.time_s), True
            yield reading
        if not read:
            where = f" on the bus {self._channel}" if self._channel else ""
            fits = " that fits the DBC" if decoder.undecodable else ""
            raise SensorError(self.path, f"the log has no {decoder.message_names} message{where}{fits}")

    def _frames(self, note: Note) -> Iterator[can.Message]:
        try:
            if self.path.exists() and not self.path.is_file():
                raise SensorError(self.path, "a CAN log must be a file")
            with self.path.open("rb") as raw:
                packed = raw.peek(2).startswith(b"\x1f\x8b")
                yield from self._reader(gzip.GzipFile(fileobj=raw) if packed else raw, note)
        except OSError as error:
            raise SensorError(self.path, f"the log cannot be read: {cause_of(error)}") from None
        except (ValueError, IndexError, EOFError, BLFParseError, struct.error, zlib.error) as error:
            raise SensorError(self.path, f"the log is damaged: {cause_of(error)}") from None

    def _reader(self, file: Any, note: Note) -> Iterator[can.Message]:
        head = file.read(_HEAD_BYTES)
        file.seek(0)
        if head.startswith(b"LOGG"):
            size_bytes = file.seek(0, io.SEEK_END)
            file.seek(0)
            if (reader := can.BLFReader(file)).file_size > size_bytes:
                note("end of the log, which is cut off", f"after {size_bytes:,} bytes")
            return iter(reader)
        encoding = "utf-16" if head.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
        start, text = head.decode(encoding, "replace"), io.TextIOWrapper(file, encoding, "replace")
        if asc := _ASC.search(start):
            if (asc["times"] or "").lower() == "relative":  # python-can would take each step for a time
                raise SensorError(self.path, "the log has relative timestamps. Export it with absolute ones")
            return iter(can.ASCReader(cast(Any, _Lines(_asc_lines(text, note))), base=asc[1].lower()))
        if any(map(_CANDUMP.match, start.splitlines())):
            return iter(can.CanutilsLogReader(cast(Any, _Lines(_candump_lines(text, note)))))
        raise SensorError(self.path, "this is not a log of `candump -l`, nor ASC or BLF")


class _Lines(io.TextIOBase):
    """Chosen lines as a file, for python-can's readers."""

    def __init__(self, lines: Iterator[str]) -> None:
        self._lines = lines

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        return next(self._lines, "")


def _numbered(text: IO[str]) -> Iterator[tuple[int, str]]:
    return enumerate(iter(lambda: text.readline(_MAX_LINE), ""), 1)


def _candump_lines(text: IO[str], note: Note) -> Iterator[str]:
    for number, line in _numbered(text):
        if _CANDUMP.match(line):
            yield line
        elif line.strip():
            note("lines of the log that are no CAN frame", f"line {number}")


def _asc_lines(text: IO[str], note: Note) -> Iterator[str]:
    yield "\n"  # python-can drops the line that ends the header, which may be the first frame
    for number, line in _numbered(text):
        if line.endswith("\n") or not line.lstrip()[:1].isdigit():
            yield line
        else:
            note("lines of the log that are cut off", f"line {number}")


def _bus(frame: can.Message) -> str:
    """Vector's files count from 1, and python-can from 0."""
    return str(frame.channel + 1 if isinstance(frame.channel, int) else frame.channel)
