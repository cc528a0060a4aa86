"""Checks that two processors hold the same encoder bits, and that this one can train and predict.

python check_processor.py write FILE    on one machine
python check_processor.py read FILE     on the other
python check_processor.py learn
"""

import platform
import sys
import tempfile
from pathlib import Path

import numpy as np

from fleetlink.protocol.release import apply_delta
from fleetlink.weights.codec import Coded, encode_parts
from fleetlink.weights.layout import Layout, Part, Parts
from fleetlink.wire import Message, pack, unpack

VERSIONS = 100
LAYOUT = Layout({"camera": Part("weights", {"weight": (155_264,)})})


class Chain(Message, frozen=True):
    machine: str
    deltas: list[Coded]
    hashes: list[bytes]


def hashes_of(deltas: list[Coded]) -> list[bytes]:
    encoder: Parts = {"camera": np.zeros(LAYOUT.parameters, np.float32)}
    return [LAYOUT.sha256(encoder := apply_delta(encoder, delta, LAYOUT)) for delta in deltas]


def write(path: Path) -> None:
    random, deltas = np.random.default_rng(0), []
    residual: Coded = {}
    for scale in np.geomspace(1e-40, 1, VERSIONS):  # from float32's subnormals up
        change = (random.laplace(size=LAYOUT.parameters) * scale).astype(np.float32)
        delta, residual = encode_parts({"camera": change}, residual, LAYOUT, "compact")
        deltas.append(delta)
    path.write_bytes(pack(Chain(platform.machine(), deltas, hashes_of(deltas))))


def read(path: Path) -> None:
    chain = unpack(path.read_bytes(), Chain)
    same = sum(ours == theirs for ours, theirs in zip(hashes_of(chain.deltas), chain.hashes, strict=True))
    print(
        f"{same} of {VERSIONS} versions coded on {chain.machine} have the same hash on {platform.machine()}"
    )
    sys.exit(same != VERSIONS)


def learn() -> None:
    from agent import Predictor
    from epc_server.admin.models import build_model
    from fleetlearn.model_file import load_model
    from fleetlearn.samples import ArraySamples
    from fleetlearn.training.train import LocalState, train_round
    from fleetlink.config.training import Training
    from fleetlink.protocol.jobs import TrainJob

    model = load_model("vision", seed=0)
    images = np.random.default_rng(0).integers(0, 256, (8, 32, 32, 3), np.uint8)
    with tempfile.TemporaryDirectory() as home:
        layout, encoder = build_model(model, Path(home) / "models")
        probabilities = Predictor(home, "gtsrb").predict(images)
    job = TrainJob(0, 0, 0, model, Training(steps=2, batch_size=8), layout, encoder)
    result, _ = train_round(job, LocalState(), {"gtsrb": ArraySamples(images, np.arange(8))}, seed=0)
    if result.problem or np.array_equal(result.parts["camera"], encoder["camera"]):
        sys.exit(f"training failed: {result.problem or 'no weight changed'}")
    if not np.allclose(probabilities.sum(axis=1), 1, atol=1e-4):
        sys.exit("prediction failed: the probabilities do not add up to 1")
    print(f"torch trains and onnxruntime predicts on {platform.machine()}")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["write", file]:
            write(Path(file))
        case ["read", file]:
            read(Path(file))
        case ["learn"]:
            learn()
        case _:
            sys.exit(__doc__)
