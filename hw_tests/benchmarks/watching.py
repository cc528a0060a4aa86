"""`epc-server status`, the dashboard and the metrics of a real EPC, on a made-up fleet of any size."""

import os
import resource
import subprocess
import sys
import time
from contextlib import redirect_stderr
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from msgspec import to_builtins

from agent.benchmark.rehearsal import cpu_s, peak_mib
from epc_server.core import tally
from epc_server.core.absence import OUT_OF_TOUCH
from epc_server.core.founding import card_entry
from epc_server.core.roster import TWIN_PROBLEM, Account
from epc_server.folder.fleet import Fleet
from fleetlink.io.event_log import EventLog, log_files
from fleetlink.protocol.messages import Report
from fleetlink.protocol.replica import Replica
from fleetlink.protocol.serving import Score, Served
from fleetlink.security.identity import EPC, Card
from fleetlink.wire import WIRE_FORMAT, pack
from hw_tests.benchmarks.targets import Figures, Target, look_up
from hw_tests.benchmarks.usage import family
from hw_tests.benchmarks.workload import MODEL
from hw_tests.local_fleet import LocalFleet, free_port

ROUNDS = 2
TWINS_EVERY, HOT_EVERY, UNHEARD_EVERY = 997, 101, 11
TOO_HOT = "the unit to cool down"
_BYTES = {"cellular_up": 20_000, "cellular_down": 20_000, "v2v": 5_000}
_CLUSTER = 5


def measure(folder: Path, cars: int) -> Figures:
    """CPU time in seconds, and sizes in bytes. The first request makes the reading that the others share."""
    port, last = free_port(), f"car{cars - 1}"
    opener = build_opener(ProxyHandler({}))
    with LocalFleet(folder, MODEL) as local:
        make_up(local.fleet, cars)
        local.start_epc({"dashboard.port": port})
        local.wait_until(lambda: " started " in local.output_file(EPC).read_text(), "the EPC")
        epc = local.processes[EPC].pid
        local.wait_until(lambda: _is_idle(epc), "the EPC to finish loading the fleet", 600)

        def ask(path: str) -> Figures:
            epc_s, all_s = cpu_s(epc), _family_cpu_s(epc)
            with opener.open(f"http://127.0.0.1:{port}/{path}", timeout=600) as answer:
                size = len(answer.read())
            return {"bytes": size, "cpu_s": _family_cpu_s(epc) - all_s, "epc_cpu_s": cpu_s(epc) - epc_s}

        asked = {
            "first_page": "state.json",
            "page": "state.json?page=2",
            "search": f"state.json?find={last}",
            "story": f"car.json?name={last}",
            "metrics": "metrics",
        }
        figures = {name: ask(path) for name, path in asked.items()}
        return figures | {
            "cars": cars,
            "log_bytes": sum(file.stat().st_size for file in log_files(local.fleet.logs)),
            "epc_cpu_s": sum(each["epc_cpu_s"] for each in figures.values()),
            "reader_peak_mib": sum(peak_mib(each.pid) for each in family(epc)[1:]),
            "status": _status(local.fleet),
        }


def targets(figures: Figures) -> list[Target]:
    """Of `measure`'s figures."""
    size = f"{figures['cars']:,} cars"
    return [
        Target(f"{size}: CPU s of `epc-server status`", look_up(figures, "status.cpu_s")),
        Target(f"{size}: CPU s of the dashboard's first page", look_up(figures, "first_page.cpu_s")),
        Target(f"{size}: CPU s of a search", look_up(figures, "search.cpu_s")),
        Target(
            f"{size}: kB of a page, and of /metrics",
            (figures["page"]["bytes"] + figures["metrics"]["bytes"]) / 1e3,
        ),
        Target(f"{size}: CPU s of the EPC's process during five requests", figures["epc_cpu_s"]),
    ]


def make_up(fleet: Fleet, cars: int) -> None:
    """Cars in clusters of five, with two rounds in the log. Some have twins, are too hot, or are unheard."""
    names = [f"car{number}" for number in range(cars)]
    with fleet.store() as store:
        replica = Replica.read(store)
        reports = {
            name: _report(number, replica) for number, name in enumerate(names) if number % UNHEARD_EVERY
        }
        _log_rounds(fleet, names, reports)
        rows: dict[str, bytes] = {}
        for number, name in enumerate(names):
            rows |= card_entry(Card(name, os.urandom(32), os.urandom(32)))
            if report := reports.get(name):
                problem = "" if number % TWINS_EVERY else TWIN_PROBLEM
                rows[f"report/{name}"] = pack(report)
                rows[f"account/{name}"] = pack(Account(report.updates_trained, problem=problem))
                rows[tally.KEY + name] = pack(tally.Tally().after(report))
        store.change(rows)


def _report(number: int, replica: Replica) -> Report:
    is_head, learns = number % _CLUSTER == 0, bool(number % HOT_EVERY)
    scores = {task: Score(200, accuracy=0.5 + number % 50 / 100) for task in replica.policy.model.tasks}
    return Report(
        vehicle=f"car{number}",
        boot=1,
        session=1,
        count=1,
        role="CH" if is_head else "CM",
        head=None if is_head else f"car{number - number % _CLUSTER}",
        round=replica.version.number,
        sha256=replica.version.sha256,
        policy=replica.policy.serial,
        learning=learns,
        spent=False,
        updates_trained=ROUNDS * learns,
        scores=scores,
        scored_round=0,
        link_bytes=_BYTES,
        waiting_for=() if learns else (TOO_HOT,),
        wire_format=WIRE_FORMAT[0],
        served={task: Served(0, "accepted", score=score) for task, score in scores.items()},
    )


def _log_rounds(fleet: Fleet, names: list[str], reports: dict[str, Report]) -> None:
    counted = sorted(name for name, report in reports.items() if report.learning)
    missed = {
        OUT_OF_TOUCH: sorted(set(names) - reports.keys()),
        f"waiting for {TOO_HOT}": sorted(reports.keys() - set(counted)),
    }
    log = EventLog(fleet.logs, EPC, fleet.settings().storage.log_mb)
    with log.gathering(), Path(os.devnull).open("w") as nowhere, redirect_stderr(nowhere):
        log.write("run", trial=0)
        for number in range(1, ROUNDS + 1):
            sent = {link: number * size for link, size in _BYTES.items()}
            for name, report in reports.items():
                standing = {"boot": 1, "role": report.role, "head": report.head, "position": None}
                log.write("heard", vehicle=name, **standing, bytes=sent, trained=number)
                log.write("scores", vehicle=name, round=number - 1, tasks=to_builtins(report.scores))
            for name in counted:
                log.write("update_counted", vehicle=name, base=number - 1, round=number, head=name)
            log.write("attendance", round=number, counted=counted, missed=missed)
            senders = len(counted) // _CLUSTER
            log.write(
                "round", round=number, vehicles=len(counted), senders=senders, quorum=len(counted), seconds=60
            )
    log.close()


def _is_idle(pid: int) -> bool:
    before_s = cpu_s(pid)
    time.sleep(2)
    return cpu_s(pid) - before_s < 0.1


def _family_cpu_s(pid: int) -> float:
    return sum(cpu_s(each.pid) for each in family(pid))


def _status(fleet: Fleet) -> Figures:
    def children_s() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before_s = children_s()
    printed = subprocess.check_output([sys.executable, "-m", "epc_server", "status", fleet.path])
    return {"bytes": len(printed), "cpu_s": children_s() - before_s}
