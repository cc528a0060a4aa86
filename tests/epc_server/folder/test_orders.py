"""The operator's orders, from the fleet's folder to the core."""

import asyncio

from click.testing import CliRunner

from epc_server.cli import main as epc_server
from epc_server.core.commands import RESTART
from epc_server.folder.orders import PAUSED, Orders, RestartOrder
from epc_server.folder.status import fleet_status
from epc_server.runtime.server import Server
from fleetlink.io.files import sole_use
from fleetlink.weights.layout import pack_parts
from fleetlink.wire import pack
from tests.support.recorded_road import RecordedRoad


def two_cars(folder, seconds):
    road = RecordedRoad(folder)
    road.fleet.settings_file.write_text("rounds.min_interval_s = 10")
    road.enrol("a")
    road.enrol("b", 20)
    road.drive(seconds)
    return road


def order(road, changes):
    with road.fleet.store() as store:
        store.change(changes)
        for command in Orders(road.fleet, store, ()).poll(lambda reason: None):
            road.tell("epc", command)


def test_a_new_trial_closes_no_round_of_a_paused_one_and_nobody_is_refused(tmp_path):
    road = two_cars(tmp_path, 28)
    road["epc"].roster.amend("a", refusal="too old")
    order(road, {PAUSED: b""})
    road.drive(20)
    assert road["epc"].round.vehicles == {"a", "b"}
    restart = RestartOrder(pack_parts(road["epc"].replica.encoder), 0, new_trial=True)
    order(road, {PAUSED: None, RESTART: pack(restart)})
    road.drive(5)
    assert [each["round"] for each in road.events("round")] == [1, 2]
    status = fleet_status(road.fleet)
    assert (status["round"], status["trial"], status["paused"]) == (3, 1, False)
    for car in status["vehicles"].values():
        assert (car["problems"], car["waiting_for"], car["updates_trained"]) == ([], [], 1)


def test_resume_says_why_a_finished_fleet_does_not_go_on(tmp_path):
    def operator(command):
        result = CliRunner().invoke(epc_server, [command, str(road.fleet.path)], catch_exceptions=False)
        return result.exit_code, result.output

    road = two_cars(tmp_path, 25)
    road.finish()
    assert "The fleet was not paused" in operator("resume")[1]
    operator("pause")
    assert operator("resume")[1].endswith("Resumed.\n")
    road.fleet.settings_file.write_text("rounds.stop_at = 2")
    code, said = operator("resume")
    assert code == 1 and "rounds.stop_at = 2. Raise that" in said


def test_an_edit_that_the_epc_refuses_is_in_the_status_until_it_is_mended(tmp_path):
    road = two_cars(tmp_path, 1)
    road.finish()

    async def after(server, file, text):
        file.write_text(text)
        server._orders.look_again()
        await server.follow_orders()
        return CliRunner().invoke(epc_server, ["status", str(road.fleet.path)], catch_exceptions=False).output

    async def edits(server):
        assert "qourum" in await after(server, road.fleet.settings_file, "rounds.qourum = 1")
        assert "refused" not in await after(server, road.fleet.settings_file, "rounds.quorum = 1")
        assert "model.json is damaged" in await after(server, road.fleet.model_file, "{")

    with road.fleet.store() as store, sole_use(road.fleet.path, "EPC"):
        server = Server(road.fleet, store)
        asyncio.run(edits(server))
        server.log.close()
