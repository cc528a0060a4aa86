"""Scores one task's models on the car's held-out samples, and each of them only once."""

import hashlib
import math

import numpy as np

from agent.core.gate import FEWEST_TO_JUDGE, Model
from fleetlearn.models.network import Network
from fleetlearn.samples import Samples, spread
from fleetlearn.tasks.metric import Errors
from fleetlearn.training.evaluate import HOLDOUT_SAMPLES, batch_size, in_order, sample_errors
from fleetlink.protocol.serving import Score

KnownErrors = dict[bytes, Errors]
"""By a digest of the model and the samples."""


class Scoring:
    def __init__(self, network: Network, task: str, holdout: Samples, earlier: KnownErrors) -> None:
        self._network = network
        self._task = task
        self._kind = network.tasks[task].kind
        self._samples = spread(holdout, HOLDOUT_SAMPLES)
        self._digest = hashlib.sha256(repr(self._kind.spec).encode())
        for indices in in_order(self._samples, batch_size(self._kind)):
            self._digest.update(np.ascontiguousarray(self._samples.take(indices)).data)
        self._digest.update(np.ascontiguousarray(self._samples.y).data)
        self._earlier = earlier
        self._keys: dict[Model, bytes] = {}
        self.known: KnownErrors = {}

    @property
    def can_judge(self) -> bool:
        return len(self._samples) >= FEWEST_TO_JUDGE and self._kind.can_judge(self._samples.y)

    @property
    def blind_error(self) -> float:
        """That of the best guess without the inputs, if the task's kind has one."""
        kind, y = self._kind, self._samples.y
        guess = kind.blind_outputs(y)
        return math.inf if guess is None else kind.chosen_metric.error(kind.measure(guess, y))

    def errors(self, model: Model) -> Errors:
        if model not in self._keys:
            self._keys[model] = self._digest.digest() + model.weights.digest()
        key = self._keys[model]
        if key not in self.known:
            self.known[key] = self._earlier[key] if key in self._earlier else self._measure(model)
        return self.known[key]

    def score(self, model: Model) -> Score:
        return self._kind.chosen_metric.score(self.errors(model))

    def _measure(self, model: Model) -> Errors:
        self._network.load_weights(self._task, model.weights)
        return sample_errors(self._network, self._task, self._samples)
