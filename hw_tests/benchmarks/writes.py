"""What a unit writes to its card, counted at the block device, with the file system's journal."""

import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from fleetlink.errors import UserError
from hw_tests.benchmarks.targets import Figures, Target
from hw_tests.benchmarks.workload import CARS, MODEL, TASK, car_samples
from hw_tests.local_fleet import LocalFleet

CARD_BYTES = 512 * 2**20
SECTOR_BYTES = 512  # the unit of /sys/block/*/stat, whatever the device
WARM_UP_ROUNDS = 8  # by then the first burst of model files is over


@contextmanager
def on_a_card(unit: Path) -> Iterator[Path]:
    """Moves the folder to an ext4 image of its own. Yields where that is mounted."""
    image, card = unit.with_suffix(".img"), unit.with_suffix(".card")
    card.mkdir()
    image.touch()
    os.truncate(image, CARD_BYTES)
    subprocess.run(
        ["mkfs.ext4", "-q", "-b4096", "-Elazy_itable_init=0,lazy_journal_init=0", image], check=True
    )
    mounted = subprocess.run(["mount", "-o", "loop,noatime", image, card], capture_output=True, text=True)
    if mounted.returncode:
        raise UserError(f"cannot mount a disk image, which takes root: {mounted.stderr}")
    try:
        unit.symlink_to(shutil.move(unit, card))
        yield card
    finally:
        subprocess.run(["umount", "--lazy", card], check=True)


def written_mb(card: Path) -> float:
    subprocess.run(["sync", "--file-system", card], check=True)  # or the kernel's cache shifts writes in time
    device = card.stat().st_dev
    counters = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat")
    return int(counters.read_text().split()[6]) * SECTOR_BYTES / 1e6


def measure(folder: Path, data: Path | None, cars: int, rounds: int) -> Figures:
    """One cluster at the default pace, in which each car trains and serves."""
    samples = car_samples(data)
    with ExitStack() as stack, LocalFleet(folder, MODEL) as fleet:
        cards = {
            name: stack.enter_context(on_a_card(fleet.add_car(name, {TASK: samples[index % CARS]}).path))
            for index, name in enumerate(f"car{number}" for number in range(1, cars + 1))
        }
        fleet.start_epc()
        for name in cards:
            fleet.start_car(name, {"position.source": "fixed:44.49,11.34,10,90"})

        def at_round(number: int) -> tuple[float, dict[str, float]]:
            fleet.wait_until(lambda: fleet.epc_status()["round"] >= number, f"round {number}", 120 * number)
            return time.monotonic(), {name: written_mb(card) for name, card in cards.items()}

        (began_s, before), (ended_s, after) = at_round(WARM_UP_ROUNDS), at_round(WARM_UP_ROUNDS + rounds)
        roles = {name: fleet.car_status(name)["role"] for name in cards}
    per_hour = {name: (after[name] - before[name]) * 3600 / (ended_s - began_s) for name in cards}
    return {"round_s": (ended_s - began_s) / rounds, "roles": roles, "mb_per_hour": per_hour}


def targets(figures: Figures) -> list[Target]:
    return [
        Target(f"MB an hour, {name} ({figures['roles'][name]})", written, at_most=100)
        for name, written in figures["mb_per_hour"].items()
    ]
