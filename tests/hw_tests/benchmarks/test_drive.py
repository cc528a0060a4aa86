"""`vehicle-hil bench drive` compares the right things. Nothing here is timed."""

import numpy as np
import pytest

from agent.benchmark.rehearsal import noise
from epc_server.admin.models import described
from fleetlearn.model_file import load_model
from fleetlearn.models.network import Network
from fleetlink.config.training import Training
from hw_tests.benchmarks.drive import goals
from hw_tests.benchmarks.plain_torch import PlainLoop
from hw_tests.benchmarks.targets import as_text, judged
from tests.hw_tests.benchmarks.test_benchmarks import bench


def test_each_figure_is_set_against_its_own_peer():
    def unit(mib, written):
        return {"daemon_mib": mib, "written_mb_per_round": written, "bytes_per_round": {"both": 20}}

    figures = {
        "frames": {"predictor": 6, "separate": 10, "separate_float32": 15, "torch_eager": 60},
        "latency": {
            "without_training": {"p99_ms": 10, "p99_with_wait_ms": 20},
            "with_training": {"p99_ms": 12, "p99_with_wait_ms": 30},
            "swaps": {"swaps": 100, "late": 1, "failed": 2},
        },
        "training": {"whole_trainer": 150, "plain_loop": 50, "plain_loop_less_kernel": 100},
        "units": {"drive": unit(66, None), "vision": unit(60, None)},
        "flower": {"whole": {"both": 10_000}, "neck": {"both": 1000}},
    }
    targets = goals.targets(figures)
    values = [0.6, 0.4, 0.1, 1.2, 1.5, 3, 3, 1.5, 0.002, 0.02, 1.1, None]
    assert [each.value for each in targets] == pytest.approx(values)
    assert as_text(judged({}, targets)).count("MISSED") == 3
    assert {each.met for each in goals.targets(dict.fromkeys(figures))} == {None}


@pytest.mark.long
@pytest.mark.parametrize("trains_backbone", [False, True])
def test_the_plain_loop_trains_all_that_it_sends(trains_backbone):
    model = described(load_model("drive", 0))
    samples = {
        task: (batch.x[:2], batch.y[:2]) for task, spec in model.tasks.items() for batch in [noise(spec)]
    }
    loop, neck = PlainLoop(model, samples, trains_backbone), Network(model).layout.parameters
    before = {name: tensor.clone() for name, tensor in loop.shared().items()}
    loop.train(Training(steps=1, batch_size=2, optimizer="adamw"))
    assert not [name for name, tensor in loop.shared().items() if np.array_equal(tensor, before[name])]
    sent = sum(tensor.numel() for tensor in before.values())
    assert sent > neck + 1e6 if trains_backbone else sent == neck


@pytest.mark.long
def test_one_part_runs_alone():
    result = bench("drive", "frames", "--seconds=1")
    assert min(result["frames"].values()) > 0 and result["units"] is None
