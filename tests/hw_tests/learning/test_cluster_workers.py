"""The bench on a Dask cluster."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from click.testing import CliRunner
from msgspec.structs import replace

from fleetlink.errors import UserError
from fleetlink.io.cluster.key import new_key
from fleetlink.io.cluster.processes import local_cluster
from hw_tests.cli import main
from hw_tests.learning.cluster_workers import ClusterWorkers
from hw_tests.scenario import load_scenario
from hw_tests.virtual import runner
from hw_tests.virtual.plan import make_plan
from tests.hw_tests import streets
from tests.hw_tests.realtime.bench import Command, wait_for, write_scenario
from tests.support import backbones, needs, toy

SOURCE = Path(__file__).parents[3]
BENCH, *OTHERS = HOSTS = ["192.0.2.1", "192.0.2.2", "192.0.2.3"]
OWN_LOSS = """
import os, pathlib, signal, torch

class Loss(torch.nn.Module):
    calls = 0

    def forward(self, output, target):
        Loss.calls += 1
        pathlib.Path(os.environ.get("TRAINED", os.devnull)).touch()
        if Loss.calls == int(os.environ.get("CRASH_AT", 0)):
            os.kill(os.getppid(), signal.SIGKILL)  # `cluster workers`, which takes this process with it
            signal.pause()
        return (output - target).abs()
"""


@contextmanager
def three_machines():
    """On one switch. Yields the words that run a command on each."""
    needs.root()
    program = needs.program("ip")

    def ip(*words):
        subprocess.run([program, *words], check=True)

    names = [f"cluster-{number}-{os.getpid()}" for number in range(len(HOSTS))]
    with ExitStack() as stack:
        for name in names:
            ip("netns", "add", name)
            stack.callback(ip, "netns", "delete", name)
        ip("-n", names[0], "link", "add", "cable", "type", "bridge")
        for number, name in enumerate(names[1:]):
            ip("-n", names[0], "link", "add", f"port{number}", "type", "veth", "peer", "cable", "netns", name)
            ip("-n", names[0], "link", "set", f"port{number}", "master", "cable", "up")
        for name, host in zip(names, HOSTS, strict=True):
            ip("-n", name, "address", "add", f"{host}/24", "dev", "cable")
            ip("-n", name, "link", "set", "cable", "up")
            ip("-n", name, "link", "set", "lo", "up")
        yield [[program, "netns", "exec", name] for name in names]


@pytest.mark.long
def test_other_machines_give_the_same_bits_although_one_is_lost(tmp_path, monkeypatch):
    home = tmp_path / "bench"  # which the other machines cannot see
    data = streets.write(home / "data")
    onnx_file = home / "data/backbone.onnx"
    onnx_file.write_bytes(
        backbones.exported(backbones.Stages(), torch.zeros(1, 3, 32, 48), (0, 2, 3)).SerializeToString()
    )
    model = streets.MODEL.replace('"tests.support.backbones:Stages"\nfrozen = ["*"]', '"backbone.onnx"')
    (home / "data/model.toml").write_text(
        model.replace('"regression"', '"regression", loss = "own_loss:Loss"')
    )
    write_scenario(home, "", cars=7)
    settings = [*data, f"mobility={home / 'road.xml'}", "vehicles=3", "rounds=3", "epc.training.steps=2"]
    (home / "own_loss.py").write_text(OWN_LOSS)
    (home / "key.pem").write_text(new_key())
    monkeypatch.syspath_prepend(home)
    runner.run(*make_plan("streets", load_scenario("streets", settings)), home / "local", 0, lambda _: None)

    with three_machines() as on, ExitStack() as stack:

        def start(folder, line, prefix, **variables):
            folder.mkdir()
            for file in ("own_loss.py", "key.pem"):
                shutil.copy(home / file, folder)
            line = f"{sys.executable} -m {line}"
            return stack.enter_context(
                Command(folder, line, prefix, PYTHONPATH=f"{SOURCE}:{folder}", **variables)
            )

        start(home / "scheduler", f"epc_server cluster scheduler {BENCH} --key key.pem", on[0])
        hiding = [
            "sh",
            "-c",
            'mount -t tmpfs none "$0" && exec "$@"',
            home,
        ]  # `ip netns exec` keeps it private
        machines = [
            start(
                tmp_path / host,
                f"epc_server cluster workers {BENCH} --key key.pem --host {host} --count 1",
                [*prefix, *hiding],
                TRAINED="trained",
                CRASH_AT=crash_at,
            )
            for host, prefix, crash_at in zip(OTHERS, on[1:], "20", strict=True)
        ]
        for machine in machines:
            machine.says("Workers on")
        links = [*on[0], "ss", "-Htn", "state", "established", "sport = :8786"]
        wait_for(
            lambda: all(subprocess.check_output(links, text=True).count(f"{host}:") > 1 for host in OTHERS),
            lambda: [machine.output() for machine in machines],
        )
        options = " ".join(f"--set {pair}" for pair in settings)
        bench = start(
            home / "run",
            f"hw_tests run streets --out out {options} --cluster {BENCH} --cluster-key key.pem",
            on[0],
        )
        assert bench.process.wait(600) == 0, bench.output()
        assert [machine.process.poll() for machine in machines] == [-9, None]

    assert "Traceback" not in bench.output() and "Bits may differ" not in bench.output()
    assert all((tmp_path / host / "trained").exists() for host in OTHERS)
    for file in ("events.jsonl", "served/models/steering.onnx"):
        assert (home / "run/out" / file).read_bytes() == (home / "local" / file).read_bytes()


def total_and_bytes_read(values):
    return int(values.sum()), psutil.Process().io_counters().read_chars


@pytest.mark.long
def test_data_travels_once_and_again_only_when_the_whole_cluster_is_lost(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(SOURCE))
    np.save(file := tmp_path / "x.npy", values := np.ones(5_000_000, np.uint8))
    with local_cluster(1) as cluster:
        with closing(ClusterWorkers(cluster, tmp_path, toy.MODEL, print)) as workers:
            totals, read = zip(
                *(workers.start(total_and_bytes_read, file).result() for _ in range(5)), strict=True
            )
            assert set(totals) == {values.size} and read[-1] - read[1] < values.size / 10

            for child in psutil.Process().children():
                if "fleetlink.io.cluster.nodes" in child.cmdline():
                    child.kill()
            assert workers.start(total_and_bytes_read, file).result()[0] == values.size

        (tmp_path / "only_here.py").write_text(OWN_LOSS)
        monkeypatch.syspath_prepend(tmp_path)
        model = replace(toy.MODEL, tasks={"level": replace(toy.LEVEL, loss="only_here:Loss")})
        with (
            closing(ClusterWorkers(cluster, tmp_path, model, print)) as workers,
            pytest.raises(UserError, match="lacks the module only_here"),
        ):
            workers.start(int).result()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--cluster 127.0.0.1", "needs --cluster-key"),
        ("--cluster 127.0.0.1 --cluster-key none.pem", "cannot read the cluster key"),
        ("--cluster 127.0.0.1 --workers 2", "Leave out --workers"),
        ("--cluster Local --cluster-key none.pem", "is for --cluster ADDRESS"),
    ],
)
@pytest.mark.parametrize("command", ["run convoy", "reproduce"])
def test_options_that_do_not_fit_are_named_before_anything_is_written(command, options, cause, tmp_path):
    result = CliRunner().invoke(main, f"{command} --out {tmp_path / 'out'} {options}")
    assert result.exit_code == 1 and cause in result.output and not (tmp_path / "out").exists()
