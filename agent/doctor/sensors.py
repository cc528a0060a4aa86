"""Checks of the camera, the CAN bus and the labels that they give."""

import threading
import time

import msgspec

from agent.doctor.finding import Examination, Finding, failed, ok, skipped, warning
from agent.recorder.messages import CAMERA, CAN, LIBRARIES, Progress
from agent.sensors.settings import is_bus, is_off
from fleetlink.io.extras import naming_extra, require

_REMEDIES = {
    CAMERA: "Check camera.source and the cable. The agent's user must be in the group video.",
    CAN: "Check can.source, the cable and the ignition. `vehicle-agent signals` shows what is read.",
}
_LOOK_EVERY_S = 0.1


def camera(exam: Examination) -> Finding:
    return skipped("camera.source is off") if is_off(exam.settings.camera.source) else _sensor(exam, CAMERA)


def can(exam: Examination) -> Finding:
    source = exam.settings.can.source
    if is_off(source):
        return skipped("can.source is off")
    if (finding := _sensor(exam, CAN)).result != "ok" or not is_bus(source):
        return finding
    from agent.sensors.canbus.bus import acknowledges

    if (active := acknowledges(source)) is False:
        return ok(f"{finding.detail}, and only listens")
    return warning(
        f"{finding.detail}. It sends none, but its controller "
        + ("acknowledges them" if active else "may acknowledge them"),
        "Unless other software sends through it, bring it up with "
        "`ip link set can0 up type can bitrate 500000 listen-only on`.",
    )


def labels(exam: Examination) -> Finding:
    if not exam.settings.labels:
        return skipped("no task takes labels from signals")
    progress = _progress(exam, None)
    if problems := [each for each in progress.problems if not each.startswith((f"{CAMERA}:", f"{CAN}:"))]:
        return failed("; ".join(problems), "Check the tables [labels.TASK] in agent.toml, and the bus.")
    kept = ", ".join(f"{count:,} frames for {task}" for task, count in progress.kept.items())
    return ok(f"it has kept {kept}" if kept else f"signals label {', '.join(exam.settings.labels)}")


def _sensor(exam: Examination, name: str) -> Finding:
    progress = _progress(exam, name)
    if problems := [each.partition(": ")[2] for each in progress.problems if each.startswith(f"{name}:")]:
        return failed("; ".join(problems), _REMEDIES[name])
    sensor, what = progress.sensors.get(name), "frames" if name == CAMERA else "wanted messages"
    if sensor is None or sensor.state in ("opening", "paused"):
        return warning("it is not being read now", "See the other findings, or run doctor again in a moment.")
    if sensor.state == "ended":
        return ok(f"the replay has ended, after {sensor.read:,} {what}")
    return ok(f"it gives {what}")


def _progress(exam: Examination, sensor: str | None) -> Progress:
    """The running agent's, since a camera can be opened only once. Else the sensor is tried."""
    if exam.status and exam.status.get("recorder"):
        return msgspec.convert(exam.status["recorder"], Progress)
    with naming_extra():
        require(*LIBRARIES)
    from agent.recorder.feed import Feed
    from agent.recorder.plan import make_plan

    plan = make_plan(exam.unit, exam.settings.recording, lambda _why, _where: None)
    progress, running = Progress(problems=plan.problems), threading.Event()
    running.set()
    for source in (each for each in plan.sources.all() if sensor in each.sensors):
        feed = Feed(source, plan.sources.sensor_of, lambda _news: None, running)
        until_s = time.monotonic() + 3 * max(
            exam.settings.camera.stale_after_s, exam.settings.can.stale_after_s
        )
        while feed.sensors()[str(sensor)].state == "opening" and time.monotonic() < until_s:
            time.sleep(_LOOK_EVERY_S)
        progress.sensors = feed.sensors()
        progress.problems += filter(None, [feed.problem])
        feed.stop()
    return progress
