import re
from datetime import datetime, timedelta

import numpy as np
import pytest
from msgspec.structs import replace

from agent.samples import read_inputs, read_labelled
from agent.samples.store.sample_store import SampleStore
from fleetlink.errors import UserError
from tests.agent.samples.tasks import GRIP, ROAD, SPEED
from tests.support import needs

CLEAN = "a,b,c,label\n1.5,-2,1234.5,dry\n0.25,3,4,wet\n"
X = [[1.5, -2, 1234.5], [0.25, 3, 4]]
SAVED_AS = {
    "clean": CLEAN,
    "utf-16": CLEAN.encode("utf-16"),
    "windows": ("\ufeff" + CLEAN.replace("\n", "\r\n")).encode(),
    "windows-1252 header": CLEAN.replace("a,b", "°C,b").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "german": "sep=;\na;b;c;label\n1,5;−2;1.234,5;Dry\n0,25;3;4;WET\n",
    "quoted": '"a", "b", "c", "Label"\n"1.5", "-2", "1,234.5", "dry"\n"0.25", "3", "4", "wet"\n',
    "title and empty rows": "Road test 7,,,\n,,,\n\n" + CLEAN.replace("dry\n", "dry,\n,,,\n"),
    "label first, with times": "Class,Time (s),a,b,c\n0,0.1,1.5,-2,1234.5\n1,0.2,0.25,3,4\n",
    "pandas": ",0,1,2,y\n0,1.5,-2,1234.5,0.0\n1,0.25,3,4,1.0\n",
    "numpy": "1.5e+00 -2.0e+00 1.2345e+03 0.0e+00\n2.5e-01 3.0e+00 4.0e+00 1.0e+00\n",
    "no header": CLEAN.partition("\n")[2],
    "axes": CLEAN.replace("a,b,c,label", "x,y,z,surface"),
    "notes": "a,b,c,label,note\n1.5,-2,1234.5,dry,speed bump\n0.25,3,4,wet\n",
    "facts above": "car,7,day,2\n" + CLEAN,
    "header as a comment": "# made by np.savetxt\n# " + CLEAN,
    "row of units": CLEAN.replace("label\n", "label\nm/s²,°C,kg,\n"),
    "aligned with spaces": "   a    b       c  label\n 1.5   -2  1234.5  dry\n0.25    3       4  wet\n",
    "NULs after a power cut": CLEAN + "\0" * 4099,
    "NULs in utf-16": (CLEAN + "\0" * 33).encode("utf-16"),
    "DOS end mark": CLEAN + "\x1a",
    "two files joined": CLEAN.replace("dry\n", "dry\na,b,c,label\n"),
}


@pytest.fixture
def csv(tmp_path):
    def write(content, name="a.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(csv, way):
    x, y, _ = read_labelled(csv(SAVED_AS[way]), ROAD)
    assert (x.tolist(), y.tolist()) == (X, [0, 1])
    assert next(read_inputs(csv(SAVED_AS[way]), ROAD)).tolist() == X


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN + "1,2,three,dry\n", "line 4: 'three' is not a number"),
        (CLEAN + "1,2,3,icy\n", "line 4: 'icy' is not a class"),
        (CLEAN + "1,5,2,3,dry\n", "line 4 has 5 values"),
        ('a,b,c,label\n"1,234",2,3,dry\n', "may mark decimals or thousands"),
        ("a;b;c;label\n1,5;2,5;3.5;dry\n", "decimal mark ','"),
        ("a,b,label\n1,2,dry\n", "takes 3 input columns.* has 2"),
        ("a,b,c,label\n", "holds no samples"),
        ("", "holds no samples"),
        (b"PK\3\4\x14\0\0\0" * 9, "not a text file"),
        pytest.param("1," * 600_000, "over the limit", id="long line"),
    ],
)
def test_a_bad_table_is_explained(csv, content, cause):
    with pytest.raises(UserError, match=cause):
        read_labelled(csv(content), ROAD)


def test_rows_with_missing_values_are_reported(csv, add_data):
    file = csv(CLEAN + "1,,3,dry\n1,2,NaN,wet\n1,2")
    assert "Skipped 3 with a missing value (first: line 4)." in add_data("road", file).output
    with pytest.raises(UserError, match="line 4 lacks a value"):
        list(read_inputs(file, ROAD))


@pytest.mark.parametrize("cell", ["inf", "-Infinity", "∞", "#DIV/0!", "#WERT!", "Err:502", "1.#INF", "1e99"])
def test_a_cell_that_holds_an_error_costs_only_its_row(csv, add_data, cell):
    output = add_data("road", csv(f"{CLEAN}{cell},2,3,dry\n")).output
    assert "Added 2 samples" in output and "Skipped 1 with a missing value (line 4)" in output


@pytest.mark.parametrize("header", ["a,b,c,label\n", ""])
def test_a_class_may_be_called_as_a_missing_value_is(csv, header):
    spec = replace(ROAD, classes=("none", "NA", "ice"))
    assert read_labelled(csv(header + "1,2,3,None\n4,5,6,NA\n7,8,9,n/a\n"), spec).y.tolist() == [0, 1]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("plain_rows", [0, 7000])
def test_an_accent_survives_however_late_it_comes(csv, encoding, plain_rows):
    spec = replace(ROAD, classes=("dry", "Glätte", "snø"))
    text = "a,b,c,label\n" + "1,2,3,dry\n" * plain_rows + "1,2,3,Glätte\n1,2,3,snø"
    assert read_labelled(csv(text.encode(encoding)), spec).y[-2:].tolist() == [1, 2]


def test_columns_are_matched_by_name_across_files_commands_and_predictions(csv, add_data, unit):
    first, turned = csv("x,y,z,label\n1,2,3,dry\n"), csv("label,Z,extra,X,Y\ndry,6,0,4,5\n", "b.csv")
    assert add_data("road", first, turned).output.splitlines()[1:3] == [
        "Columns of a.csv: inputs: x, y, z; target: label.",
        "Columns of b.csv: inputs: X, Y, Z; target: label; not used: extra.",
    ]
    add_data("road", csv("z,y,x,label\n9,8,7,wet\n"))
    other = csv("az,ay,ax,label\n12,11,10,wet\n")
    assert "so far are x, y, z, but here they would be az, ay, ax" in add_data("road", other).output
    assert "in that order" in add_data("road", turned, "--inputs", "z,y,x").output
    add_data("road", other, "--inputs", "ax,ay,az")
    store = SampleStore(unit.samples)
    assert store.snapshot("road", ROAD, "train").take(range(4)).ravel().tolist() == list(range(1, 13))
    assert next(read_inputs(turned, ROAD, input_names=store.columns("road", ROAD))).tolist() == [[4, 5, 6]]
    add_data("road", other, "--replace")
    assert store.columns("road", ROAD) == ("az", "ay", "ax")


@pytest.mark.parametrize(
    ("header", "cause", "options"),
    [
        ("a,b,c,d,label", "has 4: a, b, c, d.*--inputs", ["--inputs", "a,b,c"]),
        ("a,b,c,class,label", "--target, from: class, label", ["--target", "label", "--inputs", "1,2,3"]),
    ],
)
def test_too_many_candidates_are_listed_and_can_be_chosen_from(csv, add_data, unit, header, cause, options):
    file = csv(f"{header}\n1,2,3,0,1\n")
    assert re.search(cause, add_data("road", file).output)
    add_data("road", file, *options)
    samples = SampleStore(unit.samples).snapshot("road", ROAD, "train")
    assert (samples.take([0]).tolist(), samples.y.tolist()) == ([[1, 2, 3]], [1])


@pytest.mark.parametrize(
    ("names", "times"),
    [
        ("time", [0, 1, 60, 61, 62, 63, 64, 65]),
        ("t", [0, 0.01, 0.5, 0.51, 0.52, 0.53, 0.54, 0.55]),
        ("time", [7, 8, 0, 1, 2, 3, 4, 5]),
        (
            "time,seconds_elapsed",
            [f"{1_700_000_000 + n}000000000,{n}" for n in (0, 1, 9, 10, 11, 12, 13, 14)],
        ),
        ("date,time", [f"2024-03-0{1 + (n > 1)},12:00:0{n}" for n in range(8)]),
    ],
)
def test_a_window_crosses_no_gap_in_time(csv, add_data, names, times):
    file = csv(f"{names},bump,label\n" + "".join(f"{time},{n},dry\n" for n, time in enumerate(times)))
    assert read_labelled(file, ROAD).x.tolist() == [[2, 3, 4], [5, 6, 7]]
    assert "Skipped 2 rows before a gap" in add_data("road", file).output
    assert "gap" not in add_data("road", file, "--time", "none").output


def test_time_steps_become_windows_that_cross_no_change_of_label(csv):
    rows = "".join(f"{n},{n},{'dry' if n < 4 else 'wet'}\n" for n in range(8))
    x, y, _ = read_labelled(csv("time,bump,label\n" + rows), ROAD)
    assert (x.tolist(), y.tolist()) == ([[0, 1, 2], [4, 5, 6]], [0, 1])


def test_a_window_of_several_channels_takes_its_last_rows_targets(csv):
    x, y, _ = read_labelled(csv("x,y,z,target 1,target 2\n1,2,3,0,0\n4,5,6,7,8\n"), GRIP)
    assert (x.tolist(), y.tolist()) == ([[[1, 2, 3], [4, 5, 6]]], [[7, 8]])


def speed_log(header="time,speed_mps", time_text=None, factor=1.0, seconds=range(30)):
    start = datetime(2024, 1, 31, 23, 59, 50)
    times = [(start + timedelta(seconds=n)).strftime(time_text) if time_text else n for n in seconds]
    return "\n".join(
        [header, *(f"{time},{(5 + n / 2) * factor}" for time, n in zip(times, seconds, strict=True))]
    )


@pytest.mark.parametrize(
    "log",
    [
        speed_log(),
        speed_log("Time (s),Speed (km/h)", factor=3.6),
        speed_log("timestamp,speed_mph", "%Y-%m-%dT%H:%M:%SZ", 1 / 0.44704),
        speed_log("when,GPS speed [kn]", "%d/%m/%Y %I:%M:%S %p", 3600 / 1852),
        speed_log("date,clock,speed m/s", "%d.%m.%y,%H:%M:%S"),
        "Speed log,car A\n" + speed_log() + "\nTotal,367.5",
        speed_log(seconds=np.arange(0, 29.05, 0.1)),
    ],
    ids=lambda log: log.partition("\n")[0],
)
def test_a_speed_log_gives_the_same_windows_in_any_unit_and_across_midnight(csv, log):
    x, y, _ = read_labelled(csv(log), SPEED)
    np.testing.assert_allclose(x, 5 + (np.arange(6)[:, None] + np.arange(20)) / 2, rtol=1e-5)
    np.testing.assert_allclose(y[:, 0], x[:, -1] + 2.5, rtol=1e-5)
    assert len(next(read_inputs(csv(log), SPEED))) == 11


def log_of(header, row):
    """The drive of `speed_log`. `row` formats the second `n`, the speed `v` in m/s, and `k` in km/h."""
    return "".join([f"{header}\n", *(f"{row(n, 5 + n / 2, 18 + 1.8 * n)}\n" for n in range(30))])


LOGS = {
    "Avg speed (km/h),t,Vehicle speed (km/h)": lambda n, v, k: f"20,{n},{k}",
    "time,WindSpeed m/s,speed_limit_kmh,engine speed,speed_mps": lambda n, v, k: f"{n},3,50,900,{v}",
    "time,speed_kmh,speed_mps": lambda n, v, k: f"{n},{k},{v}",
    "time,Speed (GPS)(km/h),Speed (OBD)(km/h)": lambda n, v, k: f"{n},-,{k}",
    "time,Speed (Metres per second)": lambda n, v, k: f"{n},{v}",
    "time,speed [km/hr] (GPS)": lambda n, v, k: f"{n},{k}",
    "time,velocity (m s-1)": lambda n, v, k: f"{n},{v}",
    "time,speed\nms,km/h": lambda n, v, k: f"{n * 1000},{k}",
    "# time speed_mps": lambda n, v, k: f"{n} {v}",
    "%time,speed_mps": lambda n, v, k: f"{1_700_000_000 + n}000000000,{v}",
    "timestamp,speed_mps": lambda n, v, k: f"{1_700_000_000 + n}000000,{v}",
    "Time (µs),speed_mps": lambda n, v, k: f"{n}000000,{v}",
    "millis,speed_mps": lambda n, v, k: f"{n}000,{v}",
    "datetime,speed_mps": lambda n, v, k: f"{45000.9999 + n / 86400:.8f},{v}",
    "utc_seconds,speed_mps": lambda n, v, k: f"{45000 + n},{v}",
    "started,seconds,speed_mps": lambda n, v, k: f"12:00:00,{n},{v}",
}


@pytest.mark.parametrize("header", LOGS)
def test_the_cars_speed_and_the_time_are_found_whatever_stands_beside_them(csv, header):
    y = read_labelled(csv(log_of(header, LOGS[header])), SPEED).y
    np.testing.assert_allclose(y[:, 0], 17 + np.arange(6) / 2, rtol=1e-5)


@pytest.mark.parametrize(
    ("header", "cause", "options"),
    [
        ("time,GPS speed km/h,OBD speed km/h", "GPS speed km/h, OBD speed km/h.*--speed", ["--speed", 3]),
        ("time,speed_kmh,speed_kmh", "--speed", ["--speed", 3]),
        ("time,rpm,max_speed_kmh", "max_speed_kmh.*--speed", ["--speed", "Max speed (kmh)"]),
        ("time,wind_speed_kmh,speed", "speed has no unit.*--speed-unit", ["--speed-unit", "kmh"]),
        ("Zeit,rpm,speed_kmh", "Zeit, rpm, speed_kmh.*--time", ["--time", "zeit"]),
    ],
)
def test_an_open_question_is_refused_with_the_option_that_answers_it(csv, add_data, header, cause, options):
    file = csv(log_of(header, lambda n, v, k: f"{n},1,{k}"))
    assert re.search(cause, add_data("speed", file).output)
    assert "Added 6 samples" in add_data("speed", file, *options).output


@pytest.mark.parametrize(
    ("header", "row", "tail"),
    [
        ("time,speed_kmh,rpm", lambda n, v, k: f"{n},{k:.2f},900", "30,7"),
        ("time,speed_kmh,rpm", lambda n, v, k: f"{n},{k:.2f},900", "30,7\n"),
        ("time,speed_kmh", lambda n, v, k: f"{n},{k:.2f}", "30,7"),
        ("time,speed_kmh", lambda n, v, k: f"{n},{k:.0f}", "30,7"),
        ("time,speed_mps", lambda n, v, k: f"{n},{v}", "30,2"),
        ("time,speed_mps", lambda n, v, k: f"{n},{v:g}", "30,2" + "\0" * 3_000_000),
        ("speed_mps,time", lambda n, v, k: f"{v},12:00:{n:02}", "20.0,12:00:3"),
    ],
    ids=["fewer cells", "ended later", "decimals", "whole numbers", "shortest form", "NULs", "time"],
)
def test_a_row_that_a_power_loss_cut_off_is_skipped_and_counted(csv, add_data, header, row, tail):
    output = add_data("speed", csv(log_of(header, row) + tail)).output
    assert "Added 6 samples" in output and "Skipped 1 cut off, as by a power loss (line 32)" in output
    whole = log_of(header, row) + row(30, 20.0, 72.0)  # only its line break is missing
    assert len(read_labelled(csv(whole), SPEED).y) == 7


def test_a_label_that_was_cut_off_refuses_nothing_else(csv):
    rows = "".join(f"{n},0,0,wet\n" for n in range(6))
    assert len(read_labelled(csv(f"a,b,c,label\n{rows}9,0,0,we"), ROAD).y) == 6


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (speed_log("time,speed"), "speed has no unit"),
        (speed_log("lap,speed_mps"), "no times"),
        (speed_log(time_text="%d/%m/%Y %H:%M"), "no times"),
        (speed_log(seconds=range(0, 150, 5)), "free of gaps over 2.5 s"),
        (speed_log(seconds=range(0, 200, 100)), "100 s apart by time in s. If that unit is wrong"),
    ],
    ids=["unit", "time", "minutes", "gaps", "milliseconds"],
)
def test_an_unclear_speed_log_is_explained(csv, log, cause):
    with pytest.raises(UserError, match=cause):
        read_labelled(csv(log), SPEED)


def test_a_folder_of_logs_may_hold_a_short_one(csv, tmp_path):
    csv(speed_log(), "monday.csv")
    csv(speed_log(seconds=range(5)), "tuesday.csv")
    assert len(read_labelled(tmp_path, SPEED).y) == 6


def test_a_real_speed_log():
    [file] = needs.data("speed_cmap/native_sample").rglob("*.csv")
    speeds = np.loadtxt(file, delimiter=",", skiprows=1, usecols=3) * 0.44704
    np.testing.assert_allclose(read_labelled(file, SPEED).y[:, 0], speeds[24:], rtol=1e-6)
