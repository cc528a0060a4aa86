"""The recorder's cost, for docs/sensors.md: `python -m tests.agent.recorder.measure DATA NEW_FOLDER`."""

import asyncio
import multiprocessing
import sys
import threading
import time
from pathlib import Path

import psutil

from agent.recorder.parent import Recorder
from agent.settings import load_settings
from fleetlink.io.unit_folder import UnitFolder

RATE_HZ, DRIVE_S, DRIVES, TIMED_S = 30, 280, 10, 60
SETTINGS = [
    *("can.source=drive.log", "can.dbc=car.dbc", "can.start_s=0", "governor.max_load=1"),
    *("labels.steering.signal=ANGLE", "labels.steering.when=SPEED > 5"),
]


def prepare(data, folder):
    """The drive has 20 frames a second, so it is played half as fast again, and repeated."""
    import numpy as np
    from PIL import Image

    from fleetlearn.model_file import load_model
    from hw_tests.local_fleet import LocalFleet
    from tests.support import drives

    rows = np.genfromtxt(data / "CH2_final_evaluation.csv", delimiter=",", names=True, dtype=None)
    home = LocalFleet(folder, load_model("drive", seed=0)).add_car("car").path
    images = [Image.open(data / "center" / f"{name}.jpg").copy() for name in rows["frame_id"]]
    large = (np.asarray(image.resize((640, 480))) for image in images[: RATE_HZ * (TIMED_S + 15)])
    drives.write_video(home / "large.mp4", large, RATE_HZ, crf=23)
    drives.write_video(home / "once.mp4", map(np.asarray, images), RATE_HZ, crf=23)
    repeat(home / "once.mp4", home / "long.mp4", len(images) / RATE_HZ)
    with (home / "drive.log").open("w") as log:
        for step in range(100 * DRIVE_S * DRIVES):  # ten messages at 100 Hz, of which two are wanted
            log.write(drives.log_lines(step / 100, rows["steering_angle"][step * RATE_HZ // 100 % len(rows)]))
            log.writelines(f"({step / 100:.6f}) can0 30{other}#{step:016X}\n" for other in range(8))
    (home / "car.dbc").write_text(drives.DBC)


def repeat(once, long, once_s):
    import av

    with av.open(str(once)) as first, av.open(str(long), "w") as output:
        stream = output.add_stream_from_template(first.streams.video[0])
        for turn in range(round(DRIVE_S * DRIVES / once_s)):
            with av.open(str(once)) as video:
                for packet in (each for each in video.demux() if each.size):
                    shift = round(turn * once_s / packet.time_base)
                    packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                    output.mux(packet)


async def cpu_share(unit):
    """Of the real child, in real time, after 10 s to start."""
    settings, model = load_settings(unit, [*SETTINGS, "camera.source=large.mp4"]), unit.model()
    recorder, marks = Recorder(unit, settings.recording, settings.governor), []
    for second in range(TIMED_S + 11):
        await recorder.watch(model, time.monotonic())
        if second in (10, TIMED_S + 10):
            [child] = [
                each for each in psutil.Process().children() if "agent.recorder.child" in each.cmdline()
            ]
            marks.append(
                (time.monotonic(), sum(child.cpu_times()[:2]), recorder.status()["sensors"]["camera"]["read"])
            )
        await asyncio.sleep(1)
    passed_s, used_s, frames = (last - first for first, last in zip(*marks, strict=True))
    resident_mib = child.memory_info().rss / 2**20
    print(f"{frames / passed_s:.1f} frames/s: {used_s / passed_s:.1%} of a core, {resident_mib:.0f} MiB")
    await recorder.close()


def memory(unit):
    """On a clock that the replay moves by sleeping, so that it runs as fast as it can."""
    from agent.recorder.recording import Recording

    now_s, sleep = [0.0], time.sleep

    def pass_time(seconds):
        if threading.current_thread() is threading.main_thread():
            sleep(0.001)
        else:
            now_s[0] += seconds

    time.monotonic, time.sleep, running = lambda: now_s[0], pass_time, threading.Event()
    running.set()
    recording = Recording(unit, load_settings(unit, [*SETTINGS, "camera.source=long.mp4"]).recording, running)
    for drive in range(1, DRIVES + 1):
        while now_s[0] < drive * DRIVE_S - 5:
            recording.work(1)
        print(
            f"{drive}: {psutil.Process().memory_info().rss / 2**20:.1f} MiB, {recording.progress()}",
            flush=True,
        )
    recording.close()


if __name__ == "__main__":
    data, folder = map(Path, sys.argv[1:])
    # Apart, so that torch and the frames do not count as the recorder's memory.
    preparing = multiprocessing.Process(target=prepare, args=(data / "udacity_steering", folder))
    preparing.start()
    preparing.join()
    asyncio.run(cpu_share(UnitFolder.open(folder / "car")))
    memory(UnitFolder.open(folder / "car"))
