"""A few test frames for a bench report: each with its labels, and with the saved model's answer."""

from collections.abc import Iterator
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image

from agent.samples import Batch
from agent.samples.batch import takes_frames
from agent.serving.drawing import draw_answer, draw_targets
from agent.serving.inference import ServedModel
from epc_server.report.page import Picture
from fleetlink.config.model_spec import ModelSpec, TaskSpec
from fleetlink.io.unit_folder import UnitFolder
from hw_tests.datasets.frames import Frames

COUNT = 3
_SIDE_PX = 640


def example_frames(served: Path, model: ModelSpec, tests: dict[str, Batch]) -> dict[str, list[Picture]]:
    """By task. They are spread evenly over the test set, and not chosen by how well they came out."""
    files = {task: UnitFolder(served).models / f"{task}.onnx" for task in tests}
    return {
        task: list(_pictures(ServedModel(file), model.tasks[task], tests[task]))
        for task, file in files.items()
        if takes_frames(model.tasks[task]) and file.exists()
    }


def _pictures(served: ServedModel, spec: TaskSpec, test: Batch) -> Iterator[Picture]:
    rows = np.unique((np.arange(COUNT) * 2 + 1) * len(test.y) // (2 * COUNT))
    frames = Frames(test.x, test.y, spec).take(rows)
    for row, frame, answer in zip(rows, frames, served.predict(frames), strict=True):
        yield _picture(f"Test frame {row}: its labels", draw_targets(frame, test.y[row], spec))
        yield _picture("The model's answer", draw_answer(frame, answer, served.kind, served.classes))


def _picture(caption: str, image: Image.Image) -> Picture:
    image.thumbnail((_SIDE_PX, _SIDE_PX))
    image.save(jpeg := BytesIO(), "JPEG", quality=80)
    return Picture(caption, jpeg.getvalue())
