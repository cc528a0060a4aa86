"""From recorded drives, through `collect` and `report`, to figures that the road knows to be true."""

import csv
import gzip
import json
import re
from contextlib import closing

import pytest
from click.testing import CliRunner

from agent.cli import main as vehicle_agent
from agent.evidence.evaluations import record_evaluations
from agent.sensors.position import read_track
from epc_server.cli import main as epc_server
from epc_server.core.commands import Restart
from epc_server.report import analyse, read_events
from epc_server.report.trial.epc_record import EpcRecord
from epc_server.report.trial.meter import Meter
from fleetlink.io.event_log import EventLog
from fleetlink.io.log_archives import archives
from fleetlink.protocol.effects import Transmit
from fleetlink.protocol.geo import distance_m
from fleetlink.protocol.messages import LINEAGE_ENDED
from hw_tests.mobility.sources import drive_for
from tests.support.recorded_road import EPOCH_S, RecordedRoad


def command(program, *arguments, fails=False):
    result = CliRunner().invoke(program, list(map(str, arguments)), catch_exceptions=False)
    assert bool(result.exit_code) == fails, result.output
    return result.output


def collect(road, folder, *options, names=None):
    for name in names or road.units:
        command(vehicle_agent, "collect", "--home", road.units[name].path, "--out", folder, *options)
    return folder


def report(road, out, *arguments):
    command(epc_server, "report", road.fleet.path, *arguments, "--out", out)
    return analyse(read_events(out / "events.jsonl"))


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def gaps(run):
    return {
        (gap["node"], round(gap["t"] - EPOCH_S), round(gap["until"] - EPOCH_S)): gap["why"]
        for gap in run.gaps
    }


def convoy(folder, names="abc", **settings):
    road = RecordedRoad(folder)
    for index, name in enumerate(names):
        road.enrol(name, 20 * index, settings=settings.get(name))
    return road


@pytest.fixture(scope="module")
def road(tmp_path_factory):
    """b and c boot in 1970, and only b has GNSS time. c loses power, and the EPC is restarted."""
    road = RecordedRoad(tmp_path_factory.mktemp("trial"), {"share_positions": True})
    road.clock_error_s = {"b": -EPOCH_S, "c": -EPOCH_S}
    for index, name in enumerate("abc"):
        road.enrol(name, 20 * index, settings={"position.source": "fixed:44.49,11.33"})
    road.drive(5)
    road.gnss = {"b"}
    road.drive(20)
    road.stop("c", cleanly=False)
    road.drive(10)
    road.start("c")
    road.drive(20)
    road.stop("epc")
    road.drive(5)
    road.start("epc")
    road.drive(25)
    road.finish()
    road.packs = collect(road, road.folder / "packs")
    return road


def test_packs_merge_onto_one_clock_and_give_the_roads_own_figures(road, tmp_path):
    run = report(road, tmp_path, road.packs)
    assert run.figures()["updates"] == analyse(road.log).figures()["updates"]
    trained = {(each["node"], each["base"]): each["t"] for each in road.events("update_trained")}
    logged = {key: update.trained_at_s - EPOCH_S for key, update in run.updates.all.items()}
    assert logged == pytest.approx(trained, abs=0.5)
    assert [note[:21] for note in run.notes] == ["c: its clock was off "]
    assert run.links.figures()["v2v"] == 300 * (85 + 85 + 20 + 50)
    assert run.unreadable_lines == 0
    assert {row["delivery"] for row in rows(tmp_path / "neighbours.csv")} == {"1.0"}
    assert json.loads((tmp_path / "summary.json").read_text())["rounds"] == len(road.events("round"))


def test_test_scores_join_the_trial_of_their_model_however_late_they_were_taken(tmp_path):
    def evaluate(name, model, trial, accuracy, number=2):
        score = {"samples": 90, "accuracy": accuracy}
        found = {"task": "signs", "model": model, "round": number, "trial": trial, "score": score}
        record_evaluations(road.units[name], [found])

    road = convoy(tmp_path)
    road.drive(25)
    road.finish()
    before = report(road, tmp_path / "out", collect(road, tmp_path / "packs"))
    evaluate("a", "served", 0, 0.1)
    collect(road, tmp_path / "more", names="a")
    evaluate("a", "served", 0, 0.5)
    evaluate("a", "newest", 0, 0.5)
    evaluate("a", "alone", 0, 0.25)
    evaluate("b", "newest", 0, 1.0)
    evaluate("b", "served", 0, 0.4, number=1)
    evaluate("c", "newest", 1, 0.0)
    sources = [tmp_path / "packs", tmp_path / "more", *(unit.path for unit in road.units.values())]
    run = report(road, tmp_path / "out", *sources, "--no-positions")
    tested = {"evaluated_accuracy": 0.75, "evaluated_alone_accuracy": 0.25}
    assert run.figures()["tasks"]["signs"] == before.figures()["tasks"]["signs"] | tested
    assert (run.end_s, run.gaps, run.unreadable_lines) == (before.end_s, before.gaps, 0)
    assert [row["vehicle"] for row in rows(tmp_path / "out/tests.csv")] == list("aaabb")
    page = (tmp_path / "out/report.html").read_text()
    assert '<td>test accuracy</td><td>75.0%</td><td class="soft">round 2, 2 cars' in page
    assert "on test samples 75.0%" in command(
        epc_server, "compare", tmp_path / "out", "--out", tmp_path / "c"
    )


def test_a_rollback_makes_no_healthy_car_look_refused(tmp_path):
    road = convoy(tmp_path)
    road.train_s |= dict.fromkeys("abc", 4)
    road.drive(23)
    [head] = (name for name, role in road.roles().items() if role == "CH")
    carry_out = road.carry_out  # the members finish their updates before they hear of the rollback
    road.carry_out = lambda name, each: (name, type(each)) == (head, Transmit) or carry_out(name, each)
    road.tell("epc", Restart(road["epc"].replica.encoder, 0, new_trial=False))
    road.drive(2)
    del road.carry_out
    road.drive(20)
    run = report(road, tmp_path / "out", *(unit.path for unit in road.units.values()))
    assert not run.troubles
    assert run.updates.figures()["lost_why"] == {LINEAGE_ENDED: 3}


def test_a_report_says_when_the_epcs_log_has_dropped_its_start(tmp_path):
    fleet = RecordedRoad(tmp_path)
    log = EventLog(fleet.fleet.logs, "epc", 0.002)
    log.write("run", trial=0)
    assert report(fleet, tmp_path / "out").notes == []
    for _ in range(50):
        log.write("run", trial=0)
    assert "storage.log_mb" in report(fleet, tmp_path / "out").notes[0]


def test_a_report_without_positions_names_no_machine_of_the_intake(tmp_path):
    fleet = RecordedRoad(tmp_path)
    fleet.recorders["epc"].write("intake", problem="the cluster at tls://cluster.example:8786 has no worker")
    report(fleet, tmp_path / "out", "--no-positions")
    assert "cluster.example" not in (tmp_path / "out" / "events.jsonl").read_text()
    report(fleet, tmp_path / "whole")
    assert "cluster.example" in (tmp_path / "whole" / "events.jsonl").read_text()


def test_a_report_reads_each_line_once_though_the_running_epc_rotates_its_log(tmp_path):
    def write(numbers):
        for number in numbers:
            log.write("scores", round=number)

    log = EventLog(tmp_path, "epc", 0.02, with_archives=True)
    write(range(2000))
    assert archives(tmp_path)[0].name > "events-00000001.jsonl.gz", "the log is full"
    with closing(EpcRecord(tmp_path, set())) as record:
        before = [entry["round"] for entry in record.entries()]
        write(range(2000, 2100))
        after = [entry["round"] for entry in record.entries()]
    assert before == list(range(before[0], 2000)) == after[: len(before)]


def test_gaps_software_seed_settings_and_boards_are_listed(road, tmp_path):
    run = report(road, tmp_path, road.packs)
    assert gaps(run) == {("c", 24, 35): "it lost power, or crashed", ("epc", 55, 60): "the EPC was stopped"}
    assert (run.about["seed"], run.about["rounds.min_interval_s"]) == (0, 10)
    page = (tmp_path / "report.html").read_text()
    for text in (
        "it lost power",
        run.about["software"],
        run.units["a"]["board"],
        "governor.",
        "2027-01-15 08:00:00",
    ):
        assert text in page


def test_the_epcs_log_alone_gives_rounds_roles_and_a_map(road, tmp_path):
    run = report(road, tmp_path)
    assert run.figures()["updates"]["counted"] == len(road.counted())
    assert run.figures()["clusters"]["clustered_share"] > 0.5
    assert run.links.figures()["v2v"] > 0
    assert sorted(run.drive.tracks) == ["a", "b", "c"]
    assert sum(why.startswith("no pack") for why in gaps(run).values()) == 3


def test_without_positions_no_file_tells_where_a_car_was(road, tmp_path):
    def tells_where():
        return [
            path.name for path in tmp_path.rglob("*.*") if re.search(r"44\.4[89]|4429\.", path.read_text())
        ]

    report(road, tmp_path, road.units["a"].path)
    assert {"a.nmea", "b.nmea", "events.jsonl"} <= set(tells_where())
    report(road, tmp_path, road.units["a"].path, "--no-positions")
    assert tells_where() == []
    assert '"drive":null' in (tmp_path / "report.html").read_text()


def test_a_pack_without_positions_holds_none(road, tmp_path):
    [pack] = collect(road, tmp_path, "--no-positions", names="a").iterdir()
    assert b"update_trained" in gzip.decompress(pack.read_bytes())
    assert not re.search(rb"44\.4[89]", gzip.decompress(pack.read_bytes()))
    assert "already exists" in command(
        vehicle_agent, "collect", "--home", road.units["a"].path, "--out", pack, fails=True
    )


def test_the_recorded_drive_replays_on_the_bench(road, tmp_path):
    report(road, tmp_path, road.packs)
    first = next(read_track(tmp_path / "tracks/b.nmea"))
    assert first[2:] == pytest.approx((10, 90, EPOCH_S), abs=0.01)
    ground, frames = drive_for(str(tmp_path / "tracks"), 3, 0, 0).start()
    poses = next(poses for second, poses in frames if second == 50)
    for name, pose in zip("abc", poses, strict=True):
        assert distance_m(ground.fix(*pose), road.place_of(name, 50)) < 5


def test_each_trial_has_its_own_report(tmp_path):
    road = convoy(tmp_path)
    road.drive(35)
    road.tell("epc", Restart(road["epc"].replica.encoder, 0, new_trial=True))
    road.drive(25)
    road.finish()
    packs = collect(road, tmp_path / "packs")
    first, second = report(road, tmp_path / "0", packs, "--trial", 0), report(road, tmp_path / "1", packs)
    assert [[each["round"] for each in run.rounds] for run in (first, second)] == [[1, 2, 3], [5, 6]]
    assert {base for _, base in second.updates.all} == {4, 5, 6}
    assert first.links.figures()["v2v"] + second.links.figures()["v2v"] == 3 * 300 * 60
    assert second.figures()["clusters"]["clustered_share"] == 1
    assert (sorted(second.units), first.gaps, second.gaps) == (["a", "b", "c"], [], [])
    refusal = command(
        epc_server, "report", road.fleet.path, "--out", tmp_path / "2", "--trial", 2, fails=True
    )
    assert "no trial 2. It has 0, 1." in refusal


def test_a_car_whose_log_lost_its_end_has_the_bytes_that_it_reported(tmp_path):
    road = convoy(tmp_path, "ab")
    road.drive(12)
    early = collect(road, tmp_path / "packs")
    road.drive(50)
    road.finish()
    with_packs, without = report(road, tmp_path / "1", early), report(road, tmp_path / "2")
    assert with_packs.links.of("a") == without.links.of("a")
    assert without.links.of("a")["v2v"] == 300 * 50


def test_what_a_head_uploaded_just_before_it_lost_power_counts():
    meter, log = (
        Meter(),
        [
            {"event": "unit"},
            {"event": "bytes", "cellular_up": 6000},
            {"event": "contribution_sent", "bytes": 19_000},
            {"event": "unit"},
            {"event": "bytes", "cellular_up": 7000},
        ],
    )
    read = [each for entry in log for each in meter.read({"t": 0, "node": "a"} | entry, in_trial=True)]
    assert [each["cellular_up"] for each in read if each["event"] == "bytes"] == [6000, 25_000, 32_000]


def test_the_cap_holds_what_it_drops_is_a_gap_and_an_earlier_pack_fills_it(tmp_path):
    road = convoy(tmp_path, "ab", a={"log.max_mb": 0.016})
    road.drive(55)
    collect(road, tmp_path / "z-early.gz", names="a")
    road.drive(50)
    road.finish()
    assert sum(path.stat().st_size for path in road.units["a"].logs.iterdir()) <= 16_000
    packs = [collect(road, tmp_path / "late.gz", names="a"), road.units["b"].path]
    assert "reached its cap" in "".join(gaps(report(road, tmp_path / "late", *packs)).values())
    whole = report(road, tmp_path / "whole", *packs, tmp_path / "z-early.gz", packs[0])
    assert (whole.gaps, whole.notes) == ([], [])
    assert whole.figures()["clusters"]["role_changes_per_car_minute"] == pytest.approx(
        2 / (2 * 105 / 60), rel=0.01
    )
    assert len(whole.drive.tracks["a"]) == 105


def test_a_pack_that_is_cut_short_gives_what_it_has(road, tmp_path):
    whole = next(road.packs.glob("a-*")).read_bytes()
    (tmp_path / "a.gz").write_bytes(whole[: len(whole) * 2 // 3])
    run = report(road, tmp_path / "out", tmp_path / "a.gz")
    assert "cut short" in run.notes[0]
    assert 10 < len(run.drive.tracks["a"]) < 80


def test_wrong_input_is_named_and_harms_nothing(road, tmp_path):
    other = convoy(tmp_path / "other", "a")
    other.fleet.secret_file.write_bytes(bytes(32))
    (tmp_path / "notes.gz").write_text("hello")
    (tmp_path / "empty").mkdir()
    out = ("--out", tmp_path / "out")
    for cause, arguments in {
        "another fleet": (other.fleet.path, road.packs, *out),
        "notes.gz is not a pack": (road.fleet.path, tmp_path / "notes.gz", *out),
        "holds no packs": (road.fleet.path, tmp_path / "empty", *out),
        "Choose another --out": (road.fleet.path, "--out", road.units["a"].logs),
    }.items():
        assert cause in command(epc_server, "report", *arguments, fails=True)
    assert not (tmp_path / "out").exists()
