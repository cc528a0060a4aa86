"""The report of a drive with the real cores, in a browser."""

import csv

import pytest

from epc_server.report import analyse, write_report
from fleetlink.protocol.jobs import TrainResult
from fleetlink.protocol.serving import Score
from tests.support import browser
from tests.support.road import Road, random_step

MARKUP = "</script><img src=x onerror=alert(1)>"


def scoring_step(name, job):
    return TrainResult(random_step(name, job).parts, {"signs": Score(50, 1 - 0.8 / (1 + job.round))})


@pytest.fixture(scope="module")
def road():
    road = Road(train=scoring_step)
    for index, name in enumerate("abcd"):
        road.add(name, 20 * index)
    for second in range(60):
        if second == 35:
            road.cut_head = next(name for name, role in road.roles().items() if role == "CH")
            road.stop(road.cut_head)
            road.log.append({"t": road.now_s, "node": road.cut_head, "event": "power", "on": False})
        for index, name in enumerate("abcd"):
            road.place(name, 20 * index + 10 * second)
            fix = road.cars[name][2]
            road.log.append(
                {"t": road.now_s, "node": name, "event": "position", "lat": fix.lat, "lon": fix.lon}
            )
        road.run(1)
    road.log.append({"t": road.now_s, "node": "_bench", "event": "fault", "what": MARKUP})
    road.log.append({"t": road.now_s, "node": "_bench", "event": "run", "title": MARKUP, "seed": 7})
    road.log.append(
        {
            "t": 60,
            "node": "epc",
            "event": "scores",
            "vehicle": "a",
            "round": 1,
            "tasks": {MARKUP: {"samples": 9, "error": 2}},
        }
    )
    return road


def test_the_tables_agree_with_the_epcs_own_books(road, tmp_path):
    run = analyse(road.log)
    write_report(run, tmp_path)
    cars = csv.DictReader((tmp_path / "cars.csv").read_text().splitlines())
    books = {name: road["epc"].roster.account(name).updates_counted for name in road["epc"].roster.enrolled}
    assert {car["vehicle"]: int(car["updates_counted"]) for car in cars} == books
    rounds = list(csv.DictReader((tmp_path / "rounds.csv").read_text().splitlines()))
    assert rounds[-1]["encoder_sha256"] == road["epc"].replica.version.sha256.hex()
    assert sum(int(row["updates_counted"]) for row in rounds) == sum(books.values())
    assert float(rounds[0]["signs_reported"]) == 0.6
    assert run.unreadable_lines == 0
    assert run.figures()["clusters"]["recovery_s"]["count"] == 3


def test_the_page_plays_the_drive_without_a_network(road, tmp_path):
    with browser.opened(write_report(analyse(road.log), tmp_path).as_uri()) as page:
        assert page.inner_text("h1") == MARKUP
        assert page.locator("img").count() == 0
        for chart in ("[data-task=signs]", "#rounds", "#roles", "#sizes", "#lifetimes"):
            assert page.locator(f"{chart} :is(path, rect)").count() > 0
        page.fill("#time", "0")
        assert (page.inner_text("#in-view"), browser.coloured_pixels(page)) == ("Cars: 4. Clusters: 0.", 0)
        page.fill("#time", "30")
        assert page.inner_text("#in-view") == "Cars: 4. Clusters: 1."
        assert browser.coloured_pixels(page) > 100
        page.select_option("#speed", "64")
        page.click("#play")
        page.wait_for_selector("#clock:has-text('0:00:59')")
        assert page.inner_text("#in-view") == "Cars: 3. Clusters: 1."
