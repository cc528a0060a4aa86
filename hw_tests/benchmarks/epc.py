"""A real EPC behind Mosquitto, given one signed update and one report from each of many cars."""

import asyncio
import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from agent.benchmark.rehearsal import cpu_s, peak_mib
from epc_server.certificates import Authority
from epc_server.core.founding import card_entry
from epc_server.report.events import read_events
from fleetlink import topics
from fleetlink.codec import Coded, decode_parts, encode_parts, norm
from fleetlink.effects import Effects, Publish
from fleetlink.errors import UserError
from fleetlink.events import Delivered, Event
from fleetlink.identity import SECRET_BYTES, Keys
from fleetlink.io.event_log import FILE_NAME
from fleetlink.io.mqtt import MqttLink
from fleetlink.io.tls import tls_context
from fleetlink.messages import Contribution, ContributionParcel, Receipt, Report, ReportParcel
from fleetlink.serving import Score
from fleetlink.transfer import publish
from fleetlink.version import Line
from fleetlink.wire import content_id, pack
from hw_tests.benchmarks.targets import Figures, Target, ratio
from hw_tests.benchmarks.workload import MODEL, TASK
from hw_tests.local_fleet import BROKER, EPC, LocalFleet

CROWD = "crowd"
"""One connection that speaks for every car. The benchmark's own broker is set up to allow that."""
_CROWD_RULES = f"\nuser {CROWD}\ntopic write {topics.up('+')}\ntopic read {topics.down('+')}\n"
_UPDATES, _WARM_UP = 8, 4
PATIENCE_S = 1800.0


def measure(folder: Path, cars: int, mosquitto: str) -> Figures:
    with LocalFleet(folder, MODEL, mosquitto) as local:
        keys = {f"car{number}": Keys(os.urandom(SECRET_BYTES)) for number in range(cars)}
        with local.fleet.store() as store:
            store.change({k: v for name, own in keys.items() for k, v in card_entry(own.card(name)).items()})
            line = Line(store, Effects())
        with (local.fleet.broker / "acl").open("a") as rules:
            rules.write(_CROWD_RULES)
        (folder / CROWD).mkdir(mode=0o700)
        Authority.load(local.fleet.keys).equip(folder / CROWD, CROWD)
        figures = asyncio.run(_one_round(local, cars, list(_updates(keys, line)), list(_reports(keys, line))))
    closed = [entry for entry in read_events(local.fleet.logs / FILE_NAME) if entry["event"] == "round"]
    if [entry["vehicles"] for entry in closed] != [cars]:
        raise UserError(f"the EPC did not count all {cars} updates in one round.")
    return figures


def targets(figures: Figures) -> list[Target]:
    of, sizes = partial(ratio, figures), f"{figures['large']['cars']:,} / {figures['small']['cars']:,} cars"
    return [
        Target(f"a round's time, {sizes}", of("large.round_s", "small.round_s"), 11),
        Target(f"the EPC's peak memory, {sizes}", of("large.peak_mib", "small.peak_mib"), 1.2),
    ]


async def _one_round(local: LocalFleet, cars: int, updates: list[Publish], reports: list[Publish]) -> Figures:
    heard = {"all": 0, "down": 0}

    def tell(event: Event) -> None:
        if isinstance(event, Delivered):
            heard[event.topic.split("/")[1]] += 1

    async def until(condition: Callable[[], bool], what: str) -> None:
        end_s = time.monotonic() + PATIENCE_S
        while not condition():
            local.check_running()
            if time.monotonic() > end_s:
                raise UserError(f"waited {PATIENCE_S:.0f} s in vain for {what}.")
            await asyncio.sleep(0.005)

    async def answered(messages: list[Publish]) -> tuple[float, float]:
        heard["down"], began_s, began_cpu_s = 0, time.monotonic(), cpu_s(epc)
        for message in messages:
            link.publish(message.topic, message.payload)
        await until(lambda: heard["down"] >= cars, "an answer to every car")
        return time.monotonic() - began_s, cpu_s(epc) - began_cpu_s

    local.start(BROKER)
    link = MqttLink(local.address, CROWD, tls_context(local.folder / CROWD), tell)
    running = asyncio.create_task(link.run())
    await until(lambda: link.connected, "Mosquitto")
    link.subscribe(topics.FLEET, True)
    link.subscribe(topics.down("+"), True)
    rounds = {"min_vehicles": cars, "min_interval_s": 0, "deadline_s": PATIENCE_S}
    local.start_epc({"dashboard.port": 0, **{f"rounds.{key}": value for key, value in rounds.items()}})
    await until(lambda: heard["all"] > 0, "the EPC")
    epc, broker = local.processes[EPC].pid, local.processes[BROKER].pid
    round_s, round_cpu_s = await answered(updates)
    figures = {
        "cars": cars,
        "update_bytes": len(updates[0].payload),
        "round_s": round_s,
        "round_cpu_s": round_cpu_s,
        "cars_per_s": cars / round_s,
        "peak_mib": peak_mib(epc),
    }
    figures["reports_s"], figures["reports_cpu_s"] = await answered(reports)
    running.cancel()
    return figures | {
        "peak_with_reports_mib": peak_mib(epc),
        "broker": {"cpu_s": cpu_s(broker), "peak_mib": peak_mib(broker)},
    }


def _coded_updates(line: Line) -> Iterator[Coded]:
    """Random, and of the size that updates have once something is carried forward."""
    random, part = np.random.default_rng(0), MODEL.tasks[TASK].part
    carried: Coded = {}
    for number in range(_WARM_UP + _UPDATES):
        change = {part: 1e-3 * random.standard_normal(line.layout.parts[part].size, np.float32)}
        coded, carried = encode_parts(change, carried, line.layout, line.policy.settings.codec)
        if number >= _WARM_UP:
            yield coded


def _updates(keys: dict[str, Keys], line: Line) -> Iterator[Publish]:
    kinds = [
        (coded, {part: norm(values) for part, values in decode_parts(coded, line.layout).items()})
        for coded in _coded_updates(line)
    ]
    for number, (name, own) in enumerate(keys.items()):
        coded, norms = kinds[number % len(kinds)]
        receipt = own.sign(Receipt(name, line.version.number, content_id(name.encode()), name, norms))
        signed = own.sign(Contribution(line.signed_version, coded, (receipt,)))
        yield from _published(name, pack(ContributionParcel(signed)))


def _reports(keys: dict[str, Keys], line: Line) -> Iterator[Publish]:
    for name, own in keys.items():
        report = Report(
            vehicle=name,
            boot=1,
            session=1,
            count=1,
            role="SE",
            head=None,
            round=line.version.number,
            sha256=line.version.sha256,
            policy=line.policy.serial,
            learning=True,
            spent=True,
            updates_trained=1,
            scores={TASK: Score(200, accuracy=0.5)},
            scored_round=0,
            link_bytes={"cellular_up": 20_000, "cellular_down": 20_000, "v2v": 0},
            waiting_for=(),
        )
        yield from _published(name, pack(ReportParcel(own.sign(report))))


def _published(name: str, parcel: bytes) -> list[Publish]:
    out = Effects()
    publish(out, topics.up(name), parcel)
    return [effect for effect in out.take() if isinstance(effect, Publish)]
