"""What real units take of memory, CPU, time and bytes, beside Flower's clients."""

import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import tomli_w

from agent.benchmark.camera import MIB
from agent.benchmark.rehearsal import cpu_s, peak_mib
from agent.samples import Batch
from epc_server.report.events import read_events
from fleetlink.io.event_log import FILE_NAME
from fleetlink.io.files import read_toml, write_atomically
from fleetlink.protocol.geo import Fix
from hw_tests.benchmarks.neighbours import neighbours
from hw_tests.benchmarks.tap import Tap, bytes_per_round
from hw_tests.benchmarks.targets import Figures, Target, look_up, ratio
from hw_tests.benchmarks.usage import CpuMeter, memory_mib
from hw_tests.benchmarks.workload import MODEL, TASK
from hw_tests.local_fleet import LocalFleet

NEIGHBOURS = 50
HERE = Fix(44.49, 11.33)
ONE_SAMPLE = {"steps": 1, "batch_size": 1}
REPORTING_PACE_S = 2.0  # slow enough that each round brings its report, as at the default pace
MOST_QUICK_ROUNDS = 20


class Units:
    """An EPC and its cars. The first car is measured: it has a position and a radio, and nobody in range."""

    def __init__(self, local: LocalFleet, tap: Tap, samples: list[Batch]) -> None:
        self.local, self.tap = local, tap
        self._first_settings = read_toml(local.fleet.settings_file)
        self._set({"min_vehicles": len(samples), "min_interval_s": REPORTING_PACE_S}, {})
        local.start_epc({"dashboard.enabled": False})
        for number, batch in enumerate(samples):
            local.add_car(f"car{number}", {TASK: batch})
            first = {"position.source": f"fixed:{HERE.lat},{HERE.lon},10,90", "v2v.link": local.v2v_link}
            own = {"v2v.link": "off"} if number else first
            local.start_car(f"car{number}", {**own, "uplink.broker": tap.address, "uplink.daily_mb": 1e6})
        self.daemon = psutil.Process(local.processes["car0"].pid)
        self.cpu = CpuMeter(process.pid for process in local.processes.values())

    def run(self, count: int, rounds: dict[str, Any], training: dict[str, Any]) -> list[float]:
        """Lets `count` more rounds close, and returns when each did."""
        last = self.local.epc_status()["step"] + count
        self._set({**rounds, "stop_at": last}, training)
        self.local.wait_until(lambda: self._is_at(last), f"round {last}", within_s=300 + 30 * count)
        events = read_events(self.local.fleet.logs / FILE_NAME)
        return [entry["t"] for entry in events if entry["event"] == "round"][-count:]

    def cpu_share(self, seconds: float) -> float:
        """Of one core, while rounds come at the default pace."""
        self._set({}, {})
        began_s, began_cpu_s = time.monotonic(), cpu_s(self.daemon.pid)
        time.sleep(seconds)
        return (cpu_s(self.daemon.pid) - began_cpu_s) / (time.monotonic() - began_s)

    def daemon_mib(self) -> float:
        return float(self.daemon.memory_info().rss / MIB)

    def _is_at(self, step: int) -> bool:
        self.cpu.sample()
        car = self.local.car_status("car0")
        if car["round"] < step or car["training"]:
            return False
        epc = self.local.epc_status()
        return bool(epc["step"] >= step and epc["round"] == car["round"])

    def _set(self, rounds: dict[str, Any], training: dict[str, Any]) -> None:
        settings = self._first_settings | {"rounds": rounds, "training": training}
        write_atomically(self.local.fleet.settings_file, tomli_w.dumps(settings).encode())


def measure(folder: Path, samples: list[Batch], seconds: float, rounds: int) -> Figures:
    with LocalFleet(folder, MODEL) as local, Tap(local.address.port) as tap:
        units, everyone = Units(local, tap, samples), {"min_vehicles": len(samples)}
        trained = max(3, round(seconds / REPORTING_PACE_S))
        closed_at_s = units.run(trained, {**everyone, "min_interval_s": REPORTING_PACE_S}, {})
        # The trainer stays while the fleet learns, and ends only some time after it has stopped.
        memory = {"between_rounds": memory_mib(units.daemon.pid), "daemon": units.daemon_mib()}

        cpu = {"alone": units.cpu_share(seconds)}
        with neighbours(local.fleet.epc_keys(), NEIGHBOURS, HERE, int(local.v2v_link.rpartition(":")[2])):
            local.wait_until(lambda: len(local.car_status("car0")["neighbours"]) == NEIGHBOURS, "neighbours")
            cpu["with_neighbours"] = units.cpu_share(seconds)
            memory["with_neighbours"] = units.daemon_mib()
        local.wait_until(lambda: not local.car_status("car0")["neighbours"], "the neighbours to leave")

        quick = {"min_interval_s": 0}
        quick_at_s = units.run(2 + min(rounds, MOST_QUICK_ROUNDS), everyone | quick, ONE_SAMPLE)[1:]
        for name in list(local.units)[1:]:
            local.stop(name)
        soak, course = {**quick, "min_vehicles": 1, "quorum": 0}, []
        for part in np.array_split(range(rounds), min(10, rounds)):
            units.run(len(part), soak, ONE_SAMPLE)
            course.append(units.daemon_mib())
        peaks = {"daemon_peak": peak_mib(units.daemon.pid)}
        peaks["trainer_peak"] = max(peak_mib(child.pid) for child in units.daemon.children())
        return {
            "memory_mib": {**memory, **peaks, "peak": sum(peaks.values())},
            "soak": {"rounds": rounds, "daemon_mib": course, "growth_mib": course[-1] - course[0]},
            "cpu_share": cpu,
            "round_without_training_s": float(np.median(np.diff(quick_at_s))),
            "round_without_training_cpu_s": units.cpu.per_round_s(quick_at_s),
            # The first updates are smaller, since there is no residual yet.
            "bytes_per_round": bytes_per_round(tap, closed_at_s[trained // 3 :], len(samples)),
        }


def targets(figures: Figures) -> list[Target]:
    of, ours = partial(ratio, figures), figures["ours"]

    def to_both_modes(label: str, path: str, at_most: float) -> list[Target]:
        return [
            Target(f"{label} / Flower's, {mode}", of(f"ours.{path}", f"flower.{mode}.{path}"), at_most)
            for mode in ("deployment", "legacy")
        ]

    return [
        *to_both_modes("memory between rounds", "memory_mib.between_rounds", 1 / 4),
        Target(
            "daemon alone / an idle SuperNode",
            of("ours.memory_mib.daemon", "flower.deployment.memory_mib.between_rounds"),
            1 / 4,
        ),
        Target(f"its growth over {ours['soak']['rounds']} rounds, MiB", ours["soak"]["growth_mib"], 1),
        Target(
            "peak memory / Flower's, deployment",
            of("ours.memory_mib.peak", "flower.deployment.memory_mib.peak"),
            1 / 2,
        ),
        Target("daemon's share of a core, alone", ours["cpu_share"]["alone"], 0.01),
        Target(f"with {NEIGHBOURS} neighbours", ours["cpu_share"]["with_neighbours"], 0.05),
        *to_both_modes("a bare round's CPU time", "round_without_training_cpu_s", 1 / 20),
        *to_both_modes("bytes", "bytes_per_round.both", 1 / 40),
        Target("points of accuracy lost to the codec", look_up(figures, "city.points_lost"), 1),
        Target(
            "city's cellular bytes / flat float32",
            of("city.default.cellular_bytes", "city.flat-float32.cellular_bytes"),
            1 / 60,
        ),
    ]
