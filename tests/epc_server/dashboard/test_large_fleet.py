"""Status, the dashboard and the metrics of a fleet that is too large to list."""

import json
import signal
import time

import psutil
import pytest
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from epc_server.cli import main
from epc_server.core.roster import TWIN_PROBLEM
from epc_server.dashboard import reading
from epc_server.dashboard.live import LiveState
from epc_server.dashboard.serving import serve_dashboard
from epc_server.dashboard.state import Readings
from epc_server.folder import cars, listing
from epc_server.folder.dashboard_settings import DashboardSettings
from epc_server.folder.status import fleet_status
from hw_tests.benchmarks import watching
from hw_tests.chaos.kills import MODEL
from hw_tests.local_fleet import LocalFleet
from tests.support import browser

CARS = 1200
TWIN, HOT = "car997", [f"car{number}" for number in range(101, CARS, 101) if number != 1111]
UNHEARD = len(range(0, CARS, watching.UNHEARD_EVERY))


@pytest.fixture(scope="module")
def made_up(tmp_path_factory):
    fleet = LocalFleet(tmp_path_factory.mktemp("large"), MODEL).fleet
    watching.make_up(fleet, CARS)
    return fleet


@pytest.fixture
def fleet(made_up):
    with made_up.store() as store:  # they have just been heard
        store.change({f"report/{name}": value for name, (_, value) in store.rows_under("report/").items()})
    return made_up


def status(fleet, *options):
    result = CliRunner().invoke(main, ["status", str(fleet.path), *options], catch_exceptions=False)
    return json.loads(result.output) if "--json" in options else result.output.splitlines()


def listed(lines):
    return [line.split()[0] for line in lines if line.startswith("car") and line[3].isdigit()]


def readers():
    return [child for child in psutil.Process().children() if "epc_server.dashboard.live" in child.cmdline()]


def test_status_sums_up_and_lists_the_cars_in_trouble_first(fleet):
    lines = status(fleet)
    assert listed(lines)[: 1 + len(HOT)] == [TWIN, *sorted(HOT)] and len(listed(lines)) == listing.PAGE_CARS
    assert f"{CARS - UNHEARD:,} of {CARS:,} cars heard lately (problem 1, idle {len(HOT)}, away" in "".join(
        lines
    )
    assert f"{1:>9}  {TWIN_PROBLEM}" in lines and lines[-1].startswith("page 1 of 24")


def test_every_car_is_on_one_page_as_the_whole_status_has_it(fleet, monkeypatch):
    monkeypatch.setattr(cars, "age_s", lambda _: 1.0)
    whole = fleet_status(fleet)
    assert status(fleet, "--json") == whole and len(listed(status(fleet, "--all"))) == CARS
    monkeypatch.setattr(listing, "WHOLE_FOR_PROGRAMS", 1000)
    monkeypatch.setattr(listing, "PAGE_CARS", 500)
    pages = [status(fleet, "--json", *options) for options in ([], ["--page=2"], ["--page=99"])]
    assert [page["listed"] for page in pages] == [{"page": n, "pages": 3, "found": CARS} for n in (1, 2, 3)]
    assert sorted(each for page in pages for each in page["vehicles"]) == sorted(whole["vehicles"])
    assert all(whole["vehicles"][name] == car for page in pages for name, car in page["vehicles"].items())
    assert whole["summary"]["updates_counted"] == sum(
        car["updates_counted"] for car in whole["vehicles"].values()
    )


def test_a_car_is_found_by_its_name_or_its_reason(fleet):
    assert listed(status(fleet, "--find", " CAR1 "))[0] == "car1"
    assert listed(status(fleet, "--find", "cool down")) == sorted(HOT)
    assert status(fleet, "--find", "nobody")[-1] == "no car matches"


def test_the_metrics_of_a_very_large_fleet_name_no_car(fleet, monkeypatch):
    def samples():
        families = text_string_to_metric_families(Readings(fleet).answer("/metrics", {}).body.decode())
        return {(each.name, *each.labels.values()): each.value for kind in families for each in kind.samples}

    assert samples()["epc_vehicle_updates_counted_total", "car1"] == watching.ROUNDS
    monkeypatch.setattr(reading, "WHOLE_FOR_PROGRAMS", 1000)
    few = samples()
    assert not [key for key in few if "car1" in key] and len(few) < 60
    assert (few["epc_vehicles", "away"], few["epc_vehicles_enrolled",]) == (UNHEARD, CARS)


@pytest.mark.long
def test_another_process_reads_it_and_may_hang_or_die(fleet):
    live = LiveState(fleet)
    page = json.loads(live.answer("/state.json", {"find": "car101", "page": "x"}).body)
    assert page["order"][0] == "car101" and page["attendance"][-1]["missed_counts"].popitem()[1] == len(HOT)
    assert set(page["attendance"][-1]["counted"]) < set(page["vehicles"])

    [reader] = readers()
    reader.kill()
    assert [live.answer("/metrics", {}).status for _ in range(2)] == [503, 200]

    [reader] = [each for each in readers() if each != reader]
    reader.send_signal(signal.SIGSTOP)
    live.start_over()  # the EPC calls this between rounds
    while reader.is_running():
        time.sleep(0.05)


@pytest.mark.long
def test_the_page_turns_searches_and_tells_any_cars_story(fleet):
    with (
        serve_dashboard(fleet, DashboardSettings(port=0)) as where,
        browser.opened(where["url"] + "#car=car7", width=390) as page,
    ):
        page.wait_for_selector("#story:not([hidden])")
        assert page.locator("#cars tbody tr").first.get_attribute("data-car") == TWIN
        assert f"{CARS - UNHEARD:,} of {CARS:,}" in page.inner_text("#tiles")
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        page.click("#later")
        page.wait_for_selector("#more:has-text('Page 2 of 24')")
        page.click("#reasons button:has-text('cool down')")
        page.wait_for_selector("#pages", state="hidden")
        assert page.locator("#cars tbody tr").count() == len(HOT)
        page.fill("#search", "car1199")
        page.wait_for_selector("[data-car=car1199]")
