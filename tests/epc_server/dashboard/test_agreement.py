"""Status, the dashboard, the metrics, the report and its CSV files show the same figures."""

import csv
import json
from contextlib import contextmanager
from urllib.request import urlopen

import pytest
from click.testing import CliRunner
from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

from epc_server.cli import main as epc_server
from epc_server.core.commands import Restart, SetPolicy
from epc_server.dashboard import state
from epc_server.dashboard.serving import serve_dashboard
from epc_server.folder.dashboard_settings import DashboardSettings
from epc_server.report import analyse, read_events
from epc_server.report.wording import size
from fleetlink.config.model_spec import ModelSpec, TaskSpec
from fleetlink.io.files import sole_use
from fleetlink.protocol.jobs import TrainResult
from fleetlink.protocol.messages import LINKS
from fleetlink.protocol.serving import Score, Served
from tests.support import browser
from tests.support.recorded_road import RecordedRoad
from tests.support.road import policy, random_step

pytestmark = pytest.mark.long

COLUMNS = {
    "signs": "reported",
    "road": "reported_miou",
    "steering": "reported_rmse",
    "lanes": "reported_lane_offset",
}
MODEL = ModelSpec("four", dict.fromkeys(COLUMNS, TaskSpec(classes=("a", "b"))))


def scoring_step(name, job):
    """The cars' errors are 1, 2 and 3 times this one, so their mean is twice it."""
    error = (1 + "abc".index(name)) * 0.25 / (1 + job.step)
    scores = {
        "signs": Score(50, 1 - error),
        "road": Score.of(50, "mIoU", 0.8 - error, True),
        "steering": Score(50, None, error / 2, "RMSE", error),
        "lanes": Score.of(50, "Lane offset", 100 * error, False),
    }
    served = {task: Served(job.round, "accepted", score=each, approves=True) for task, each in scores.items()}
    return TrainResult(random_step(name, job).parts, scores, served=served)


def operator(road, command, *arguments):
    line = [command, str(road.fleet.path), *map(str, arguments)]
    return CliRunner().invoke(epc_server, line, catch_exceptions=False).output


@contextmanager
def watched(road):
    with (
        sole_use(road.fleet.path, "EPC"),
        serve_dashboard(road.fleet, DashboardSettings(port=0)) as where,
        browser.opened(where["url"]) as page,
    ):
        yield where["url"], page


@pytest.fixture
def road(tmp_path, monkeypatch):
    monkeypatch.setattr(state, "FRESH_S", 0)
    monkeypatch.setattr(state, "CPU_SHARE", 1000)
    road = RecordedRoad(tmp_path, {"rounds.min_vehicles": 3}, MODEL, scoring_step)
    for index, name in enumerate("abc"):
        road.enrol(name, 20 * index)
    road.train_s |= {"b": 5, "c": 5}
    return road


def reloaded(page):
    page.reload()
    page.wait_for_selector(".tile")
    return page


def tiles(page):
    lines = (tile.splitlines() for tile in page.locator(".tile").all_inner_texts())
    return {name.partition(",")[0]: tuple(rest) for name, *rest in lines}


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def metrics(url):
    with urlopen(url + "metrics") as answer:
        families = text_string_to_metric_families(answer.read().decode())
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def agreed_status(road, url, page, out):
    status, text = json.loads(operator(road, "status", "--json")), operator(road, "status")
    operator(road, "report", "--out", out)
    summary, rounds = json.loads((out / "summary.json").read_text()), rows(out / "rounds.csv")
    live, scraped = tiles(reloaded(page)), metrics(url)
    shown = page.evaluate("state")
    report = page.context.browser.new_page()
    report.goto((out / "report.html").as_uri())
    printed, (curves, stories) = tiles(report), report.evaluate("[data.scores, data.stories]")
    report.close()

    assert summary["scores"] == status["scores"]
    for task, score in status["scores"].items():
        value, column, key = score["value"], COLUMNS[task], COLUMNS[task].removeprefix("reported")[1:]
        assert f"{task}: round {score['round']} scores {score['text']} on" in text
        assert live[task] == printed[task] == (score["text"].split()[-1], score["basis"])
        assert scraped["epc_score", key or "accuracy", task] == summary["tasks"][task][column] == value
        assert (scraped["epc_score_round", task], scraped["epc_score_cars", task]) == (score["round"], 3)
        curve = [[each["round"], each["value"]] for each in shown["curves"][task]]
        assert curve == [point[:2] for point in curves[task]["curves"][0]["points"]]
        assert curve[-1] == [score["round"], value]
        cells = {int(row["round"]): float(cell) for row in rounds if (cell := row[f"{task}_{column}"])}
        assert cells[max(cells)] == cells[score["round"]] == pytest.approx(value, abs=1e-5)

    for row in rows(out / "cars.csv"):
        name, car = row["vehicle"], status["vehicles"][row["vehicle"]]
        with urlopen(f"{url}car.json?name={name}") as answer:
            story = json.load(answer)
        for key in ("served", "scores", "counted", "why_missed"):
            assert story[key] == stories[name][key]
        assert (
            story["bytes"][-1][1:] == stories[name]["bytes"][-1][1:] == [car["bytes"][link] for link in LINKS]
        )
        assert story["counted"][-1][1] == car["updates_counted"]
        assert story["served"]["road"][-1][1] == car["served"]["road"]["round"]
        assert story["roles"][-1][1:] == stories[name]["roles"][-1][1:] == [car["role"], car["head"]]
        for key in ("updates_counted", "updates_trained"):
            assert int(row[key]) == car[key] == scraped[f"epc_vehicle_{key}_total", name]
        for link in LINKS:
            assert int(row[f"{link}_bytes"]) == car["bytes"][link]
            assert car["bytes"][link] == scraped["epc_vehicle_link_bytes_total", link, name]
    assert live["Updates counted"][0] == printed["Updates counted"][0] == str(summary["updates"]["counted"])
    assert printed["Updates counted"][1].startswith(live["Updates counted"][1])
    assert live["Cellular"] == printed["Cellular"]
    assert size(summary["bytes"]["v2v"]) in live["Cellular"][1]
    for link in LINKS:
        sent = [int(row[f"{link}_bytes"]) for row in rounds]
        assert sum(sent) == summary["bytes"][link]
        assert [each["bytes"][link] for each in shown["rounds"][:-1]] == sent[:-1]
    return status


def test_every_figure_is_the_same_everywhere_and_begins_again_with_a_trial(road, tmp_path):
    with watched(road) as (url, page):
        road.drive(53)  # only the quick car has scored the newest version
        status = agreed_status(road, url, page, tmp_path / "report")
        assert (status["round"], status["vehicles"]["a"]["scored_round"]) == (5, 5)
        assert status["scores"]["steering"].items() >= {"round": 4, "cars": 3, "text": "RMSE 0.1"}.items()
        assert page.locator("#scores svg").count() == 3
        v2v = [each["bytes"]["v2v"] for each in page.evaluate("state.rounds")[1:-1]]
        assert v2v == pytest.approx([3 * 300 * 10] * 3, rel=0.2)
        page.screenshot(path=tmp_path / "learning.png", full_page=True)

        road.tell("epc", Restart(road["epc"].replica.encoder, 0, new_trial=True))
        road.drive(0)
        fresh = tiles(reloaded(page))
        assert (fresh["Updates counted"], fresh["Cellular"][0]) == (("0", "of 0 trained"), "0 B")
        assert fresh["road"][1] == "no car has scored it"
        assert not [key for key in metrics(url) if key[0] in ("epc_score", "epc_vehicle_score")]

        road.drive(20)
        road.stop("c", cleanly=False)
        road.start("c")
        road.drive(28)
        status = agreed_status(road, url, page, tmp_path / "report")
        assert {car["updates_counted"] for car in status["vehicles"].values()} == {status["step"]}
        assert "refused" not in page.inner_text("body")


def test_faults_rollbacks_and_releases_are_marked_on_both_pages(road, tmp_path):
    road.drive(25)
    pick = road["epc"].replica.version.pick
    road.tell("epc", SetPolicy(replace(road.policy, releases={"b": pick})))
    road.drive(10)
    road.tell("epc", Restart(road["epc"].replica.encoder, 0, new_trial=False))
    road.drive(10)
    road.tell("epc", SetPolicy(road.policy))
    road.stop("epc", cleanly=False)
    road.start("epc")
    road.drive(15)
    operator(road, "report", "--out", tmp_path / "report")
    with watched(road) as (_, page):
        marks = reloaded(page).evaluate("state.marks")
        assert page.locator("#rounds .marks line").count() == 4
    assert [(mark["kind"], mark["text"]) for mark in sorted(marks, key=lambda mark: mark["t"])] == [
        ("release", "b: round 2 was released"),
        ("rollback", "version 4: rollback"),
        ("release", "b: the release was lifted"),
        ("fault", "the EPC started again"),
    ]
    assert analyse(read_events(tmp_path / "report/events.jsonl")).marks.for_page() == marks


def test_each_state_looks_like_itself_and_names_its_cause(road, tmp_path):
    def shows(word, cause):
        assert reloaded(page).inner_text("#live") == word
        assert cause in page.inner_text("#trouble") and page.is_visible("#trouble") == bool(cause)
        line = operator(road, "status").splitlines()[1]
        assert line.startswith(word) and cause in line
        assert metrics(url)["epc_state", word] == 1
        page.screenshot(path=tmp_path / f"{word}.png", full_page=True)

    with watched(road) as (url, page):
        road.drive(25)
        shows("learning", "")
        road.stop("c", cleanly=False)
        road.drive(100)
        shows("stalled", "at least 3 cars (rounds.min_vehicles); 2 so far. c: ")
        assert "The last round closed" in page.inner_text("#trouble")
        assert "the open round" in page.inner_text("#missed")
        operator(road, "report", "--out", tmp_path / "report")
        assert "was stalled when the log ends" in (tmp_path / "report/report.html").read_text()
        road.start("c")
        road.drive(20)
        shows("learning", "")
        road.tell("epc", SetPolicy(replace(road.policy, paused=True)))
        road.drive(100)
        shows("paused", "epc-server resume")
        road.tell("epc", SetPolicy(policy({"rounds.stop_at": 2}, MODEL)))
        road.drive(2)
        shows("finished", "rounds.stop_at = 2")
        road.disconnect("epc")
        road.drive(2)
        shows("unreachable", "no connection to the broker")
