"""Whole runs with real agents. Their stories move on by rounds, so that a busy machine only slows them."""

import os
import signal
import socket
import subprocess

import psutil
import pytest

from fleetlink.errors import UserError
from hw_tests.realtime import runner
from hw_tests.scenario import load_scenario
from hw_tests.virtual import results
from hw_tests.virtual.plan import make_plan
from tests.hw_tests.realtime.bench import (
    BENCH_IP,
    PATIENCE_S,
    Bench,
    Command,
    desk,
    without_privileges,
    write_scenario,
)
from tests.support import needs

MEMBER_THEN_HEAD = """
vehicles = 4
rounds = 2
epc.rounds = {min_vehicles = 3, min_interval_s = 1, head_wait_s = 2}
cars.car01.data = {}
cars.car02.unit.uplink.enabled = false
cars.car03.unit.uplink.enabled = false
cars.car04.real = "local"
faults = [
    {kind = "no_radio", car = "car04", at_s = 0, for_s = 6},
    {kind = "no_cellular", car = "car04", at_s = 0, until_round = 1},
    {kind = "power_off", car = "car01", at_round = 1},
]
expect = ["real_units.car04.has_fleet_encoder == 1", "real_units.car04.tasks.digits.own_mix > 0"]
"""


@pytest.mark.long
def test_a_real_agent_becomes_member_then_head_and_ends_on_the_fleets_encoder(tmp_path):
    """Each round needs its update. In the first it has only V2V, and in the second the only modem."""
    with Bench(tmp_path, MEMBER_THEN_HEAD, without_privileges()) as bench:
        bench.ends_cleanly(0)
    roles = [(each["role"], each["head"]) for each in bench.events("role", node="car04")]
    assert ("CH", None) in roles[roles.index(("CM", "car01")) :]
    for base, head in enumerate(("car01", "car04")):
        counted = bench.events("update_counted", base=base)
        assert {each["vehicle"]: each["head"] for each in counted} == dict.fromkeys(
            ("car02", "car03", "car04"), head
        )
    summary = bench.summary()
    unit = summary["real_units"]["car04"]
    assert unit["encoder_sha256"] == summary["encoder_sha256"] == bench.events("round")[-1]["sha256"]
    assert (unit["round"], unit["updates_counted"], summary["cars_behind"]) == (2, 2, 0)
    assert min(unit["member_s"], unit["head_s"]) > 0
    assert min(unit["bytes"].values()) > 5000
    assert "<b>car04</b>" in (bench.out / "report.html").read_text()


ON_A_CABLE = f"""
vehicles = 2
rounds = 3
epc.rounds = {{min_vehicles = 2, min_interval_s = 1, head_wait_s = 2}}
cars.car02 = {{real = "remote", listen = "{BENCH_IP}"}}
faults = [
    {{kind = "power_off", car = "car02", at_round = 1, for_s = 1}},
    {{kind = "data_shift", car = "car02", like = "car01", at_round = 1}},
    {{kind = "epc_restart", at_round = 2, for_s = 1}},
]
expect = ["real_units.car02.updates_counted == 3", "real_units.car02.round > 3"]
"""


@pytest.mark.long
def test_a_board_on_a_cable_runs_the_printed_command_and_meets_the_faults(tmp_path):
    own_unit = tmp_path / "own-unit"
    own_unit.mkdir()
    with desk() as (on_bench, on_board), Bench(tmp_path / "bench", ON_A_CABLE, on_bench) as bench:
        printed = bench.says("vehicle-agent join-bench")
        mistyped = printed[:-1] + ("a" if printed[-1] != "a" else "b")
        with Command(tmp_path / "typo", mistyped, on_board) as board:
            board.ends_cleanly(1)
            assert "the ticket is mistyped" in board.output()

        with Command(tmp_path / "board", printed, on_board, VEHICLE_AGENT_HOME=str(own_unit)) as board:
            board.says("started")
            assert listening(on_bench) == {"127.0.0.1", BENCH_IP}
            assert listening(on_board) - {"239.255.80.11"} == {"127.0.0.1"}
            groups = subprocess.check_output([*on_board, "ip", "-4", "maddress", "show", "dev", "cable"])
            assert b"239.255" not in groups
            board.ends_cleanly(0)
        bench.ends_cleanly(1)

    assert bench.says("Error") == "Error: expected real_units.car02.round > 3, but it is 3"
    assert bench.summary()["real_units"]["car02"]["encoder_sha256"] == bench.summary()["encoder_sha256"]
    assert [each["on"] for each in bench.events("power", node="car02")] == [True, False, True]
    assert len(bench.events("started", node="car02")) == 2
    assert bench.summary()["updates"]["counted_twice"] == 0
    # Only with car01's samples can it be scored on car01's task.
    scored = [each["cars"].keys() for each in bench.events("test", final=True)]
    assert scored == [{"car01", "car02"}]
    assert not list(own_unit.iterdir())


def listening(on_host):
    table = subprocess.check_output([*on_host, needs.program("ss"), "-Hltun"], text=True)
    return {line.split()[4].rpartition(":")[0] for line in table.splitlines()}


ENDLESS = """
vehicles = 2
rounds = 1000
train = false
unit.v2v.link = "mqtt"
cars.car02 = {real = "local", unit.uplink.enabled = false}
"""


@pytest.mark.long
def test_ctrl_c_keeps_the_results_and_leaves_nothing_behind(tmp_path):
    """Meanwhile V2V through the broker joins a real car to a simulated one."""
    with Bench(tmp_path, ENDLESS) as bench:
        bench.says("car02 is a member")
        os.killpg(bench.process.pid, signal.SIGINT)
        bench.ends_cleanly(130)
    assert bench.summary()["problem"].startswith("interrupted")
    assert bench.events("stopped", node="car02")


def run_here(folder, scenario, say=print):
    """In this process, which has loaded torch already."""
    plan, dealt = make_plan("desk", load_scenario(write_scenario(folder, scenario)))
    return runner.run(plan, dealt, folder, 0, say)


def test_a_tunnel_takes_an_agents_fix_and_its_death_fails_the_run(tmp_path):
    before = set(psutil.Process().children())

    def kill_it_in_the_tunnel(line):
        if "the receiver has no fix" in line:
            for child in set(psutil.Process().children()) - before:
                child.kill()

    tunnel = f'duration_s = {PATIENCE_S}\nfaults = [{{kind = "tunnel", car = "car02", at_s = 0}}]'
    summary = run_here(tmp_path, ENDLESS + tunnel, kill_it_in_the_tunnel)
    log = tmp_path / "car02.log"
    assert results.failures(summary) == [
        f"the real unit car02: the agent ended by itself (Killed). See {log}"
    ]
    assert not summary["real_units"]["car02"]["has_fleet_encoder"]
    assert summary["real_units"]["car02"]["bytes"]["cellular_up"] == 0


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('cars.car01 = {real = "remote", listen = "127.0.0.1", wait_s = 0.1}', "no board joined as car01"),
        ('cars.car01 = {real = "remote", listen = "127.0.0.1:PORT"}', "cars.car01.listen: .*already in use"),
        ('expect = ["real_units.car02.heads_s > 0"]', "Did you mean real_units.car02.head_s"),
    ],
)
def test_a_run_that_cannot_start_says_why(tmp_path, lines, message):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UserError, match=message):
        run_here(tmp_path, ENDLESS + lines.replace("PORT", str(taken.getsockname()[1])))


@pytest.mark.long
def test_a_real_agent_learns_masks_boxes_and_angles_behind_a_frozen_backbone(tiny_streets, tmp_path):
    scenario = f"""
        vehicles = 2
        rounds = 2
        model = "{tiny_streets[0]}/model.toml"
        data = "{tiny_streets[0]}"
        deal = "in_order"
        epc.rounds = {{min_vehicles = 2, min_interval_s = 1, head_wait_s = 2}}
        cars.car02.real = "local"
    """
    plan, dealt = make_plan("desk", load_scenario(write_scenario(tmp_path, scenario)))
    summary = runner.run(plan, dealt, tmp_path / "out", 0, print)
    unit = summary["real_units"]["car02"]
    assert (unit["has_fleet_encoder"], unit["updates_counted"]) == (True, 2)
    for task, key in {"road": "miou", "signs": "map50", "steering": "rmse"}.items():
        assert unit["tasks"][task][key] == summary["tasks"][task]["cars"]["car02"][key] >= 0
