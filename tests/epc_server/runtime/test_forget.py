"""`epc-server forget`, judged by searching the bytes of the fleet's folder."""

import csv
import json
import os
import shutil
import struct
from itertools import count
from urllib.request import urlopen

import pytest
from click.testing import CliRunner
from cryptography import x509

from agent.cli import main as vehicle_agent
from epc_server.cli import main as epc_server
from epc_server.folder.fleet import Fleet
from epc_server.folder.forgotten import Eraser
from epc_server.folder.status import fleet_status
from epc_server.report import read_events
from fleetlearn.model_file import load_model
from fleetlink.io.event_log import log_files
from hw_tests.datasets import DIGITS_MODEL, load_digits
from hw_tests.local_fleet import EPC, LocalFleet, free_port
from tests.support.recorded_road import RecordedRoad

GONE, OTHERS = "car-1", ("car-10", "car-2")


def run(*arguments, program=epc_server, fails=False):
    result = CliRunner().invoke(program, list(map(str, arguments)), catch_exceptions=False)
    assert bool(result.exit_code) == fails, result.output
    return result.output


def holding(folder, lat):
    """The files that have this latitude as JSON, as NMEA or as msgpack."""
    forms = (str(lat)[:8].encode(), f"{int(lat)}{lat % 1 * 60:08.5f}"[:8].encode(), struct.pack(">d", lat))
    files = (path for path in folder.rglob("*") if path.is_file())
    return {
        str(path.relative_to(folder)) for path in files if any(form in path.read_bytes() for form in forms)
    }


def naming(folder, name):
    """The lines that name the car, but for the revocation list."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.parent.name != "broker")
    return [
        (path.name, line)
        for path in files
        if not path.name.startswith("state.db") and path.name != "policy.json"
        for line in path.read_bytes().splitlines()
        if name.encode() in line.replace(f"{name}0".encode(), b"") and b'"policy"' not in line
    ]


def logged(fleet, event):
    return [each for path in log_files(fleet.logs) for each in read_events(path) if each["event"] == event]


def car_rows(report):
    return {row["vehicle"]: row for row in csv.DictReader((report / "cars.csv").read_text().splitlines())}


@pytest.fixture(scope="module")
def road(tmp_path_factory):
    """The car to forget heads the others. It has an archived trial, and a report with packs beside it."""
    road = RecordedRoad(tmp_path_factory.mktemp("road"), {"share_positions": True})
    for index, name in enumerate((GONE, *OTHERS)):
        road.enrol(name, 20 * index, north_m=17 + 30 * index)
    road.drive(45)
    road.finish()
    fleet, road.packs = road.fleet, road.folder / "packs"
    fleet.settings_file.write_text("share_positions = true")
    status = fleet_status(fleet)
    assert {status["vehicles"][name]["head"] for name in OTHERS} == {GONE}
    road.lat = {name: car["position"]["lat"] for name, car in status["vehicles"].items()}
    for unit in road.units.values():
        run("collect", "--home", unit.path, "--out", road.packs, program=vehicle_agent)
    run("report", fleet.path, "--out", fleet.path / "trials/0")
    run("report", fleet.path, road.packs, "--out", fleet.path / "reports/first")
    (fleet.path / "trials/0/status.json").write_text(json.dumps(status))

    place = str(road.lat[GONE])
    attendance = {"t": 0, "node": "epc", "event": "x", "missed": {f"waiting for fixed:{place},11": [GONE]}}
    (fleet.logs / "events.jsonl.3").write_text(f'{json.dumps(attendance)}\n\0\0\0tion": [{place}, 11]}}\n')
    (fleet.path / f"trials/0/tracks/.{GONE}.nmea.partial").write_text(place)
    with fleet.store() as store:
        store.change(
            {f"serial/{GONE}": b"77", f"later/kind/{GONE}": place.encode(), f"later/kind/{OTHERS[0]}": b"1"}
        )
        store.change({"deleted": place.encode() * 5000})
        store.change({"deleted": None})
    return road


@pytest.fixture
def fleet(road, tmp_path):
    fleet = Fleet(shutil.copytree(road.fleet.path, tmp_path / "fleet"))
    run("revoke", fleet.path, GONE)
    return fleet


def test_the_car_is_gone_from_every_file_and_the_others_are_whole(road, fleet):
    reports = fleet.path / "trials/0", fleet.path / "reports/first"
    assert holding(fleet.path, road.lat[GONE]) >= {
        *("state.db", "logs/events.jsonl", "logs/events.jsonl.3", "trials/0/status.json"),
        *("trials/0/events.jsonl", f"trials/0/tracks/{GONE}.nmea", "reports/first/events.jsonl"),
    }
    files = {name: holding(fleet.path, road.lat[name]) for name in OTHERS}
    rows, status, rounds = list(map(car_rows, reports)), fleet_status(fleet), logged(fleet, "round")

    said = run("forget", fleet.path, GONE)
    assert "from 5 stored records" in said and "trials/0" in said and "revocation list" in said
    assert holding(fleet.path, road.lat[GONE]) == set()
    assert naming(fleet.path, GONE) == []
    assert {name: holding(fleet.path, road.lat[name]) for name in OTHERS} == files
    assert list(map(car_rows, reports)) == [{name: each[name] for name in OTHERS} for each in rows]
    assert logged(fleet, "round") == rounds
    cars = fleet_status(fleet)["vehicles"]
    assert set(cars) == set(OTHERS)
    for name, car in cars.items():
        assert car["heard_s_ago"] >= status["vehicles"][name]["heard_s_ago"]
        assert car == status["vehicles"][name] | {
            "head": None,
            "heard_s_ago": car["heard_s_ago"],
            "present": car["present"],
        }
    with fleet.store() as store:
        assert f"later/kind/{OTHERS[0]}" in store


def test_a_later_report_leaves_it_out_even_with_its_pack(road, fleet, tmp_path):
    run("forget", fleet.path, GONE)
    run("report", fleet.path, road.packs, "--out", tmp_path / "report")
    assert (holding(tmp_path / "report", road.lat[GONE]), naming(tmp_path / "report", GONE)) == (set(), [])
    assert {name: row["updates_counted"] for name, row in car_rows(tmp_path / "report").items()} == {
        name: str(sum(vehicle == name for vehicle, _ in road.counted())) for name in OTHERS
    }


def test_it_stays_shut_out(fleet, tmp_path):
    run("forget", fleet.path, GONE)
    for name in (GONE, GONE.upper()):
        assert "revoked" in run("enroll", fleet.path, name, "--out", tmp_path / "again", fails=True)
    run("broker-config", fleet.path, "--out", tmp_path / "broker")
    assert f"user {GONE}\ntopic deny #" in (tmp_path / "broker/acl").read_text()
    barred = x509.load_pem_x509_crl((tmp_path / "broker/revoked.crl").read_bytes())
    assert [each.serial_number for each in barred] == [77]
    assert "from 0 stored records and 0 logged events" in run("forget", fleet.path, GONE)


@pytest.mark.parametrize(("name", "remedy"), [("car-2", "epc-server revoke"), ("car-3", "no car named")])
def test_a_car_that_is_not_revoked_is_refused(road, fleet, name, remedy):
    files = holding(fleet.path, road.lat["car-2"])
    assert remedy in run("forget", fleet.path, name, fails=True)
    assert holding(fleet.path, road.lat["car-2"]) == files


class PowerCut(BaseException):
    pass


def failing_fsync(patch, number, error):
    calls, fsync = count(), os.fsync

    def fail(descriptor):
        if next(calls) == number:
            raise error
        fsync(descriptor)

    patch.setattr(os, "fsync", fail)


def test_a_power_cut_at_any_write_is_mended_by_running_it_again(road, fleet, tmp_path):
    whole = shutil.copytree(fleet.path, tmp_path / "whole")
    run("forget", whole, GONE)
    for number in count(0, 3):  # it meets both of a write's two syncs, by turns
        cut = shutil.copytree(fleet.path, tmp_path / f"cut-{number}")
        with pytest.MonkeyPatch.context() as patch:
            failing_fsync(patch, number, PowerCut())
            try:
                run("forget", cut, GONE)
                break
            except PowerCut:
                pass
        run("forget", cut, GONE)
        assert (holding(cut, road.lat[GONE]), naming(cut, GONE)) == (set(), [])
        for file in ("trials/0/events.jsonl", "trials/0/status.json", "reports/first/report.html"):
            assert (cut / file).read_bytes() == (whole / file).read_bytes()
    assert number > 20


def test_a_full_disk_is_named_and_loses_nothing(road, fleet):
    rounds = logged(fleet, "round")
    with pytest.MonkeyPatch.context() as patch:
        failing_fsync(patch, 0, OSError(28, "No space left on device"))
        assert "No space left" in run("forget", fleet.path, GONE, fails=True)
    run("forget", fleet.path, GONE)
    assert (holding(fleet.path, road.lat[GONE]), logged(fleet, "round")) == (set(), rounds)


@pytest.mark.parametrize("name", ["paused", "encoder", "0" * 16])
def test_a_car_named_like_one_of_the_fleets_own_keys_takes_none_along(fleet, name):
    run("pause", fleet.path)
    with fleet.store() as store:
        store.change({f"operator/revoked/{name}": b""})
        keys = set(store)
        run("forget", fleet.path, name)
        assert keys <= set(store)


@pytest.mark.parametrize(
    ("name", "record", "kept"),
    [
        ("a", {"event": "new", "vehicle": "a"}, None),
        (
            "a",
            {"cars": ["a", "b"], "by": {"a": 1, "b": {"via": "a"}}},
            {"cars": ["b"], "by": {"b": {"via": None}}},
        ),
        ("a", {"reason": "a second update, from a"}, {"reason": "a second update, from a forgotten car"}),
        ("a", {"reasons": {"a, which is revoked": 2}}, {"reasons": {"a forgotten car, which is revoked": 2}}),
        ("a", {"revoked": ["a"], "missed": {"late": []}}, {"revoked": ["a"], "missed": {"late": []}}),
        ("round", {"event": "round", "round": 3}, {"event": "round", "round": 3}),
        ("speed", {"accuracy": {"speed": 1}}, {"accuracy": {"speed": 1}}),
    ],
)
def test_a_car_is_found_by_value_in_any_event(name, record, kept):
    assert Eraser([name]).record(record) == kept


@pytest.mark.long
def test_a_running_fleet_forgets_a_car_that_goes_on_calling(tmp_path):
    lat, port = {GONE: 44.123456, "car-2": 45.654321}, free_port()

    def dashboard():
        with urlopen(f"http://127.0.0.1:{port}/state.json") as answer:
            return answer.read().decode()

    with LocalFleet(tmp_path, load_model(str(DIGITS_MODEL), 0)) as local:
        fleet = local.fleet
        quick = {"rounds.min_interval_s": 1, "rounds.min_vehicles": 1, "training.steps": 1}
        local.start_epc(quick | {"share_positions": True, "dashboard.port": port})
        for name in lat:
            local.add_car(name, {"digits": load_digits()["digits"].train})
            local.start_car(name, {"position.source": f"fixed:{lat[name]},11.3", "v2v.link": "off"})
        local.wait_until(lambda: local.epc_status()["vehicles"][GONE]["updates_counted"], "an update")
        local.wait_until(lambda: "logs/events.jsonl" in holding(fleet.path, lat[GONE]), "a logged position")
        assert "state.db-wal" in holding(fleet.path, lat[GONE]) and GONE in dashboard()

        run("revoke", fleet.path, GONE)
        run("forget", fleet.path, GONE)
        assert holding(fleet.path, lat[GONE]) == set()
        number = local.epc_status()["round"]
        local.wait_until(lambda: local.epc_status()["round"] >= number + 2, "rounds to go on")
        local.wait_until(lambda: logged(fleet, "turned_away"), "the car to call again")
        shown, audited = dashboard(), run("audit", fleet.path)
        assert local.stop(EPC) == 0
    rounds = [each["round"] for each in json.loads(shown)["rounds"]]
    assert "car-2" in audited and "erased by `forget`" in audited and GONE not in audited
    assert GONE not in shown and rounds == list(range(1, len(rounds) + 1)) and len(rounds) > number
    assert (holding(fleet.path, lat[GONE]), naming(fleet.path, GONE)) == (set(), [])
    assert {"state.db", "logs/events.jsonl"} <= holding(fleet.path, lat["car-2"])
    counted = [(each["vehicle"], each["base"]) for each in logged(fleet, "update_counted")]
    assert len(set(counted)) == len(counted) == fleet_status(fleet)["vehicles"]["car-2"]["updates_counted"]
