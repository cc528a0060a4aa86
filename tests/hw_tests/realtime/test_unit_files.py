"""The bench reads back what a real unit has learnt."""

import numpy as np

from agent.hil import cable as wire
from agent.samples.store.sample_store import SampleStore
from agent.trainer import TrainerSettings
from agent.trainer.child import Worker
from fleetlink.config.training import Training
from fleetlink.io.unit_folder import UnitFolder
from fleetlink.protocol.jobs import TrainJob
from hw_tests.realtime.unit_files import learnt_by
from hw_tests.scenario import load_scenario
from hw_tests.virtual.plan import make_plan


def test_a_trained_decoder_is_scored_with_the_encoder_that_it_was_trained_with(tmp_path):
    plan, dealt = make_plan("desk", load_scenario("convoy", ["model=paper"]))
    unit = UnitFolder(tmp_path / "unit")
    unit.path.mkdir()
    store = SampleStore(unit.samples)
    store.add("digits", plan.model.tasks["digits"], [dealt.train["car01"]["digits"]])
    store.close()
    job = TrainJob(0, 0, 0, plan.model, Training(steps=2), plan.layout, plan.encoder)
    trained = Worker(unit, TrainerSettings(gpu=False)).run(job).parts

    files = wire.read_files(unit.path, unit.models, unit.decoders)
    kept = learnt_by(wire.Result(0, "", files), plan.model, {}, tmp_path / "bench")
    assert not np.array_equal(trained["shared"], plan.encoder["shared"])
    np.testing.assert_array_equal(kept.served("digits").weights.encoder["shared"], trained["shared"])
