"""A fleet's folder whose record has a cluster, a lone car, a restore, a rollback and two trials."""

import json
from contextlib import contextmanager

import msgspec
from click.testing import CliRunner

from epc_server.admin.records import archive_finished_trials
from epc_server.cli import main
from epc_server.core.commands import Restart
from epc_server.folder.fleet import Fleet
from epc_server.record.chain import entry_key
from epc_server.record.sources import Source, read_archive, stored_entries, write_archive
from fleetlink.io.store import StateStore
from tests.support.cars import NO_MODEM, SMALL
from tests.support.road import MODEL, Road

HEAD, MEMBERS, LONE = "the-head", ("member-1", "member-10"), "lone-car"
ARCHIVE = "trials/0/record.bin"


def eventful_road():
    """Trial 0 has rounds 1, 2, 5 (the restore), 6 and 7. Trial 1 has 8 to 13, of which 11 is a rollback."""
    road = Road({"rounds.quorum": 1}, SMALL)
    road.add(HEAD)
    for number, name in enumerate(MEMBERS, 1):
        road.add(name, east_m=10 * number, settings=NO_MODEM)
    road.add(LONE, settings={"v2v.link": "off"})
    road.run_to_round(2)
    backup = dict(road.stored["epc"])
    road.run_to_round(4)
    road.lost = road.stored["epc"]
    road.stored["epc"] = backup
    road.start("epc")
    for number, new_trial in ((7, True), (10, False)):
        road.run_to_round(number)
        road.tell("epc", Restart(road["epc"].replica.encoder, 0, new_trial))
    road.run_to_round(13)
    return road


def fleet_of(road, path, stored=None):
    fleet = Fleet(path)
    fleet.keys.mkdir(parents=True)
    fleet.settings_file.touch()
    fleet.model_file.write_bytes(msgspec.json.encode(MODEL))
    fleet.secret_file.write_bytes(road.keys.secret)
    StateStore.create(fleet.state_file, stored or road.stored["epc"], page_bytes=4096)
    archive_finished_trials(fleet)
    return fleet


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def audit(path, *options):
    ended = run("audit", path, "--json", *options)
    result = json.loads(ended.stdout)
    assert ended.exit_code == (0 if result["verified"] else 1)
    return result


def fault(path, *options):
    problem = audit(path, *options)["problem"]
    return problem and (problem["kind"], problem["round"])


@contextmanager
def editing(fleet, archived):
    """Yields the entries by round, and writes back what is left of them."""
    if archived:
        with (fleet.path / ARCHIVE).open("rb") as file:
            source = read_archive(file)
            entries = dict(source.entries)
        yield entries
        with (fleet.path / ARCHIVE).open("wb") as file:
            write_archive(file, Source(source.keys, iter(entries.items())))
        return
    with fleet.store() as store:
        entries = dict(stored_entries(store))
        numbers = list(entries)
        yield entries
        store.change({entry_key(number): entries.get(number) for number in {*numbers, *entries}})
