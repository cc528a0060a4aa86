"""SUMO's floating car data (`--fcd-output`), plain or gzipped, in metres or in degrees."""

import gzip
import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from fleetlink.errors import UserError
from fleetlink.protocol.geo import Fix
from hw_tests.mobility.following import Moment, follow
from hw_tests.mobility.poses import Frames, Map

_Rows = dict[str, tuple[float, float, float, float]]


@dataclass(frozen=True)
class FcdDrive:
    path: Path
    cars: int
    seed: int

    def start(self) -> tuple[Map, Frames]:
        origin = self._origin_if_in_degrees()
        ground = Map(origin) if origin else Map()

        def lap(_: int) -> Iterator[Moment]:
            for time_s, rows in self._steps():
                if origin:
                    rows = {name: (*ground.metres(y, x), *rest) for name, (x, y, *rest) in rows.items()}  # type: ignore[misc]
                yield Moment(time_s, rows, rows.__getitem__)

        return ground, follow(lap, self.cars, self.seed, 0, str(self.path))

    def _origin_if_in_degrees(self) -> Fix | None:
        """The file does not name its unit, but in degrees a moving vehicle's coordinates barely change."""
        before_s, before = 0.0, _Rows()
        for time_s, rows in self._steps():
            for name, (x, y, speed, _) in rows.items():
                if abs(x) > 180 or abs(y) > 90:
                    return None
                step = math.dist((x, y), before[name][:2]) if name in before else 0
                if step and (math.isnan(speed) or speed > 1):
                    return Fix(y, x) if step / (time_s - before_s) < 0.01 else None
            before_s, before = time_s, rows
        # Nothing moves. Vehicles in metres cannot all stand within one unit of each other.
        places = [row[:2] for row in before.values()]
        if len(places) > 1 and all(math.dist(place, places[0]) < 1 for place in places):
            return Fix(places[0][1], places[0][0])
        return None

    def _steps(self) -> Iterator[tuple[float, _Rows]]:
        latest_s = -math.inf
        try:
            with (gzip.open if self.path.suffix.lower() == ".gz" else open)(self.path, "rb") as file:
                elements = ElementTree.iterparse(file, ("start", "end"))
                _, root = next(elements)
                if root.tag != "fcd-export":
                    raise ValueError(f"it holds <{root.tag}>, not <fcd-export>")
                for event, element in elements:
                    if event == "end" and element.tag == "timestep":
                        time_s = _seconds(element.attrib["time"])
                        if not time_s > latest_s:
                            raise ValueError(f"time {time_s:g} follows time {latest_s:g}")
                        latest_s = time_s
                        yield time_s, {row.attrib["id"]: _pose(row) for row in element.iter("vehicle")}
                        root.clear()
        except (
            ElementTree.ParseError,
            ValueError,
            KeyError,
            EOFError,
            zlib.error,
            gzip.BadGzipFile,
        ) as error:
            cause = f"the attribute {error} is missing" if isinstance(error, KeyError) else error
            raise UserError(f"{self.path} is not SUMO floating car data: {cause}") from None


def _seconds(text: str) -> float:
    """SUMO writes seconds, or [D:]H:M:S with `--human-readable-time`."""
    units = (1, 60, 3600, 86400)
    return sum(float(part) * unit for part, unit in zip(reversed(text.split(":")), units, strict=False))


def _pose(row: ElementTree.Element) -> tuple[float, float, float, float]:
    x, y = float(row.attrib["x"]), float(row.attrib["y"])
    if not math.isfinite(x + y):
        raise ValueError(f"vehicle {row.get('id')} is at {x}, {y}")
    return x, y, float(row.get("speed", "nan")), float(row.get("angle", "nan"))
