"""What the user asks of a reader, and what the reader has to tell about it afterwards."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from agent.samples.batch import Skipped
from agent.sensors.labels.rule import MAX_AGE_S

_MAX_NAMES = 20


@dataclass(frozen=True)
class DriveHints:
    """Where the labels of a video or a bag come from."""

    signals: tuple[str, ...] = ()
    can: Path | None = None
    dbc: Path | None = None
    channel: str | None = None
    topic: str | None = None
    start: float | None = None
    scale: float = 1.0
    ahead: float = 0.0
    when: str = ""
    max_age: float = MAX_AGE_S


@dataclass(frozen=True)
class Hints:
    """What a file may leave open. A column is given by its name, or by its number from 1."""

    inputs: tuple[str, ...] = ()
    target: tuple[str, ...] = ()
    group: str | None = None
    time: str | None = None
    speed: str | None = None
    speed_unit: str | None = None
    bits: int | None = None
    """How many bits of a 16-bit image the camera fills."""
    frames: Path | None = None
    labels: Path | None = None
    classes: Path | None = None
    ignore: tuple[str, ...] = ()
    """Values, colours as R,G,B, or class names in a mask."""
    rename: tuple[tuple[str, str], ...] = ()
    """A class of the masks or boxes, and the task's class that it counts as."""
    drive: DriveHints = field(default_factory=DriveHints)


@dataclass
class Request:
    labelled: bool = True
    hints: Hints = field(default_factory=Hints)
    any_size: bool = False
    """Frames in an array are stretched to the task's shape, even if its kind does not ask for that."""
    input_names: list[str] = field(default_factory=list)
    """In the order of the task's samples. While it is empty, the first table with a header fills it."""
    skipped: Skipped = field(default_factory=Skipped)
    taken: dict[str, str] = field(default_factory=dict)
    """Which columns were taken for what, and the first file where that was so."""
    notes: dict[str, Counter[str]] = field(default_factory=dict)
    """What else the reader has taken or assumed, and how often for what."""

    def note(self, sentence: str, counted: str | None = None) -> None:
        self.notes.setdefault(sentence, Counter()).update([counted] if counted else [])

    def note_lines(self, only_counted: bool = False) -> list[str]:
        lines = []
        for sentence, counts in self.notes.items():
            if only_counted and not counts:
                continue
            most = ", ".join(f"{name[:60]} {count:,}" for name, count in counts.most_common(_MAX_NAMES))
            lines.append(sentence + (most and f": {most}") + ", ..." * (len(counts) > _MAX_NAMES))
        return lines
