"""A round under differential privacy. Only the encoder leaves the car, so only its steps need noise."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import msgspec

from fleetlearn.models.modules import kept_on_the_unit, seeded
from fleetlearn.models.network import network_for
from fleetlearn.privacy import accounting
from fleetlearn.privacy.dp_sgd import run_private_steps
from fleetlearn.privacy.eligibility import trains_only_the_encoder, why_not_private
from fleetlearn.samples import Samples
from fleetlearn.training.train import DIVERGED, LocalState, fit_decoder, is_healthy, train_round, try_training
from fleetlink.errors import UserError
from fleetlink.protocol.jobs import Entropy, PublishOnly, TrainJob, TrainResult


def private_round(
    job: TrainJob,
    local: LocalState,
    samples: Mapping[str, Samples],
    seed: int,
    entropy: Entropy,
    *,
    device: str = "cpu",
    keep_going: Callable[[], bool] = lambda: True,
) -> tuple[TrainResult, LocalState]:
    """`entropy` gives the noise and draws the samples. `seed` is for the rest, which may be public."""
    assert job.privacy is not None
    result, counted = train_round(
        replace(job, purpose=PublishOnly(), privacy=None), local, samples, seed, device=device
    )
    if result.problem or not job.trains:
        return TrainResult(problem=result.problem), counted
    if obstacle := why_not_private(job.model, job.layout):
        return TrainResult(problem=f"privacy.epsilon: {obstacle}"[:300]), local
    if not accounting.has_room(job.spent, job.privacy):
        return TrainResult(spent=msgspec.structs.replace(job.spent, used_up=job.privacy)), counted

    network, tasks = network_for(job.model, device), job.model.tasks
    samples = {name: samples[name] for name in sorted(tasks) if len(samples.get(name, ()))}
    shared = {name: data for name, data in samples.items() if trains_only_the_encoder(tasks[name])}
    network.load_encoder(job.encoder)
    try:  # on a made-up sample, since the steps pass over a real one that fails
        for name in shared:
            try_training(network, name, count=1)
    except UserError as error:
        return TrainResult(problem=f"privacy.epsilon: on one sample at a time, {error}"[:300]), local
    result = TrainResult()
    if shared:
        with seeded(seed):
            run_private_steps(network, shared, job, entropy, keep_going)
        parts = network.encoder(network.trained_by(list(shared)))
        result = TrainResult(parts, spent=accounting.after_a_round(job.spent, job.privacy))
        if not is_healthy(network, parts, []):
            return TrainResult(problem=DIVERGED), local

    # The other tasks fit their own weights to the encoder as it now is.
    states = dict(counted.tasks)
    for name in samples.keys() - shared.keys():
        with kept_on_the_unit(name):
            states[name] = fit_decoder(
                network, name, states[name], samples[name], job.training, job.step, seed, keep_going
            )
    return result, LocalState(job.trial, states)
