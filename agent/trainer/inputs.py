"""What the trainer adds to the core's job: the samples, randomness, the device and the frozen weights."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from fleetlearn.samples import Samples
from fleetlink.protocol.jobs import Entropy
from fleetlink.weights.layout import Parts


@dataclass(frozen=True)
class JobInputs:
    samples: Mapping[str, Samples]
    holdout: Mapping[str, Samples]
    seed: int
    entropy: Entropy
    device: str = "cpu"
    keep_going: Callable[[], bool] = lambda: True
    frozen: Parts = field(default_factory=dict)
