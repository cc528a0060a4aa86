"""A pyramid in a fleet of real processes."""

import numpy as np
import pytest

from agent import Predictor
from agent.serving.inference import ServedModel
from epc_server.cli import main
from hw_tests.benchmarks.tap import Tap
from tests.support import blocks
from tests.support.blocks import TASKS

pytestmark = pytest.mark.long

ROUNDS = 8


def test_a_car_without_data_serves_what_another_learnt_and_the_backbone_never_travels(tmp_path):
    local = blocks.fleet(tmp_path, inner=8192)
    model, frozen_bytes = local.fleet.model(), next(local.fleet.models.glob("frozen-*")).stat().st_size
    test = blocks.samples(model, 20, seed=1)["ground"]
    local.add_car("taught", blocks.samples(model, 150))
    empty = local.add_car("empty")

    def operator(command, *arguments):
        result = blocks.run(main, command, local.fleet.path, *arguments)
        assert result.exit_code == 0, result.output
        return result.output

    def exported(*options):
        printed = operator("export", "--task=ground", "--out", tmp_path / "ground.onnx", *options)
        return ServedModel(tmp_path / "ground.onnx").predict(test.x), printed

    def follows(key, number):
        local.wait_until(lambda: key() == predictor.round["ground"] >= number, f"round {number} to be served")
        return predictor.predict(test.x)["ground"]

    def overlap(masks):
        return ((masks == 1) & (test.y == 1)).sum() / ((masks == 1) | (test.y == 1)).sum()

    def vouched():
        return local.epc_status()["vouched"].get("ground")

    def judged():
        served = local.epc_status()["vehicles"].get("taught", {}).get("served", {}).get("ground", {})
        return served if served.get("candidate") else {"candidate": {"round": None}}

    with local, Tap(local.address.port) as tap, Predictor(empty.path, TASKS) as predictor:
        untrained = predictor.predict(test.x)["ground"]
        rounds = {"rounds.min_interval_s": 0.5, "rounds.min_vehicles": 1, "rounds.stop_at": ROUNDS}
        local.start_epc({**rounds, "dashboard.enabled": False})
        for name in local.units:
            local.start_car(name, {"v2v.link": "off", "uplink.broker": tap.address})
        local.wait_until(lambda: judged()["candidate"]["round"] == ROUNDS, "the last round to be judged")
        masks = follows(vouched, judged()["round"])  # the gate may have refused the last
        assert overlap(masks) > 0.4 > overlap(untrained)
        local.wait_until(lambda: all(predictor.trained.values()), "all tasks to be served")
        whole, printed = exported()
        assert (whole == masks).mean() > 0.999 and "vouches" in printed and "Warning" not in printed

        operator("rollback", 1)
        rolled_back = follows(vouched, ROUNDS + 1)
        assert (rolled_back == exported()[0]).mean() > 0.999 and not np.array_equal(rolled_back, masks)

        operator("release", 2)
        released = follows(lambda: 2, 2)
        whole, printed = exported()
        assert (whole == released).mean() > 0.999 and "released" in printed
        assert 0 < tap.bytes("up") + tap.bytes("down") < frozen_bytes / 2

        next(empty.models.glob("frozen-*")).unlink()
        local.wait_until(
            lambda: "frozen-" in str(local.epc_status()["vehicles"]["empty"]), "the EPC to hear of the loss"
        )
    for name in ("epc", *local.units):
        assert "Traceback" not in local.output_file(name).read_text()
