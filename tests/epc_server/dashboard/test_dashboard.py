"""The dashboard on a fleet that the real cores have driven."""

import base64
import http.client
import json
import socket
import ssl
from contextlib import closing, contextmanager
from random import Random
from urllib.parse import urlsplit

import pytest
from prometheus_client.parser import text_string_to_metric_families

from epc_server.core.commands import Restart
from epc_server.dashboard import serving
from epc_server.dashboard.history import RecentRounds
from epc_server.folder import cars, status
from epc_server.folder.dashboard_settings import DashboardSettings
from fleetlink.config.settings import build_settings
from fleetlink.errors import UserError
from fleetlink.io.event_log import EventLog
from fleetlink.io.store import StateStore
from fleetlink.protocol.events import Conditions
from tests.support import browser
from tests.support.recorded_road import RecordedRoad

MARKUP = "<img src=x onerror=alert(1)>"


def six_cars(folder, share_positions):
    road = RecordedRoad(
        folder, {"share_positions": share_positions, "rounds.quorum": 0.5, "rounds.head_wait_s": 3}
    )
    for index, name in enumerate(("a", "b", "c", "empty", "slow", "gone")):
        road.enrol(name, 30 * index, north_m=500 * (index // 3), lane=index // 3, data=name != "empty")
    road.train_s["slow"] = 1000
    road.drive(15)
    road.stop("gone", cleanly=False)
    road.drive(85)
    return road


@pytest.fixture(scope="module")
def road(tmp_path_factory):
    return six_cars(tmp_path_factory.mktemp("six"), share_positions=True)


@contextmanager
def served(road, **settings):
    with serving.serve_dashboard(road.fleet, DashboardSettings(**{"port": 0} | settings)) as where:
        yield where["url"]


def get(url, path="/state.json", tls=None, method="GET", **headers):
    port = urlsplit(url).port
    connection = (
        http.client.HTTPSConnection("127.0.0.1", port, context=tls)
        if tls
        else http.client.HTTPConnection("127.0.0.1", port)
    )
    with closing(connection):
        connection.request(method, path, headers=headers)
        answer = connection.getresponse()
        return answer.status, answer.read()


def test_each_car_that_missed_the_round_has_its_reason(road):
    with served(road) as url:
        last = json.loads(get(url)[1])["attendance"][-1]
    assert (last["round"], last["counted"]) == (road["epc"].replica.version.number, ["a", "b", "c"])
    assert last["missed"] == {
        "waiting for data: add some with `vehicle-agent add-data`": ["empty"],
        "out of touch: switched off, or without a link": ["gone"],
        "still training when last heard": ["slow"],
    }


def test_prometheus_reads_the_metrics(road):
    with served(road) as url:
        text = get(url, "/metrics")[1].decode()
    families = text_string_to_metric_families(text)
    samples = {
        (each.name, *each.labels.values()): each.value for family in families for each in family.samples
    }
    assert samples["epc_round",] == road["epc"].replica.version.number
    assert samples["epc_vehicle_updates_counted_total", "a"] == [name for name, _ in road.counted()].count(
        "a"
    )
    assert samples["epc_vehicles_present", "CH"] == list(road.roles().values()).count("CH")
    assert 0.8 < samples["epc_accuracy_ratio", "signs"] < 1
    assert 0 <= samples["epc_round",] - samples["epc_vehicle_served_round", "signs", "a"] <= 1
    assert 0 <= samples["epc_round",] - samples["epc_vouched_round", "signs"] <= 1
    assert samples["epc_vehicle_link_bytes_total", "v2v", "a"] > 0


def test_on_loopback_only_loopbacks_own_names_are_answered(road):
    with served(road) as url:
        for host in ("localhost:9000", "LOCALHOST", "127.0.0.1:1", "[::1]:8787"):
            assert get(url, Host=host)[0] == 200
        for host in ("rebound.example", "localhost.example:80", "127.0.0.1.example", ""):
            assert [get(url, path, Host=host)[0] for path in ("/", "/state.json", "/metrics")] == [403] * 3
        assert get(url, "/../keys/epc.secret")[0] == 404
        assert get(url, method="POST")[0] == 501


def test_beyond_loopback_everything_needs_tls_and_the_token(road, monkeypatch):
    bind = serving._Server.server_bind

    def on_loopback(server):  # so that the test opens no real interface
        server.server_address = ("127.0.0.1", 0)
        bind(server)

    monkeypatch.setattr(serving._Server, "server_bind", on_loopback)
    tls = ssl.create_default_context(cafile=road.fleet.broker / "ca.crt")
    with served(road, bind="0.0.0.0") as url:
        file = road.fleet.keys / "dashboard.token"
        token = file.read_text().strip()
        assert file.stat().st_mode & 0o077 == 0
        for path in ("/", "/state.json", "/metrics", "/map.js"):
            assert get(url, path, tls)[0] == 401
            assert get(url, path, tls, Authorization=f"Bearer {token}", Host="epc.example")[0] == 200
        for wrong in ("Bearer", f"Bearer {token[:-1]}", "Basic é", "Basic x", token):
            assert get(url, tls=tls, Authorization=wrong)[0] == 401
        assert (
            get(url, tls=tls, Authorization=f"Basic {base64.b64encode(f'me:{token}'.encode()).decode()}")[0]
            == 200
        )
        with pytest.raises(ConnectionError):
            get(url, Authorization=f"Bearer {token}")


def test_a_taken_port_matters_only_if_it_was_chosen(road, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as other:
        taken = other.getsockname()[1]
        monkeypatch.setattr(serving, "USUAL_PORT", taken)
        with served(road, port=None) as url, socket.create_connection(("127.0.0.1", urlsplit(url).port)):
            assert get(url)[0] == 200  # and the silent connection holds nobody up
        with pytest.raises(UserError, match=f"port {taken}.*dashboard.port"), served(road, port=taken):
            pass
    with pytest.raises(UserError, match="not an IP address"):
        build_settings(DashboardSettings, {"--set": {"bind": "everywhere"}})


def test_history_follows_the_log_through_rotation_and_starts_again_with_a_trial(tmp_path):
    log, history = EventLog(tmp_path, "epc", 0.01), RecentRounds(tmp_path)
    log.write("run", trial=0)
    log.write("scores", vehicle="a", round=0, tasks={"damaged": {}})
    for number in range(1, 150):
        log.write("round", round=number, vehicles=2, senders=2, quorum=2, seconds=1)
        if number % 11 in (0, 1):
            history.catch_up()
    history.catch_up()
    assert [each["round"] for each in history.rounds] == list(range(1, 150))
    log.write("run", trial=1)
    history.catch_up()
    log.close()
    assert not history.rounds


def test_six_cars_on_a_map_behind_a_token(road, tmp_path):
    with served(road, require_token=True) as url:
        login = {"username": "me", "password": (road.fleet.keys / "dashboard.token").read_text().strip()}
        with browser.opened(url, http_credentials=login) as page:
            page.wait_for_selector("[data-car=slow]:has-text('still training')")
            assert page.locator("[data-car]").count() == 6
            assert page.locator("[data-car=a] .counted").count() == len(road.events("round"))
            assert browser.coloured_pixels(page) > 100
            for chart in ("#scores", "#rounds", "#bytes"):
                assert page.locator(f"{chart} [aria-label=line] path").count() > 0
            page.check("#only-missed")
            assert page.locator("[data-car] td:first-child").all_inner_texts() == ["empty", "gone", "slow"]
            page.route("**/state.json", lambda request: request.abort())
            page.wait_for_selector("#trouble:has-text('out of date')")
            page.screenshot(path=tmp_path / "six.png", full_page=True)


def test_without_positions_it_lists_clusters_and_follows_the_fleet(tmp_path):
    road = six_cars(tmp_path, share_positions=False)
    with served(road) as url, browser.opened(url) as page:
        head = road.roles()["a"].replace("CH", "a")
        page.wait_for_selector(f".cluster:has-text('◆ {head}')")
        assert not page.is_visible("#map")
        page.screenshot(path=tmp_path / "no-positions.png", full_page=True)
        road.drive(1)
        road.tell("a", Conditions(True, holds=(MARKUP,)))
        road.tell("epc", Restart(road["epc"].replica.encoder, 0, new_trial=True))
        road.drive(3)
        page.wait_for_selector("#about:has-text('trial 1')")
        assert MARKUP in page.inner_text("[data-car=a]")
        assert page.locator("img, #rounds path").count() == 0


def test_a_finger_finds_a_car_that_went_away_and_a_refresh_disturbs_nothing(road, monkeypatch):
    rows_under = StateStore.rows_under  # the road's minutes take the store's clock only moments

    def aged(store, prefix):
        rows = rows_under(store, prefix).items()
        return {name: (85 if name == "gone" else 1, value) for name, (_, value) in rows}

    monkeypatch.setattr(StateStore, "rows_under", aged)
    for module in (cars, status):
        monkeypatch.setattr(module, "age_s", lambda given: given if given < 100 else 1)
    with served(road) as url, browser.opened(url, width=390, has_touch=True) as page:
        page.wait_for_selector("[data-car=gone]")
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert page.evaluate("map.cars.filter((car) => car.away).map((car) => car.name)") == ["gone"]
        assert page.evaluate("state.marks.map((mark) => mark.text.slice(0, 18))") == ["gone: out of touch"]
        for sought, count in {"Head": list(road.roles().values()).count("CH"), "away": 1}.items():
            page.fill("#search", sought)
            assert page.locator("[data-car]").count() == count
        page.tap("[data-car=gone] .strip")
        page.wait_for_selector("#story-lines:has-text('out of touch')")
        page.locator("#rounds .plot").tap(position={"x": 310, "y": 80})
        assert "cars counted: 3" in page.inner_text(".tip")

        page.evaluate("document.querySelector('#cars').parentNode.scrollLeft = 500")
        assert 0 < page.locator("[data-car=gone] button").bounding_box()["x"] < 60
        page.focus("[data-car=gone] button")
        page.evaluate("getSelection().selectAllChildren(document.querySelector('[data-car=gone] .text'))")
        # In one go, or a poll could come between and undo it.
        redraw = "state.vehicles.gone.heard_s_ago = 3600; draw()"
        assert "60 min ago" in page.evaluate(f"{redraw}; document.querySelector('[data-car=gone]').innerText")
        assert "out of touch" in page.evaluate("`${getSelection()}`")
        assert page.evaluate("document.activeElement.textContent") == "gone"
        assert [get(url, f"/car.json?name={name}")[0] for name in ("a", "nobody", "")] == [200, 404, 404]


def test_two_hundred_cars(tmp_path):
    road = RecordedRoad(
        tmp_path, {"share_positions": True, "rounds.min_interval_s": 6, "rounds.head_wait_s": 2}
    )
    slow_hellos = {"clustering.hello_interval_s": 1, "clustering.timeout_s": 3, "clustering.settle_s": 2}
    random, index = Random(0), 0
    while index < 200:
        east_m, north_m, lane = random.uniform(0, 3000), random.uniform(0, 2500), index
        for place in range(min(random.choice([1, 1, 1, 2, 3, 4]), 200 - index)):
            road.enrol(
                f"car{index}", east_m + 45 * place, north_m, lane, data=index % 25 > 0, settings=slow_hellos
            )
            index += 1
    road.drive(15)
    with served(road) as url, browser.opened(url, width=1440) as page:
        page.wait_for_selector("[data-car=car199]")
        assert "200 of 200" in page.inner_text("#tiles")
        assert browser.coloured_pixels(page) > 1000
        assert page.evaluate("document.documentElement.scrollWidth") == 1440
        page.screenshot(path=tmp_path / "two-hundred.png", full_page=True)
        page.fill("#search", "ADD-DATA")
        assert page.locator("[data-car]").count() == 8
