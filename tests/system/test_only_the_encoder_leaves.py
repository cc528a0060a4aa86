"""Real training with the paper's model, which has local stems and decoders, and every byte that is sent."""

import numpy as np
import pytest

from fleetlearn.model_file import load_model
from fleetlearn.models.network import initial_encoder
from fleetlearn.samples import ArraySamples
from fleetlearn.training.train import LocalState, train_round
from fleetlink.transport.frames import Frames
from fleetlink.wire import pack
from tests.support.road import Road

WINDOW_BYTES = 16


def windows(data, stride=1):
    """Those of enough variety not to turn up by chance."""
    every = (data[start : start + WINDOW_BYTES] for start in range(0, len(data) - WINDOW_BYTES + 1, stride))
    return {window for window in every if len(set(window)) > 8}


@pytest.mark.parametrize("codec", ["float32", "compact"])
def test_no_decoder_weight_or_sample_is_in_any_byte_sent(codec, monkeypatch):
    model = load_model("paper", seed=0)
    layout, encoder = initial_encoder(model)
    random = np.random.default_rng(0)
    data = {
        name: {
            task: ArraySamples(random.integers(0, 256, (8, *model.tasks[task].shape), np.uint8), np.arange(8))
            for task in tasks
        }
        for name, tasks in {"a": ["mnist"], "b": ["gtsrb"], "c": ["mnist", "gtsrb"]}.items()
    }
    local = dict.fromkeys(data, LocalState())
    private = [samples.x.tobytes() for car in data.values() for samples in car.values()]
    shared, unsealed = [], []

    def train(name, job):
        result, local[name] = train_round(job, local[name], data[name], seed=job.round)
        private.extend(
            each.tobytes() for state in local[name].tasks.values() for each in state.weights.values()
        )
        shared.extend((values - job.encoder[part]).tobytes() for part, values in result.parts.items())
        return result

    seal = Frames.seal

    def record_and_seal(frames, message, *arguments):
        unsealed.append(pack(message))
        return seal(frames, message, *arguments)

    monkeypatch.setattr(Frames, "seal", record_and_seal)
    road = Road({"codec": codec, "training.steps": 2, "rounds.stop_at": 2}, layout, encoder, model, train)
    for name in data:
        road.add(name, settings={"v2v.profile": "wifi"})
    road.run_to_round(2)
    assert {line["head"] for line in road.events("update_counted", base=1)} == {"a"}

    secrets = set().union(*(windows(each, stride=4) for each in private))
    updates = set().union(*(windows(each, stride=64) for each in shared))
    assert len(secrets) > 100_000

    def found(wanted, messages):
        return any(
            message[start : start + WINDOW_BYTES] in wanted
            for message in messages
            for start in range(len(message))
        )

    published = [effect.payload for _, effect in road.published]
    assert not found(secrets, unsealed + published)
    if codec == "float32":  # the search does find what is meant to travel, except under V2V's encryption
        assert found(updates, unsealed) and found(updates, published)
        assert not found(updates, [effect.frame for _, _, effect in road.frames])
