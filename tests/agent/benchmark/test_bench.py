"""`vehicle-agent bench` runs and adds up rightly. Nothing here is timed."""

import json

import pytest
from click.testing import CliRunner

from agent.benchmark.camera import Film, latency
from agent.benchmark.rehearsal import noise
from agent.cli import main
from fleetlearn.model_file import load_model
from hw_tests.datasets import DIGITS_MODEL
from hw_tests.local_fleet import LocalFleet


def test_latency_pools_the_films_and_counts_a_frame_that_waited_too_long():
    quick = Film(calls_s=99 * [0.001], delays_s=99 * [0.002])
    held_up = Film(calls_s=[0.001, 0.003], delays_s=[0.034, 0.033], failed=1)
    assert latency([quick, held_up]) == pytest.approx(
        {
            "frames": 101,
            "median_ms": 1,
            "p99_ms": 1,
            "p99_with_wait_ms": 33,
            "worst_with_wait_ms": 34,
            "late": 1,
            "failed": 1,
        }
    )


@pytest.mark.parametrize(("task", "x", "y"), [("mnist", "uint8", "int64"), ("speed", "float32", "float32")])
def test_noise_has_the_form_of_the_task(task, x, y):
    spec = load_model("vision", 0).tasks[task]
    samples = noise(spec)
    assert (samples.x.shape[1:], samples.x.dtype, samples.y.dtype) == (spec.shape, x, y)


def test_it_needs_no_data_or_server_and_changes_nothing(tmp_path):
    unit = LocalFleet(tmp_path, load_model(str(DIGITS_MODEL), 0)).add_car("car")

    def content():
        return {path: path.read_bytes() for path in unit.path.rglob("*") if path.is_file()}

    before = content()
    arguments = ["bench", "--home", str(unit.path), "--seconds=0.2", "--set=trainer.priority=normal"]
    figures = json.loads(CliRunner().invoke(main, [*arguments, "--json"], catch_exceptions=False).stdout)
    assert (figures["task"], figures["provider"]) == ("digits", "CPUExecutionProvider")
    for condition in ("without_training", "with_training"):
        assert figures[condition]["frames"] > figures[condition]["failed"] == 0
    training = figures["training"]
    assert training["samples_per_cpu_s"] * training["round_cpu_s"] == pytest.approx(20 * 32)
    assert figures["memory_mib"]["trainer_peak"] > figures["memory_mib"]["predictor"] > 10
    assert content() == before

    refused = CliRunner().invoke(main, [*arguments, "signs"])
    assert refused.exit_code == 1 and "digits, parity" in refused.output
