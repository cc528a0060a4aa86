import asyncio
from contextlib import closing
from itertools import pairwise
from random import Random

import pytest

from epc_server.core.roster import LATELY_S
from epc_server.report.trial.epc_record import EpcRecord
from epc_server.runtime import attendance
from fleetlink.io.event_log import EventLog
from fleetlink.protocol.effects import Log
from tests.support.cars import lone_cars


class Lines:
    def __init__(self, road):
        self.now_s, self.heard = lambda: road.now_s, []

    def write(self, event, **fields):
        self.heard += [(self.now_s(), fields["boot"])] * (fields["vehicle"] == "a")


@pytest.mark.parametrize(("small_up_to", "lines"), [(2, range(20, 99)), (1, range(5, 10))])
def test_a_large_fleets_cars_are_noted_when_they_change_and_before_they_seem_silent(
    monkeypatch, small_up_to, lines
):
    monkeypatch.setattr(attendance, "EVERY_REPORT_UP_TO", small_up_to)
    road = lone_cars("ab")
    noting = attendance.Attendance(log := Lines(road), road.stored["epc"])
    for second in range(300):
        road.run(1)
        noting.look(road["epc"])
        if second == 100:
            road.start("a")
    assert len(log.heard) in lines
    assert max(later[0] - earlier[0] for earlier, later in pairwise(log.heard)) < LATELY_S
    assert 101 < next(at_s for at_s, boot in log.heard if boot > log.heard[0][1]) <= 104


def test_a_log_that_fills_within_minutes_still_names_its_trial(monkeypatch, tmp_path):
    async def fill():
        looking = asyncio.create_task(noting.keep_looking(lambda: road["epc"]))
        for number in range(3000):
            log.write("scores", round=number, noise=random.randbytes(100).hex())
            await asyncio.sleep(0)
        looking.cancel()

    monkeypatch.setattr(attendance, "LOOK_EVERY_S", 0)
    road, log, random = lone_cars(""), EventLog(tmp_path, "epc", 0.2, with_archives=True), Random(0)
    noting = attendance.Attendance(log, road.stored["epc"])
    noting.before(Log("started", {}), road["epc"], 0)
    asyncio.run(fill())
    with closing(EpcRecord(tmp_path, set())) as record:
        events = [entry["event"] for entry in record.entries()]
        assert record.span(None).trial == 0
    assert events.count("scores") < 2000 and events.index("run") < 40
