"""Runs the released code and today's on the same folders."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from click.testing import CliRunner

from agent import Predictor
from agent.cli import main as vehicle_agent
from epc_server.cli import main as epc_server
from fleetlink.io.children import ending_with_us
from tests.support import needs

RELEASE = "fd7070d"
TODAY = Path(__file__).parents[2]
UNITS = ("plain", "private")
TASKS = ("digits", "parity")
WAIT_S = 180

# Several commands in one process, because importing torch takes longer than any of them.
RUN_COMMANDS = """
import json, sys
from click.testing import CliRunner
import agent.cli, epc_server.cli
assert agent.cli.__file__.startswith(sys.argv[1]), agent.cli.__file__
programs = {"epc-server": epc_server.cli.main, "vehicle-agent": agent.cli.main}
outputs = []
for program, *arguments in json.loads(sys.argv[2]):
    result = CliRunner().invoke(programs[program], arguments, catch_exceptions=False)
    assert result.exit_code == 0, (arguments, result.output)
    outputs.append(result.stdout)
print(json.dumps(outputs))
"""
PREDICT = """
import sys, numpy
from agent import Predictor
for unit in ("plain", "private"):
    for task in ("digits", "parity"):
        with Predictor(f"{sys.argv[1]}/{unit}", task) as predictor:
            frames = numpy.load(f"{sys.argv[1]}/{task}-test.npz")["x"]
            numpy.save(f"{sys.argv[2]}/{unit}-{task}.npy", predictor.predict(frames))
"""
# No command shows a decoder's weights, so this alone reaches inside, in both releases.
SAVE_DECODER = """
import sys, numpy
from agent.trainer.decoders import load_decoders
from fleetlink.io.unit_folder import UnitFolder
numpy.savez(sys.argv[2], **load_decoders(UnitFolder.open(sys.argv[1]))[0].tasks["parity"].weights)
"""


class Site:
    """A fleet and its units in one folder, and the processes of either release that run on them."""

    def __init__(self, folder, released_code):
        self.folder, self.released_code, self.processes = folder, released_code, {}

    def words(self, line):
        return [word.replace("@", f"{self.folder}/") for word in line.split()]

    def today(self, line):
        program, *arguments = self.words(line)
        main = {"epc-server": epc_server, "vehicle-agent": vehicle_agent}[program]
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    def python(self, code, *arguments):
        ended = subprocess.run(
            [sys.executable, "-c", *map(str, arguments)], **within(code), capture_output=True, text=True
        )
        assert ended.returncode == 0, ended.stderr
        return ended.stdout

    def commands(self, code, *lines):
        return json.loads(self.python(code, RUN_COMMANDS, code, json.dumps(list(map(self.words, lines)))))

    def released(self, *lines):
        return self.commands(self.released_code, *lines)

    def released_predictions(self, out):
        self.python(self.released_code, PREDICT, self.folder, out)
        return {(unit, task): np.load(out / f"{unit}-{task}.npy") for unit in UNITS for task in TASKS}

    def decoder(self, code, out):
        self.python(code, SAVE_DECODER, self.folder / "plain", out / "decoder.npz")
        return dict(np.load(out / "decoder.npz"))

    def predictions(self, unit, task):
        with Predictor(self.folder / unit, task) as predictor:
            return predictor.predict(np.load(self.folder / f"{task}-test.npz")["x"])

    def served_round(self, unit, task):
        with Predictor(self.folder / unit, task) as predictor:
            return predictor.round

    def accuracy(self, task, predictions):
        return (predictions.argmax(1) == np.load(self.folder / f"{task}-test.npz")["y"]).mean()

    def start(self, code, name, *settings):
        line = "epc_server start @fleet" if name == "epc" else f"agent start --home @{name}"
        with (self.folder / f"{name}.log").open("ab") as output:
            self.processes[name] = subprocess.Popen(
                [sys.executable, "-m", *self.words(line), *(f"--set={each}" for each in settings)],
                **within(code),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                preexec_fn=ending_with_us(signal.SIGTERM),
            )

    def stop(self, *names):
        for name in names:
            self.processes[name].terminate()
        return [self.processes.pop(name).wait(WAIT_S) for name in names]

    def wait_until(self, condition, what):
        deadline_s = time.monotonic() + WAIT_S
        while not condition():
            running = all(process.poll() is None for process in self.processes.values())
            assert running and time.monotonic() < deadline_s, f"waited in vain for {what}\n{self.output()}"
            time.sleep(0.25)

    def output(self):
        return "\n".join(f"{path.name}:\n{path.read_text()}" for path in self.folder.glob("*.log"))

    def events(self, name, event):
        """From the log, which asks neither release."""
        log = self.folder / name / "logs/events.jsonl"
        lines = log.read_text().split("\n")[:-1] if log.exists() else []
        return [entry for entry in map(json.loads, filter(None, lines)) if entry["event"] == event]

    def has_logged(self, name, event, **fields):
        return any(fields.items() <= entry.items() for entry in self.events(name, event))

    def fleet_status(self):
        return json.loads(self.today("epc-server status @fleet --json"))

    def unit_status(self, unit):
        return json.loads(self.today(f"vehicle-agent status --json --home @{unit}"))


def within(code):
    return {"cwd": code, "env": os.environ | {"PYTHONPATH": str(code)}}


@contextmanager
def site_in(folder, released_code):
    site = Site(folder, released_code)
    try:
        yield site
    finally:
        site.stop(*site.processes)
    assert "Traceback" not in site.output()


def unpack_release(folder):
    archive = subprocess.run([needs.program("git"), "-C", TODAY, "archive", RELEASE], capture_output=True)
    needs.need(archive.returncode == 0, f"a git checkout whose history has the release {RELEASE}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder
