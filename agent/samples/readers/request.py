"""What the user asks of a reader, and what the reader has to tell about it afterwards."""

from dataclasses import dataclass, field

from agent.samples.batch import Skipped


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


@dataclass
class Request:
    labelled: bool = True
    hints: Hints = field(default_factory=Hints)
    input_names: list[str] = field(default_factory=list)
    """In the order of the task's samples. While it is empty, the first table with a header fills it."""
    skipped: Skipped = field(default_factory=Skipped)
    taken: dict[str, str] = field(default_factory=dict)
    """Which columns were taken for what, and the first file where that was so."""
