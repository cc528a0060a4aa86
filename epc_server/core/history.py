"""The whole versions that the EPC keeps: for rollback, release and export, and to mend its own encoder."""

from collections.abc import Collection
from contextlib import suppress

from fleetlink.effects import Effects
from fleetlink.errors import Refused
from fleetlink.layout import Parts
from fleetlink.messages import Release, Version
from fleetlink.version import RECENT_VERSIONS, Line, open_release, whole_release
from fleetlink.wire import Stored, pack, unpack

HISTORY_BYTES = 512 << 20
_PREFIX = "history/"


def history_key(number: int) -> str:
    return f"{_PREFIX}{number:016}"


def kept_numbers(stored: Stored) -> list[int]:
    return sorted(int(key.removeprefix(_PREFIX)) for key in stored if key.startswith(_PREFIX))


def open_kept(stored: Stored, number: int, line: Line) -> tuple[Release, Parts]:
    """Refuses a damaged copy."""
    release = unpack(stored[history_key(number)], Release)
    return release, open_release(release, line.encoder, line.layout)


def mended_line(stored: Stored, out: Effects, epc_key: bytes | None = None) -> Line:
    """The newest version is stored twice, so one damaged copy loses nothing."""
    line = Line(stored, out, epc_key)
    if line.damaged:
        try:
            line.advance(*open_kept(stored, kept_numbers(stored)[-1], line))
        except Refused:
            raise Refused("the encoder does not match its signed hash, nor does its copy") from None
        out.log("encoder_mended", round=line.version.number)
    return line


class History:
    def __init__(self, stored: Stored, line: Line, size_bytes: int, out: Effects) -> None:
        self._stored = stored
        self._line = line
        self._out = out
        self._numbers = [number for number in kept_numbers(stored) if number]
        self._length = max(RECENT_VERSIONS, size_bytes // line.whole_bytes)

    def add(self, whole: Release, needed: Collection[int]) -> None:
        """The oldest go, except the first and those that cars are to serve."""
        self._numbers.append(whole.version.peek(Version).number)
        self._out.store(history_key(self._numbers[-1]), pack(whole))
        for number in [number for number in self._numbers[: -self._length] if number not in needed]:
            self._numbers.remove(number)
            self._out.store(history_key(number), None)

    def whole(self, number: int) -> bytes | None:
        """None if that version is gone or damaged."""
        line = self._line
        if number >= line.version.number:
            return pack(whole_release(line.signed_version, line.encoder, line.layout))
        with suppress(KeyError, Refused):
            return pack(open_kept(self._stored, number, line)[0])
        return None
