"""`epc-server compare` on logs whose figures can be worked out by hand."""

import csv
import json
import struct

import pytest
from click.testing import CliRunner
from tensorboardX.proto.event_pb2 import Event

from epc_server.cli import main
from tests.support import browser

MARKUP = "<img src=x onerror=alert(1)>"


def trial(folder, first, round_s, accuracies, **settings):
    """Its versions go on from `first`. Each round takes 1,000 bytes up, and the error is 1 - accuracy."""
    log = [{"t": 100, "event": "run", "title": "fleet", "seed": 1, "settings": settings}]
    for done, accuracy in enumerate(accuracies):
        t, number = 100 + done * round_s, first + done
        counts = dict.fromkeys(("step", "seconds", "vehicles", "senders", "quorum"), 1)
        tasks = {
            "signs": {"samples": 9, "accuracy": accuracy},
            "angle": {"samples": 9, "error": 1 - accuracy},
        }
        log += [{"t": t, "event": "round", "round": number, "sha256": "", **counts}] * bool(done)
        log += [{"t": t, "event": "scores", "vehicle": "a", "round": number, "tasks": tasks}]
        log += [{"t": t, "event": "bytes", "node": "a", "cellular_up": 1000 * done}]
    folder.mkdir(parents=True)
    (folder / "events.jsonl").write_text("".join(json.dumps({"node": "epc"} | each) + "\n" for each in log))
    (folder / "summary.json").touch()
    return folder


@pytest.fixture
def trials(tmp_path):
    return [
        trial(tmp_path / "trials/0", 0, 10, [0.25, 0.5, 0.625, 0.75], codec="compact", steps=5),
        trial(tmp_path / "trials/1", 4, 30, [0.25, 0.75, 0.875], codec=MARKUP, steps=5),
    ]


def compare(*arguments):
    return CliRunner().invoke(main, ["compare", *map(str, arguments)], catch_exceptions=False)


def reached(out):
    rows = csv.DictReader((out / "reached.csv").read_text().splitlines())
    return {(r["task"], r["run"]): (r["goal"], r["round"], r["time_s"], r["cellular_bytes"]) for r in rows}


def test_each_trial_counts_from_its_own_start_to_the_best_score_that_all_reached(trials, tmp_path):
    assert (
        "trials/1: reported accuracy 87.5%; reached 75.0% in round 1"
        in compare(*trials, "--out", tmp_path).output
    )
    assert reached(tmp_path) == {
        ("angle", "trials/0"): ("0.25", "3", "30", "3000"),
        ("angle", "trials/1"): ("0.25", "1", "30", "1000"),
        ("signs", "trials/0"): ("0.75", "3", "30", "3000"),
        ("signs", "trials/1"): ("0.75", "1", "30", "1000"),
    }
    with browser.opened((tmp_path / "compare.html").as_uri()) as page:
        assert page.locator("#settings td").all_inner_texts() == ["codec", "compact", MARKUP]
        assert page.locator("[data-task=signs] [aria-label=line]").count() == 2 * 4


@pytest.mark.parametrize("goal", ["signs=0.8", "signs = 80%", "signs=0,8"])
def test_a_run_may_never_reach_a_chosen_score(trials, tmp_path, goal):
    compare(*trials, "--out", tmp_path, "--reach", goal)
    assert [reached(tmp_path)["signs", f"trials/{n}"][:2] for n in (0, 1)] == [("0.8", ""), ("0.8", "2")]


@pytest.mark.parametrize(
    ("goal", "why"),
    [
        ("signs=80", "from 0 to 1"),
        ("road=0.5", "angle, signs"),
        ("0.8", "not like"),
        ("signs=nan", "not like"),
    ],
)
def test_a_goal_that_makes_no_sense_is_refused(trials, tmp_path, goal, why):
    result = compare(*trials, "--out", tmp_path / "out", "--reach", goal)
    assert result.exit_code and why in result.output and not (tmp_path / "out").exists()


def test_a_bench_run_beside_a_trial_comes_with_a_warning(trials, tmp_path):
    figures = {"own_mix": 0.5, "all_class": 0.25}
    test = {"event": "test", "task": "signs", "round": 3, "final": True, "cars": {"a": figures}, **figures}
    log = [{"event": "run", "title": "alone"}, test]
    (trials[0] / "events.jsonl").write_text("\n".join(json.dumps({"t": 0, "node": "_b"} | e) for e in log))
    compare(*trials, "--out", tmp_path)
    assert reached(tmp_path)["signs", "trials/0"] == ("0.5", "3", "", "")
    assert reached(tmp_path)["signs", "trials/1"] == ("0.5", "1", "30", "1000")
    assert "different kinds of samples" in (tmp_path / "compare.html").read_text()


def test_a_folder_without_a_whole_run_is_named(trials, tmp_path):
    (trials[0] / "summary.json").unlink()
    assert "trials/0: The run has not finished." in compare(*trials, "--out", tmp_path / "out").output
    assert "holds no events.jsonl" in compare(tmp_path, "--out", tmp_path / "out").output
    (tmp_path / "events.jsonl").write_text("something else")
    assert "is not the log of a report" in compare(tmp_path, "--out", tmp_path / "out").output


def test_tensorboard_gets_one_file_for_a_run_however_often_it_is_written(trials, tmp_path):
    for _ in range(2):
        compare(*trials, "--out", tmp_path, "--tensorboard")
    [file] = (tmp_path / "tensorboard/trials/1").iterdir()
    rest, curve = file.read_bytes(), []
    while rest:  # a length, its checksum, an event, and its checksum
        (length,) = struct.unpack_from("<Q", rest)
        event, rest = Event.FromString(rest[12 : 12 + length]), rest[16 + length :]
        values = (each.simple_value for each in event.summary.value if each.tag == "signs/reported")
        curve += [(event.step, event.wall_time, value) for value in values]
    assert curve == [(0, 100, 0.25), (1, 130, 0.75), (2, 160, 0.875)]
