import gzip
import json
import threading
from itertools import islice

import can
import numpy as np
import pytest
from can.interfaces.virtual import VirtualBus
from click.testing import CliRunner

from agent.cli import main
from agent.sensors.canbus import bus
from agent.sensors.canbus.dbc import Dbc, Decoder
from agent.sensors.events import SensorError
from agent.sensors.settings import CanSettings
from tests.support import drives, needs

LOG = drives.log_lines(10, 0.5) + drives.log_lines(10.01, -0.25)
READ = [{"t": 10, "ANGLE": 0.5}, {"t": 10.01, "ANGLE": -0.25}]


def run(*arguments):
    return CliRunner().invoke(main, ["signals", *map(str, arguments)], catch_exceptions=False)


def lines(*arguments):
    result = run(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return [json.loads(line) for line in result.stdout.splitlines()]


def rav4(file, *names):
    folder = needs.data("can_rav4")
    return lines(folder / file, "--dbc", folder / "toyota_2017.dbc", "--signal", *names)


@pytest.fixture
def dbc(tmp_path):
    (tmp_path / "car.dbc").write_text(drives.DBC)
    return tmp_path / "car.dbc"


@pytest.fixture
def decoder(dbc):
    return Decoder(Dbc(dbc), ["STEERING.ANGLE"])


@pytest.mark.parametrize(
    ("expected", "names", "scale"),
    [
        ("steering_angle", ["STEER_ANGLE", "STEER_FRACTION"], 1),
        ("speed", [f"WHEEL_SPEED_{wheel}" for wheel in ("FL", "FR", "RL", "RR")], 1 / 4 / 3.6),
    ],
)
def test_a_real_car_reads_as_its_recorders_decoded_it(expected, names, scale):
    found = [(line["t"], scale * sum(line[name] for name in names)) for line in rav4("rav4.log", *names)]
    wanted = np.loadtxt(needs.data(f"can_rav4/expected_{expected}.csv"), delimiter=",", skiprows=1)
    np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-4)


@pytest.mark.parametrize("suffix", ["asc", "blf"])
def test_vectors_formats_give_the_same(suffix):
    found = rav4(f"rav4_first5s.{suffix}", "STEER_ANGLE", "STEER_FRACTION")
    found = np.array([(line["t"], line["STEER_ANGLE"] + line["STEER_FRACTION"]) for line in found])
    wanted = np.loadtxt(needs.data("can_rav4/expected_steering_angle.csv"), delimiter=",", skiprows=1)
    wanted = wanted[wanted[:, 0] < wanted[0, 0] + 4.9999]
    np.testing.assert_allclose(found - (found[0, 0], 0), wanted - (wanted[0, 0], 0), atol=1e-4)


def test_a_blf_that_is_cut_off_is_read_and_named(tmp_path):
    folder = needs.data("can_rav4")
    (tmp_path / "a.blf").write_bytes((folder / "rav4_first5s.blf").read_bytes()[:30_000])
    result = run(tmp_path / "a.blf", "--dbc", folder / "toyota_2017.dbc", "--signal", "SPEED")
    assert "SPEED 29.38" in result.stdout and "cut off" in result.stderr


@pytest.mark.parametrize("file", ["rav4.log", "rav4_first5s.asc", "rav4_first5s.blf"])
def test_a_real_cars_steering_angle_is_the_sensors_and_not_its_empty_copy(file):
    meant = [line["STEER_ANGLE_SENSOR.STEER_ANGLE"] for line in rav4(file, "STEER_ANGLE_SENSOR.STEER_ANGLE")]
    for more in ([], ["--signal", "STEER_TORQUE_EPS"]):  # which is in the copy's message
        assert [
            line["STEER_ANGLE"] for line in rav4(file, "STEER_ANGLE", *more) if "STEER_ANGLE" in line
        ] == meant


def test_a_name_that_two_messages_have_is_the_one_in_the_log_or_else_not_guessed(tmp_path, dbc):
    dbc.write_text(f'{drives.DBC}\nBO_ 38 MOTOR: 2 XXX\n SG_ ANGLE : 0|16@1- (1,0) [0|0] "" XXX\n')
    command = (log := tmp_path / "a.log"), "--dbc", dbc, "--signal", "ANGLE"
    log.write_text(LOG)
    assert lines(*command) == READ
    assert "ANGLE is read from STEERING.ANGLE, not from MOTOR.ANGLE" in run(*command).stderr
    log.write_text(f"{LOG}(10.02) can1 026#0700\n")
    assert (result := run(*command)).exit_code == 1 and "write STEERING.ANGLE or MOTOR.ANGLE" in result.stderr
    assert lines(*command, "--channel", "can1") == [{"t": 10.02, "ANGLE": 7}]


@pytest.mark.parametrize("names", [["ANGLE", "SPEED"], ["ANGLE", "--signal", "SPEED"], ["ANGLE,SPEED"]])
def test_several_signals_are_named_in_any_usual_way(tmp_path, dbc, names):
    (tmp_path / "a.log").write_text(drives.log_lines(10, 0.5))
    assert lines(tmp_path / "a.log", "--dbc", dbc, "--signal", *names) == [READ[0], {"t": 10, "SPEED": 50}]


def test_a_multiplexed_signal_is_read_only_from_the_frames_that_carry_it(tmp_path, dbc):
    dbc.write_text(
        'BO_ 2147483905 PAGES: 3 XXX\n SG_ PAGE M : 0|8@1+ (1,0) [0|0] "" XXX\n'
        ' SG_ YAW m0 : 15|12@0- (0.5,1) [0|0] "" XXX\n SG_ FUEL m1 : 8|16@1+ (1,0) [0|0] "" XXX\n'
        'VAL_ 2147483905 PAGE 0 "motion" 1 "tank";\n'
    )
    frames = ["00000101#00FFC0", "00000101#010500", "00000101#070500", "101#000010"]
    (tmp_path / "a.log").write_text("".join(f"({t}.0) can0 {each}\n" for t, each in enumerate(frames)))
    found = lines(tmp_path / "a.log", "--dbc", dbc, "--signal", "YAW", "FUEL")
    assert found == [{"t": 0, "YAW": -1}, {"t": 1, "FUEL": 5}]


@pytest.mark.parametrize(
    "content",
    [
        LOG.lower().encode(),
        LOG.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        LOG.encode("utf-16"),
        gzip.compress(LOG.encode(), mtime=0),
        f"Monday's drive\n{LOG}(10.02) can0 025#R\n(10.03) can0 00000025#0000\n(10.04) can0 025#F4".encode(),
        b"base hex  timestamps absolute\n 10.0 1 25 Rx d 2 F4 01\n 10.01 1 25 Rx d 2 06 FF\n"
        b" 10.02 1 25 Rx d 2 06 F",
    ],
)
def test_a_log_as_people_save_it(tmp_path, dbc, content):
    (tmp_path / "log.txt").write_bytes(content)
    dbc.write_bytes(drives.DBC.replace("\n", "\r\n").encode("utf-8-sig"))
    assert lines(tmp_path / "log.txt", "--dbc", dbc, "--signal", "ANGLE") == READ


def test_what_is_left_out_of_a_log_is_counted(tmp_path, dbc):
    (tmp_path / "a.log").write_text(f"{LOG}(10.02) can0 025#F4\n(10.03) can0 02")
    said = run(tmp_path / "a.log", "--dbc", dbc, "--signal", "angle").stderr
    assert "1 CAN frames that do not fit the DBC" in said and "no CAN frame (line 6)" in said


@pytest.mark.parametrize(
    ("content", "signal", "cause"),
    [
        (LOG, "ANGEL", "no signal ANGEL. The nearest names: ANGLE"),
        ("", "ANGLE", "not a log"),
        ("  can0  025   [2]  F4 01\n", "ANGLE", "candump -l"),
        ("LOGG", "ANGLE", "damaged"),
        ("(1.0) can0 111#00\n", "ANGLE", "no STEERING message"),
        (LOG + drives.log_lines(2, 0), "ANGLE", "clock jumps back"),
        (LOG + LOG.replace("can0", "can1"), "ANGLE", "can0 and can1 both have the id 0x25"),
        ("base hex timestamps relative\n", "ANGLE", "relative timestamps"),
    ],
)
def test_a_wrong_log_or_name_is_explained(tmp_path, dbc, content, signal, cause):
    (tmp_path / "a.log").write_text(content)
    result = run(tmp_path / "a.log", "--dbc", dbc, "--signal", signal)
    assert result.exit_code == 1 and cause in result.stderr


def test_one_bus_of_several_is_chosen(tmp_path, dbc):
    (tmp_path / "a.log").write_text(LOG + drives.log_lines(10.02, 3).replace("can0", "can1"))
    assert lines(tmp_path / "a.log", "--dbc", dbc, "--signal", "ANGLE", "--channel", "can0") == READ


def test_it_hears_a_live_bus_and_never_sends(dbc, decoder, monkeypatch):
    senders, send, done = set(), VirtualBus.send, threading.Event()
    monkeypatch.setattr(VirtualBus, "send", lambda self, *given: (senders.add(self), send(self, *given)))
    with can.Bus("car", "virtual", ignore_config=True) as car:

        def drive():
            while not done.wait(0.01):
                car.send(can.Message(arbitration_id=37, is_extended_id=False, data=drives.angle_bytes(0.5)))

        (thread := threading.Thread(target=drive)).start()
        readings = bus.listen(CanSettings("can:virtual:car", str(dbc), stale_after_s=1), decoder)
        try:
            assert [each.values for each in islice(readings, 5)] == 5 * [{"STEERING.ANGLE": 0.5}]
        finally:
            done.set()
            thread.join()
        with pytest.raises(SensorError, match="no STEERING message for 1 s"):
            list(readings)
        assert senders == {car} and car.recv(0) is None


@pytest.mark.long
def test_a_serial_adapter_is_told_only_its_rate_to_listen_and_to_close(tmp_path, dbc, decoder):
    with drives.Adapter(tmp_path / "tty") as adapter:
        readings = bus.listen(CanSettings(adapter.source, str(dbc), bitrate=500_000), decoder)
        assert next(readings).values == {"STEERING.ANGLE": 0.25}
        readings.close()
    assert set(adapter.commands.split()) == {b"S6", b"L", b"C"}


def test_an_adapter_that_would_acknowledge_is_not_opened_unless_allowed(dbc, monkeypatch):
    opened = []
    monkeypatch.setattr(can, "Bus", lambda *given, **_: opened.append(given) or 1 / 0)
    assert "would acknowledge" in run("can:gs_usb:0", "--dbc", dbc, "--signal", "ANGLE").output and not opened
    run("can:gs_usb:0", "--dbc", dbc, "--signal", "ANGLE", "--may-acknowledge")
    assert opened == [(0, "gs_usb")]


@pytest.mark.parametrize(
    ("link", "active"),
    [
        ({"info_kind": "can", "info_data": {"ctrlmode": ["LISTEN-ONLY"]}}, False),
        ({"info_kind": "can", "info_data": {"state": "ERROR-ACTIVE"}}, True),
        ({"info_kind": "vcan"}, False),
        ({}, None),
    ],
)
def test_a_socketcan_links_mode_is_read_from_ip(tmp_path, monkeypatch, link, active):
    (tmp_path / "ip").write_text(f"#!/bin/sh\necho '{json.dumps([{'linkinfo': link}])}'")
    (tmp_path / "ip").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert bus.acknowledges("can:can0") is active
