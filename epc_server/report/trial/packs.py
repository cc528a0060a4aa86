"""Finds and reads the files that `vehicle-agent collect` makes."""

import gzip
import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from epc_server.report.events import Entry, is_car, parse_events
from fleetlink.errors import UserError
from fleetlink.io.unit_folder import UnitFolder
from fleetlink.wire import NAME_PATTERN

MAX_LINE_BYTES = 1 << 20
MAX_PACK_BYTES = 2_000_000_000  # unpacked; forty times a unit's default cap
_GZIP = b"\x1f\x8b"


@dataclass
class OpenedPack:
    path: Path
    files: list[Path]
    header: Entry
    """The unit as it was when collected."""
    cut_short: bool = False

    def lines(self) -> Iterator[bytes]:
        size_bytes = 0
        for path in self.files:
            with path.open("rb") as raw, gzip.GzipFile(fileobj=raw) as unzipped:
                file = unzipped if raw.peek(2).startswith(_GZIP) else raw
                try:
                    for line in iter(partial(file.readline, MAX_LINE_BYTES), b""):
                        if (size_bytes := size_bytes + len(line)) > MAX_PACK_BYTES:
                            raise UserError(
                                f"{path} unpacks to over {MAX_PACK_BYTES:,} bytes, so it is not a pack."
                            )
                        yield line.strip()
                except (EOFError, zlib.error, gzip.BadGzipFile):
                    self.cut_short = True


def find_packs(paths: Iterable[Path], fleet_key: str) -> dict[str, list[OpenedPack]]:
    """By car."""
    by_car = defaultdict(list)
    for path in paths:
        for pack in _packs_at(path):
            if pack.header.get("fleet") != fleet_key:
                raise UserError(f"{pack.path} is from a unit of another fleet. Leave it out.")
            by_car[pack.header["node"]].append(pack)
    return dict(by_car)


def _packs_at(path: Path) -> list[OpenedPack]:
    if not path.is_dir():
        return [_opened(path)]
    if (unit := UnitFolder(path)).settings_file.is_file():
        identity = unit.identity()
        header = {"node": identity.name, "fleet": identity.credentials.epc_key.hex()}
        return [OpenedPack(path, unit.record_files(), header)]
    found = (file for file in sorted(path.iterdir()) if not file.name.startswith("."))
    packs = [_opened(file) for file in found if file.suffix.lower() in (".gz", ".jsonl")]
    if not packs:
        raise UserError(
            f"{path} holds no packs (.jsonl.gz). Make one on each unit with `vehicle-agent collect`."
        )
    return packs


def _opened(path: Path) -> OpenedPack:
    pack = OpenedPack(path, [path], {})
    match next(parse_events(islice(pack.lines(), 1)), {}):
        case {"event": "pack", "node": str(name)} as header if re.match(NAME_PATTERN, name) and is_car(name):
            pack.header = dict(header)
            return pack
    raise UserError(f"{path} is not a pack from `vehicle-agent collect`, or its start is damaged.")
