"""A run's curves as a TensorBoard event file."""

import tempfile
from pathlib import Path

from tensorboardX import SummaryWriter

from epc_server.report.run import Run
from epc_server.report.tables import round_rows
from fleetlink.io.files import write_atomically

FILE = "events.out.tfevents.0"
"""The library's own name for it holds the machine's, and is new each time."""
_COUNTS = ("seconds", "vehicles", "senders", "quorum", "updates_counted", "updates_late", "updates_lost")


def write_tensorboard(run: Run, folder: Path) -> None:
    """A step is a round of this run, so that trials lie on top of each other."""
    with tempfile.TemporaryDirectory() as scratch:
        with SummaryWriter(scratch) as writer:
            for series in run.scores.series:
                for number, (mean, _) in sorted(series.points.items()):
                    if mean is not None:
                        step = run.rounds_until(number)
                        at_s = run.rounds[step - 1]["t"] if run.rounds and step else run.start_s
                        writer.add_scalar(f"{series.task}/{series.measure}", mean, step, at_s)
            for step, row in enumerate(round_rows(run), start=1):
                for key, value in row.items():
                    if key in _COUNTS or key.endswith("_bytes"):
                        writer.add_scalar(f"rounds/{key}", value, step, run.start_s + row["time_s"])
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / FILE, next(Path(scratch).iterdir()).read_bytes())
