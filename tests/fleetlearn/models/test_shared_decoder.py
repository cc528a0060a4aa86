"""A decoder of the user's own that the fleet shares, from training to a car without samples."""

import dataclasses
import os

import numpy as np
import onnx
import pytest
from msgspec.structs import replace
from torch import nn

from agent.serving.inference import ServedModel
from agent.trainer.inputs import JobInputs
from agent.trainer.jobs import CarState, run_job
from epc_server.admin.models import found_model
from fleetlearn.models.network import network_for, with_feature_maps
from fleetlearn.onnx.served_file import fill, frozen_in, weights_in
from fleetlearn.pyramid_defaults import with_pyramid_defaults
from fleetlearn.samples import ArraySamples
from fleetlink.config.model_spec import ModelSpec, PartSpec
from fleetlink.io.frozen import read_frozen
from fleetlink.protocol.effects import Train
from fleetlink.protocol.events import Conditions, Moved, Trained
from tests.support import backbones, toy
from tests.support.road import Road


class Decoder(nn.Sequential):
    def __init__(self, features, outputs):
        super().__init__(nn.Linear(features, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, outputs))
        self[0].bias.requires_grad_(False)


TASK = replace(toy.BARS, shape=(32, 32), decoder=f"{__name__}:Decoder", share_decoder=True)
PARTS = {
    "conv": toy.MODEL.encoder["camera"],
    "pyramid": PartSpec("pyramid", {"width": 16}, backbone=f"{backbones.__name__}:Stages", frozen=("*",)),
}


def bars(seed):
    samples = toy.bars(60, seed)
    return ArraySamples(samples.x.repeat(4, 1).repeat(4, 2), samples.y)


class Cars(Road):
    def __init__(self, model, folder):
        layout, encoder = found_model(model, folder)
        self.frozen = read_frozen(folder, layout.frozen)
        self.samples = {"a": {"bars": bars(0)}, "b": {"bars": bars(1)}, "idle": {}}
        self.states = dict.fromkeys(self.samples, CarState())
        training = {"training.optimizer": "adamw", "training.learning_rate": 0.003, "training.steps": 8}
        super().__init__({"rounds.stop_at": 4} | training, layout, encoder, model)
        for name in self.samples:
            self.add(name, settings={"v2v.link": "off"})
        self.run(90)

    def tell(self, name, event):
        if isinstance(event, Moved):
            super().tell(name, Conditions(bool(self.samples[name]), tasks=frozenset(self.samples[name])))
        super().tell(name, event)

    def carry_out(self, name, effect):
        if not isinstance(effect, Train):
            return super().carry_out(name, effect)
        inputs = JobInputs(self.samples[name], {}, len(self.log), os.urandom)
        job = dataclasses.replace(effect.job, encoder=effect.job.encoder | self.frozen)
        result, self.states[name] = run_job(job, self.states[name], inputs)
        self._later(1.0, name, Trained(result))


@pytest.mark.long
@pytest.mark.parametrize("encoder", PARTS)
def test_a_car_without_samples_serves_the_fleets_decoder(encoder, tmp_path):
    model = ModelSpec("shared", {"bars": TASK}, {"camera": PARTS[encoder]})
    model = with_feature_maps(with_pyramid_defaults(model, {"tasks": {"bars": {"shape": TASK.shape}}}))
    cars = Cars(model, tmp_path)
    served = cars["idle"].serving.served["bars"]
    assert (served.round, served.trained) == (4, True)
    idle, busy = (cars.states[name].served("bars").weights for name in ("idle", "a"))
    assert idle.digest() == busy.digest()
    assert {"camera.decoder.bars", "camera.decoder.bars.statistics"} <= idle.encoder.keys()

    network, path, test = network_for(model), tmp_path / "bars.onnx", bars(2)
    assert np.mean(ServedModel(path).predict(test.x).argmax(1) == test.y) < 0.7
    network.load_weights("bars", idle)
    path.write_bytes(fill(onnx.load(path), network, "bars", {"round": 4}))
    assert np.mean(ServedModel(path).predict(test.x).argmax(1) == test.y) > 0.95
    assert weights_in(onnx.load(path), network, "bars").digest() == idle.digest()
    frozen = "camera.decoder.bars.frozen"
    assert np.array_equal(frozen_in(onnx.load(path), network, "bars")[frozen], cars.frozen[frozen])
