"""Finds signals in a DBC file, and decodes them from frames."""

import difflib
import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import can
import cantools

from agent.sensors.events import Reading, SensorError, cause_of

FrameId = tuple[int, bool]
"""With whether it is an extended one."""

MAX_DBC_BYTES = 20 << 20  # a whole truck's J1939 takes a few MB

logging.getLogger("cantools").setLevel(logging.ERROR)  # it warns of messages that nobody asked for


class Dbc:
    """A signal's full name is MESSAGE.SIGNAL."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            with path.open("rb") as file:
                content = file.read(MAX_DBC_BYTES + 1)
        except OSError as error:
            raise SensorError(path, f"the DBC cannot be read: {cause_of(error)}") from None
        if len(content) > MAX_DBC_BYTES:
            raise SensorError(path, f"a DBC may have at most {MAX_DBC_BYTES >> 20} MiB")
        database = cantools.database.Database(strict=False)  # real files have signals that overlap
        try:
            database.add_dbc_string(_text(content))
        except Exception as error:  # the parser lets through whatever a wrong file causes
            raise SensorError(path, f"this is not a DBC file: {cause_of(error)}") from None
        self.messages = {
            f"{message.name}.{signal.name}": message
            for message in database.messages
            for signal in message.signals
        }

    def resolve(
        self, names: Sequence[str], logged: Callable[[set[FrameId]], set[FrameId]] | None = None
    ) -> list[str]:
        """The full names of one sum's signals. `logged` tells which of some ids a log has."""
        choices = [self.called(name) for name in names]
        doubtful = {self._id(full) for each in choices if len(each) > 1 for full in each}
        present = logged(doubtful) if logged and doubtful else doubtful
        certain = {self._id(each[0]) for each in choices if len(each) == 1}
        resolved = []
        for name, each in zip(names, choices, strict=True):
            each = [full for full in each if self._id(full) in present] or each
            each = [full for full in each if self._id(full) in certain] or each
            each = [full for full in each if _is_named_after_it(full)] or each
            if len(each) > 1:
                write = " or ".join(each[:8])
                raise SensorError(self._path, f"several messages have {name}. In its place, write {write}")
            resolved += each
        return resolved

    def _id(self, full: str) -> FrameId:
        return self.messages[full].frame_id, self.messages[full].is_extended_frame

    def called(self, name: str) -> list[str]:
        for spelling in (str, str.casefold):
            if found := [full for full in self.messages if spelling(name) in map(spelling, _names(full))]:
                return found
        known = {each for full in self.messages for each in _names(full)}
        close = difflib.get_close_matches(name.upper(), known, n=3)
        hint = f". The nearest names: {', '.join(close)}" if close else ""
        raise SensorError(self._path, f"the DBC has no signal {name}{hint}")


class Decoder:
    def __init__(self, dbc: Dbc, names: Iterable[str]) -> None:
        self._wanted: dict[FrameId, tuple[cantools.database.Message, dict[str, str]]] = {}
        for full in names:
            message = dbc.messages[full]
            _, signals = self._wanted.setdefault((message.frame_id, message.is_extended_frame), (message, {}))
            signals[_names(full)[1]] = full
        self.undecodable = 0
        """Frames with a wanted id that are too short, or have a multiplexer that the DBC lacks."""

    @property
    def ids(self) -> list[FrameId]:
        return list(self._wanted)

    @property
    def message_names(self) -> str:
        return " or ".join(message.name for message, _ in self._wanted.values())

    def decode(self, frame: can.Message) -> Reading | None:
        wanted = self._wanted.get((frame.arbitration_id, frame.is_extended_id))
        if wanted is None or frame.is_error_frame or frame.is_remote_frame:
            return None
        message, signals = wanted
        try:
            decoded = message.decode_simple(bytes(frame.data), decode_choices=False)
        except (cantools.database.DecodeError, ValueError):
            self.undecodable += 1
            return None
        values = {
            full: value
            for name, full in signals.items()
            if isinstance(value := decoded.get(name), int | float)
        }
        return Reading(frame.timestamp, values) if values else None


def _names(full: str) -> tuple[str, str]:
    return full, full.partition(".")[2]


def _is_named_after_it(full: str) -> bool:
    """As STEER_ANGLE_SENSOR is after STEER_ANGLE. Other messages tend to hold a copy, or leave it empty."""
    message, _, signal = full.casefold().partition(".")
    return f"{message}_".startswith(f"{signal}_")


def _text(content: bytes) -> str:
    """Names are ASCII, so it does no harm to misread a comment."""
    wide = content.startswith((b"\xff\xfe", b"\xfe\xff"))
    return content.decode("utf-16" if wide else "utf-8-sig", errors="replace").replace("\r\n", "\n")
