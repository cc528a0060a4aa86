import json

import pytest
from click.testing import CliRunner

from hw_tests.cli import main as vehicle_hil


@pytest.mark.long
def test_the_bench_measures_what_bad_cars_cost():
    small = ["vehicles=4", "rounds=4", "mobility=ring", "model=vision", "epc.training.steps=1"]
    arguments = ["bad-cars", "--share", "0.25", "--factor", "100", "--workers", "1"]
    result = CliRunner().invoke(vehicle_hil, [*arguments, *(f"--set={each}" for each in small)])
    assert result.exit_code == 0, result.output
    figures = json.loads(result.output)
    assert figures["named_by_status"] == figures["bad_cars"] != []
    assert (
        figures["rounds"] == 4
        and figures["spoilt_share"] >= 0.2
        and 0 < figures["tasks"]["digits"]["own_mix"] <= 1
    )
