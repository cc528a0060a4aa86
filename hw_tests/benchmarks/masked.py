"""The bytes and time of a masked round between real processes, beside Flower's SecAgg+."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import tomli_w

from agent.samples import Batch
from epc_server.admin.keyholder import invite, take_on
from epc_server.folder.history import fleet_replica
from epc_server.keyholder.folder import KeyholderFolder
from epc_server.report.events import read_events
from fleetlink.config.model_spec import ModelSpec
from fleetlink.io.event_log import FILE_NAME
from fleetlink.io.files import read_toml, write_atomically
from fleetlink.io.unit_keys import new_mask_card, read_request
from hw_tests.benchmarks.footprint import ONE_SAMPLE, REPORTING_PACE_S
from hw_tests.benchmarks.tap import Tap, bytes_per_round
from hw_tests.benchmarks.targets import Figures, Target, ratio
from hw_tests.benchmarks.usage import CpuMeter
from hw_tests.local_fleet import LocalFleet

WARM_UP_ROUNDS = 2  # the trainers start, and the steps settle


def measure(folder: Path, model: ModelSpec, hands: Sequence[Mapping[str, Batch]], rounds: int) -> Figures:
    """Every car is alone, as Flower's clients are. The keyholder's bytes are shared out among them."""
    with LocalFleet(folder, model) as local, Tap(local.address.port) as tap:
        first_settings = read_toml(local.fleet.settings_file)

        def run_to(step: int, min_interval_s: float) -> None:
            pace = {"min_vehicles": len(hands), "min_interval_s": min_interval_s, "stop_at": step}
            settings = {"rounds": pace, "training": ONE_SAMPLE, "aggregation": {"masked": True}}
            write_atomically(local.fleet.settings_file, tomli_w.dumps(first_settings | settings).encode())

        def closed(step: int) -> list[float]:
            """When the last `rounds` rounds up to this one closed."""

            def times() -> list[float]:
                cpu.sample()
                events = read_events(local.fleet.logs / FILE_NAME)
                at_s = [entry["t"] for entry in events if entry["event"] == "round"]
                return at_s[-rounds:] if len(at_s) >= step else []

            return local.wait_until(times, f"round {step}", within_s=300 + 60 * rounds)

        run_to(paced := WARM_UP_ROUNDS + rounds, REPORTING_PACE_S)
        _start(local, tap, hands)
        cpu = CpuMeter(process.pid for process in local.processes.values())
        sent = bytes_per_round(tap, closed(paced), len(hands))
        run_to(paced + rounds, 0)
        quick_at_s = closed(paced + rounds)
        with local.fleet.store() as store:
            weights = fleet_replica(store).layout.whole_bytes // 4
        events = read_events(local.units["car0"].logs / FILE_NAME)
        largest = max(entry["bytes"] for entry in events if entry["event"] == "contribution_sent")
        return {
            "bits_per_weight": 8 * largest / weights,
            "round_s": float(np.median(np.diff(quick_at_s))),
            "round_cpu_s": cpu.per_round_s(quick_at_s),
            "bytes_per_round": sent,
        }


def _start(local: LocalFleet, tap: Tap, hands: Sequence[Mapping[str, Batch]]) -> None:
    keyholder = KeyholderFolder.create(local.folder / "keyholder")
    invitation = invite(local.fleet, read_request(keyholder.request_file))
    take_on(local.fleet, invitation)
    keyholder.join(msgspec.structs.replace(invitation, broker=str(tap.address)))
    for number, hand in enumerate(hands):
        name = f"car{number}"
        card = local.folder / f"{name}.card"
        card.write_bytes(msgspec.json.encode(new_mask_card(local.add_car(name, hand), invitation.keyholder)))
        keyholder.admit([card])
        local.start_car(name, {"v2v.link": "off", "uplink.broker": tap.address, "uplink.daily_mb": 1e6})
    local.start_keyholder(keyholder.path)
    local.start_epc({"dashboard.enabled": False})


def targets(figures: Figures) -> list[Target]:
    of = partial(ratio, figures)
    return [
        Target("bits a shared weight, with receipt and signatures", figures["ours"]["bits_per_weight"], 6),
        Target("bytes / SecAgg+", of("ours.bytes_per_round.both", "flower.bytes_per_round.both"), 1 / 5),
        Target("a bare round's time / SecAgg+", of("ours.round_s", "flower.round_s"), 1 / 5),
        Target("its CPU time / SecAgg+", of("ours.round_cpu_s", "flower.round_cpu_s"), 1 / 5),
    ]
