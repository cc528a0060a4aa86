"""A real EPC behind Mosquitto, given one signed update and one report from each of many cars."""

import asyncio
import time
from functools import partial
from pathlib import Path

from agent.benchmark.rehearsal import cpu_s, peak_mib
from epc_server.admin.certificates import Authority
from fleetlink.io.mqtt import MqttLink
from fleetlink.io.tls import tls_context
from fleetlink.protocol.effects import Publish
from fleetlink.protocol.events import Delivered, Event
from fleetlink.transport import topics
from hw_tests.benchmarks import crowd
from hw_tests.benchmarks.targets import Figures, Target, ratio
from hw_tests.benchmarks.workload import MODEL
from hw_tests.local_fleet import BROKER, EPC, LocalFleet

CROWD = "crowd"
"""One connection that speaks for every car. The benchmark's own broker is set up to allow that."""
_CROWD_RULES = f"\nuser {CROWD}\ntopic write {topics.up('+')}\ntopic read {topics.down('+')}\n"
PATIENCE_S = 1800.0


def measure(folder: Path, cars: int, mosquitto: str) -> Figures:
    with LocalFleet(folder, MODEL, mosquitto) as local:
        keys, replica = crowd.enrol(local, cars)
        with (local.fleet.broker / "acl").open("a") as rules:
            rules.write(_CROWD_RULES)
        (folder / CROWD).mkdir(mode=0o700)
        Authority.load(local.fleet.keys).equip(folder / CROWD, CROWD)
        updates, reports = list(crowd.updates(keys, replica)), list(crowd.reports(keys, replica))
        figures = asyncio.run(_one_round(local, cars, updates, reports))
    crowd.check_one_round(local, cars)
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

    until = partial(crowd.until, local=local, patience_s=PATIENCE_S)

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
    crowd.start_epc(local, cars, PATIENCE_S)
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
