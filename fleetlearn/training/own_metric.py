"""Finds a mistake in a user's own metric before any car does."""

import numpy as np

from fleetlearn.models.modules import as_user_error, seeded
from fleetlearn.models.network import Network
from fleetlearn.samples import ArraySamples
from fleetlearn.training.evaluate import sample_errors

_SAMPLES = 3
_LONGEST_NAME = 40  # that a car's report may hold


def try_metric(network: Network, name: str) -> None:
    task = network.tasks[name]
    if task.spec.metric is None:
        return
    with as_user_error(f"model {network.model.name}, tasks.{name}.metric cannot be used"), seeded(name):
        metric, y = task.kind.chosen_metric, task.kind.example_targets(_SAMPLES, np.random.default_rng(0))
        errors = sample_errors(network, name, ArraySamples(task.example(_SAMPLES).numpy(), y))
        if len(errors) != _SAMPLES:
            raise ValueError(
                f"errors() must give a row for each sample, but gave {len(errors)} for {_SAMPLES}"
            )
        if not isinstance(metric.name, str) or len(metric.name) > _LONGEST_NAME:
            raise ValueError(f"its name must be text of at most {_LONGEST_NAME} letters")
        metric.score(errors)
        metric.margin(metric.error(errors))
        metric.by_class(errors)
