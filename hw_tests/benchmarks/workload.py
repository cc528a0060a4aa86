"""What the product and its peers are all given: the default model, its settings, and signs to learn."""

from pathlib import Path

import numpy as np

from agent.samples import Batch
from agent.samples.batch import own_groups
from fleetlearn.model_file import load_model
from hw_tests.datasets import load_digits, load_folder, subset

MODEL = load_model("vision", seed=0)
TASK = "gtsrb"
CARS = 2
SAMPLES_PER_CAR = 2000  # a twentieth of GTSRB


def car_samples(data: Path | None) -> list[Batch]:
    """Without a data folder, 8×8 digits that are enlarged to a sign's shape stand in."""
    if data is not None:
        samples = load_folder(data, [TASK])[TASK].train
    else:
        digits = load_digits()["digits"].train
        x = np.kron(digits.x[..., None], np.ones((1, 4, 4, 3), np.uint8))
        samples = Batch(x, digits.y, own_groups(x))
    order = np.random.default_rng(0).permutation(len(samples.y))
    return [subset(samples, order[car::CARS][:SAMPLES_PER_CAR]) for car in range(CARS)]
