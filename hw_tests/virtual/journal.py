"""events.jsonl: everything that the summary and the report are made from."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from fleetlink.errors import UserError

Entry = dict[str, Any]
"""`t`, `node`, `event`, and the event's own fields."""


class Journal:
    def __init__(self, path: Path, keep_bytes: int = 0) -> None:
        """A resumed run keeps what was written before its checkpoint."""
        self.path = path
        self.reader: Callable[[Entry], None] = lambda _: None
        """Is shown each entry as it is written."""
        if path.is_symlink():  # in someone else's folder, it could lead to any file of ours
            raise UserError(f"{path} is a link. Remove it, or choose another --out.")
        self._file = path.open("ab")
        self._file.truncate(keep_bytes)
        self._encoder = msgspec.json.Encoder()

    def __call__(self, entry: Entry) -> None:
        self._file.write(self._encoder.encode(entry) + b"\n")
        self.reader(entry)

    def flush(self) -> int:
        """The file's size."""
        self._file.flush()
        return self.path.stat().st_size

    def entries(self) -> Iterator[Entry]:
        self.flush()
        with self.path.open("rb") as file:
            yield from map(msgspec.json.decode, file)

    def close(self) -> None:
        self._file.close()
