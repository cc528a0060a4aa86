"""`vehicle-hil run` in real time, for a scenario with real units."""

import asyncio
import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from agent.hil.process import on_stop_signals
from epc_server.report import analyse
from fleetlink.errors import UserError
from fleetlink.io.cluster.joining import Cluster
from fleetlink.io.files import sole_use
from hw_tests.learning import served_folder
from hw_tests.learning.data import Dealt
from hw_tests.learning.workers import Workers
from hw_tests.mobility.traffic import Traffic
from hw_tests.realtime.mixed_run import MixedRun, blank_figures
from hw_tests.realtime.pacer import LATE_S, Pacer
from hw_tests.realtime.rig import Rig
from hw_tests.scenario import Car
from hw_tests.virtual import results
from hw_tests.virtual.alone_run import AloneRun
from hw_tests.virtual.checkpoint import Checkpoint
from hw_tests.virtual.journal import Journal
from hw_tests.virtual.memory import tuned_for_a_run
from hw_tests.virtual.plan import Plan
from hw_tests.virtual.progress import ProgressLine
from hw_tests.virtual.runner import Interrupted, working_on
from hw_tests.virtual.world import BENCH

Say = Callable[[str], None]
_LAG_ADVICE = "Use fewer cars or --workers, or a machine that is less busy."


def run(
    plan: Plan, dealt: Dealt, folder: Path, workers: int | Cluster, say: Say, restart: bool = False
) -> results.Summary:
    """It cannot resume. So a signal ends it early, writes the results so far, and raises."""
    began_s, scenario = time.monotonic(), plan.scenario
    if scenario.method != "en-hmtfl":
        raise UserError(f"real units run the product, so method must be en-hmtfl, not {scenario.method}.")
    blanks = {name: blank_figures(name, plan) for name in scenario.real_names}
    results.check_expectations(plan, {"real_units": blanks, "real_time": {"max_lag_s": 0, "late_s": 0}})
    with ExitStack() as stack:
        listeners = {name: stack.enter_context(_listen(name, scenario.car(name))) for name in blanks}
        traffic = stack.enter_context(closing(Traffic(plan.drive)))
        folder.mkdir(parents=True, exist_ok=True)
        stack.enter_context(sole_use(folder, "vehicle-hil run"))
        _clear(folder, restart)
        journal = stack.enter_context(closing(Journal(folder / "events.jsonl")))
        pool = stack.enter_context(working_on(plan, dealt, workers, say))
        _warm_up(pool, pool.count if scenario.train else 0)

        fleet = MixedRun(plan, dealt, traffic, pool, journal)
        progress = journal.reader = ProgressLine(say)
        signals: list[int] = []
        with tuned_for_a_run():
            pacer = asyncio.run(_drive(fleet, listeners, folder, pool.scratch, signals, progress, say))
        fleet.take_results(pool.scratch)
        fleet.finish(folder / served_folder.NAME)
        if scenario.compare_alone and not fleet.problem:
            _train_alone(fleet, pool, progress)
        fleet.world.record(BENCH, "ended", **fleet.ending)
        more = {
            "real_units": fleet.figures(analyse(journal.entries())),
            "real_time": {"max_lag_s": round(pacer.max_lag_s, 3), "late_s": round(pacer.late_s, 1)},
        }
        summary = results.write_results(folder, plan, journal.entries(), time.monotonic() - began_s, more)
    if signals:
        say(f"The results so far are in {folder / 'report.html'}")
        raise Interrupted(signals[0])
    return summary


def described(summary: results.Summary) -> Iterator[str]:
    yield from results.described(summary)
    for name, unit in summary["real_units"].items():
        encoder = "the fleet's encoder" if unit["has_fleet_encoder"] else "NOT on the fleet's encoder"
        yield (
            f"real unit {name}: round {unit['round']}, {encoder}; member for {unit['member_s']:.0f} s, "
            f"head for {unit['head_s']:.0f} s; "
            f"{unit['updates_counted']} of {unit['updates_trained']} updates counted"
        )
    lag_s, late_s = summary["real_time"]["max_lag_s"], summary["real_time"]["late_s"]
    if lag_s <= LATE_S:
        yield f"real time: kept, at most {lag_s * 1000:.0f} ms behind the wall clock"
    else:
        yield (
            f"real time: NOT kept. The simulation was up to {lag_s:.1f} s behind the wall clock, and over "
            f"{LATE_S} s behind for {late_s:.1f} s, so real units met delays that no link explains. "
            f"{_LAG_ADVICE}"
        )


async def _drive(
    fleet: MixedRun,
    listeners: dict[str, socket.socket],
    folder: Path,
    scratch: Path,
    signals: list[int],
    progress: ProgressLine,
    say: Say,
) -> Pacer:
    on_stop_signals(signals.append)

    def warn(lag_s: float) -> None:
        what = f"the simulation is {lag_s:.1f} s behind the wall clock"
        fleet.world.record(BENCH, "fault", what=what)
        say(f"{fleet.clock.now_s:.0f} s   Warning: {what}. {_LAG_ADVICE}")

    def done() -> bool:
        rig.check()
        progress.show(fleet.round, fleet.clock.now_s)
        return bool(signals) or fleet.done

    pacer = Pacer(fleet.clock, warn)
    (private := scratch / "rig").mkdir()
    rig = Rig(fleet, folder, private, pacer.arrive, say)
    async with rig.serving(listeners):
        await rig.wait_for_units(stopped=lambda: bool(signals))
        if signals:
            raise Interrupted(signals[0])
        for unit in fleet.units.values():
            unit.start()
        progress.begin("", 0, fleet.plan.scenario.rounds)
        await pacer.run(done)
        if signals:
            fleet.cut_short = f"interrupted after {fleet.clock.now_s:.0f} s"
        await rig.collect_results()
    return pacer


def _listen(name: str, car: Car) -> socket.socket:
    host, port = car.address
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UserError(
            f"cars.{name}.listen: cannot listen on {car.listen} ({os.strerror(error.errno or 0)}). "
            "Name this machine's own address on the cable, as `ip address` shows it, and a free port or none."
        ) from None


def _clear(folder: Path, restart: bool) -> None:
    checkpoint = Checkpoint(folder, b"real units, never saved")
    if restart:
        checkpoint.path.unlink(missing_ok=True)
    checkpoint.journal_bytes()  # refuses to overwrite another scenario's unfinished run
    results.clear(folder)


def _warm_up(workers: Workers, count: int) -> None:
    """Loading torch takes seconds, which must pass before the clock starts."""
    for pending in [workers.start(time.sleep, 0.1) for _ in range(count)]:
        pending.result()


def _train_alone(fleet: MixedRun, workers: Workers, progress: ProgressLine) -> None:
    record = partial(fleet.world.record, BENCH)
    alone = AloneRun(fleet.plan, fleet.round, workers, record)
    progress.begin("alone: ", 0, fleet.round)
    while not alone.done:
        alone.advance()
        progress.show(alone.round)
    alone.finish()
