"""The report of a drive with the real cores, in a browser."""

import csv
from xml.etree import ElementTree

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
            fault = {"event": "fault", "what": "power_off", "vehicle": road.cut_head}
            road.log.append({"t": road.now_s, "node": "_bench", **fault})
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
            assert page.locator(f"{chart} [aria-label] :is(path, rect)").count() > 0
        page.fill("#time", "0")
        assert (page.inner_text("#in-view"), browser.coloured_pixels(page)) == ("Cars: 4. Clusters: 0.", 0)
        page.fill("#time", "30")
        assert page.inner_text("#in-view") == "Cars: 4. Clusters: 1."
        assert browser.coloured_pixels(page) > 100
        page.select_option("#speed", "64")
        page.click("#play")
        page.wait_for_selector("#clock:has-text('0:00:59')")
        assert page.inner_text("#in-view") == "Cars: 3. Clusters: 1."


def saved(page, chart, kind):
    with page.expect_download() as download:
        page.click(f"{chart} button:text('{kind}')")
    return download.value.path().read_text()


def test_charts_save_and_a_cars_story_opens_by_map_and_keyboard(road, tmp_path):
    run = analyse(road.log)
    with browser.opened(write_report(run, tmp_path).as_uri()) as page:
        [(_, axis, metric), *points] = csv.reader(saved(page, "[data-task=signs]", "CSV").splitlines())
        curve = {number: mean for number, (mean, _) in run.scores.by_task["signs"][0].points.items()}
        assert (axis, metric) == ("round", "accuracy")
        assert {int(number): float(value) for _, number, value in points} == curve
        picture = saved(page, "[data-task=signs]", "SVG")
        texts = set(ElementTree.fromstring(picture).itertext())
        assert {"round", "accuracy", "reported accuracy", "fault", "20%"} <= texts and "0%" not in texts
        assert "var(" not in picture

        page.focus("[data-task=signs] .plot")
        page.keyboard.press("Home")
        page.keyboard.press("ArrowRight")
        assert page.inner_text(".tip") == "round 1\nreported accuracy: 60.0%, 4 cars"

        page.click(f"#time-marks [aria-label='0:00:35 {road.cut_head}: power_off']")
        assert page.inner_text("#in-view").startswith("Cars: 3.")
        for _ in range(8):
            page.press("#map", "-")
        page.click("#map")
        listed = page.locator("#picked li").all_inner_texts()
        assert sorted(line[0] for line in listed) == list("abcd")
        fix = road.cars["a"][2]
        assert all(f"at {fix.lat:.5f}°N {fix.lon:.1f}" in line for line in listed)
        page.press("#picked li:has-text('away, last seen at 0:00:35') button", "Enter")
        assert page.inner_text("#story-name") == road.cut_head
        roles = csv.reader(saved(page, "#story .card:first-child", "CSV").splitlines())
        assert [role for _, _, role in roles][-3:] == ["head", *["off, or not heard"] * 2]


def test_on_a4_and_on_a_phone_nothing_is_cut_off(tmp_path):
    cars = {f"vehicle-{number}": {"own_mix": 0.5, "all_class": 0.5} for number in range(40)}
    scored = {"t": 0, "node": "_bench", "round": 1, "final": True, "cars": cars} | cars["vehicle-0"]
    log = [scored | {"event": event, "task": task} for event in ("test", "test_alone") for task in "abcde"]
    with browser.opened(write_report(analyse(log), tmp_path).as_uri(), width=390) as page:
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        page.set_viewport_size({"width": 703, "height": 1032})  # A4 less its margins
        page.emulate_media(media="print")
        overflowing = """[...document.querySelectorAll("html, .card, .scroll")].filter((box) =>
            box.scrollWidth > box.clientWidth
            || (box.matches(".scroll") && box.scrollHeight > box.clientHeight))"""
        assert page.evaluate(f"{overflowing}.length") == 0
        assert page.evaluate("getComputedStyle(document.querySelector('.bar i')).printColorAdjust") == "exact"
