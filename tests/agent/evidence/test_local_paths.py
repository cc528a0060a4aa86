"""Neither a pack without positions nor the EPC learns where a car or its files are."""

import gzip
import json

from click.testing import CliRunner

from agent.cli import main as vehicle_agent
from epc_server.cli import main as epc_server
from epc_server.report import analyse, read_events
from fleetlink.protocol.events import Conditions
from fleetlink.protocol.messages import Report
from fleetlink.wire import unpack
from tests.support.recorded_road import EPOCH_S, RecordedRoad

# As the first release words them.
REASONS = (
    "a remedy: fixed:12.3456,65.4321: no position yet",
    "a remedy: replay:lovelace to work.nmea: the recording has a gap here",
    "a remedy: serial:/dev/lovelace,9600: No such file or directory",
    "the car's software to remove the pause file /home/ada lovelace/unit/pause",
    "a disk that can be written: the disk with /home/lovelace/unit is full",
)
SECRETS = (b"lovelace", b"12.3456", b"65.4321")


def told(content):
    return [secret for secret in SECRETS if secret in content]


def run(program, *arguments):
    result = CliRunner().invoke(program, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def test_the_epc_gets_the_reasons_without_paths_and_the_unit_keeps_them(tmp_path):
    road = RecordedRoad(tmp_path)
    road.enrol("a")
    road.tell("a", Conditions(True, faults=REASONS))
    road.run(40)
    assert set(REASONS) <= set(road["a"].status(road.now_s)["waiting_for"])
    report = road.stored["epc"]["report/a"]
    assert "a disk that can be written: the disk with [path] is full" in unpack(report, Report).waiting_for
    assert told(report) == []


def test_packs_and_reports_without_positions_are_clean_even_from_old_logs(tmp_path):
    road = RecordedRoad(tmp_path)
    road.enrol("a")
    road.enrol("b", 20)
    road.drive(15)
    unit, log = road.units["a"], road.recorders["a"]
    unit.settings_file.write_text('[governor]\npause_file = "/run/lovelace/busy"\n')
    log.write("unit", settings={"governor": {"pause_file": "lovelace/busy"}})
    log.write("waiting_for", reasons=REASONS)
    log.write("training_failed", base=1, reason="the trainer cannot use /home/lovelace/x: Permission denied")
    road.recorders["epc"].write(
        "attendance", round=1, missed={f"waiting for {why}": ["a"] for why in REASONS}
    )
    with (unit.logs / "events.jsonl").open("a") as file:
        file.write(json.dumps({"t": EPOCH_S, "reasons": REASONS})[:-9] + "\n" + '\0\0\0: 65.4321, "x": 1}\n')
    road.drive(15)
    road.finish()

    whole, clean = tmp_path / "whole.gz", tmp_path / "clean.gz"
    run(vehicle_agent, "collect", "--home", unit.path, "--out", whole)
    run(vehicle_agent, "collect", "--home", unit.path, "--out", clean, "--no-positions")
    assert told(gzip.decompress(whole.read_bytes())) == list(SECRETS)
    assert told(gzip.decompress(clean.read_bytes())) == []
    for pack in (whole, clean):
        out = tmp_path / pack.stem
        run(epc_server, "report", road.fleet.path, pack, "--out", out, "--no-positions")
        assert told(b"".join(path.read_bytes() for path in out.iterdir())) == []
        report = analyse(read_events(out / "events.jsonl"))
        assert report.troubles["training failed: the trainer cannot use [path]: Permission denied"] == 1
        assert report.unreadable_lines == 2
