"""`epc-server audit` on an honest record, and on one that someone has edited."""

import shutil
import sqlite3
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from epc_server.core.history import history_key
from epc_server.folder.fleet import Fleet
from epc_server.record.chain import FLEET_KEY, Entry, entry_key
from fleetlink.security.identity import Keys
from fleetlink.wire import pack, unpack
from tests.support.properties import seeded
from tests.support.records import ARCHIVE, HEAD, LONE, audit, editing, fault, fleet_of, run

ARCHIVED, STORED = (1, 2, 5, 6, 7, 8), (8, 9, 10, 11, 12, 13)
STRANGER = Keys(bytes(32))


def test_the_statements_are_what_the_epc_counted(eventful, fleet):
    shutil.rmtree(fleet.keys)
    result, held = audit(fleet.path), eventful[LONE].status(0)
    assert result["verified"] and result["round"] == 13
    assert (result["fleet_key"], result["record"]) == (held["fleet_key"], held["record"])
    for trial, rounds in zip(result["trials"], (ARCHIVED[:-1], STORED), strict=True):
        events = [each for each in eventful.events("update_counted") if each["round"] in rounds]
        counted = Counter(each["vehicle"] for each in events)
        carried = Counter(each["head"] for each in events if each["head"] != each["vehicle"])
        assert carried[HEAD] > 4 and len(counted) == 4
        assert (trial["first_round"], trial["last_round"]) == (rounds[0], rounds[-1])
        assert trial["vehicles"] == {
            name: {"updates_counted": counted[name], "updates_carried": carried[name]} for name in counted
        }
    assert [trial["reissues"] for trial in result["trials"]] == [
        {"restored from a backup": 1},
        {"rollback": 1},
    ]
    assert audit(fleet.path / "trials/0")["trials"] == result["trials"][:1]
    said = run("audit", fleet.path).output
    assert "verifies, from round 1 to 13" in said and "signed that round 5 follows round 2" in said


@settings(seeded, max_examples=250)
@given(st.data(), st.booleans(), st.sampled_from(["flip", "delete", "cut", "swap", "drop", "reseal"]))
def test_any_edit_is_found_at_its_round(eventful, data, archived, edit):
    rounds = ARCHIVED if archived else STORED
    index = data.draw(st.integers(0, len(rounds) - 1 - (edit == "swap")))
    number = rounds[index]
    # A deleted entry takes along the word that a restore skipped the rounds before it.
    expected = ("missing", 3 if number == 5 else number) if edit in ("delete", "cut") else ("altered", number)
    with tempfile.TemporaryDirectory() as scratch:
        fleet = Fleet(shutil.copytree(eventful.fleet.path, Path(scratch) / "fleet"))
        with editing(fleet, archived) as entries:
            entry = unpack(entries[number], Entry)
            if edit == "flip":
                flipped = bytearray(entries[number])
                flipped[data.draw(st.integers(0, len(flipped) - 1))] ^= 1 << data.draw(st.integers(0, 7))
                entries[number] = bytes(flipped)
            elif edit in ("delete", "cut"):
                for each in rounds[index : None if edit == "cut" else index + 1]:
                    del entries[each]
            elif edit == "swap":
                other = data.draw(st.sampled_from(rounds[index + 1 :]))
                entries[number], entries[other] = entries[other], entries[number]
                expected = ("reordered", number)
            else:
                others = entry.receipts()[1:] or unpack(entries[rounds[1]], Entry).receipts()
                forged = Entry.sealed(STRANGER, pack(entry.link), others)
                entries[number] = pack(replace(forged, seal=entry.seal) if edit == "drop" else forged)
        found = fault(fleet.path)
    if found is None:  # a compressed frame has bits that change nothing
        same = unpack(entries[number], Entry)
        assert (same.seal, same.receipts(), same.stubs) == (entry.seal, entry.receipts(), entry.stubs)
    elif edit == "cut" and index == 0:  # nothing tells where it began
        assert found[0] == "missing"
    else:
        assert found == expected


def test_whole_frames_of_an_archive_in_another_order_are_named(fleet):
    with editing(fleet, archived=True) as entries:
        for number in (2, 7, 8):
            entries[number] = entries.pop(number)
    assert fault(fleet.path / "trials/0") == ("reordered", 2)


@seeded
@given(st.data())
def test_an_archive_that_is_cut_anywhere_does_not_verify(eventful, data):
    whole = (eventful.fleet.path / ARCHIVE).read_bytes()
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(whole[: data.draw(st.integers(0, len(whole) - 1))])
        assert fault(file.name) is not None


def test_rounds_that_a_restore_lost_cannot_be_put_back(eventful, fleet):
    with editing(fleet, archived=True) as entries:
        lost = {number: eventful.lost[entry_key(number)] for number in (3, 4)}
        for number, entry in sorted((entries | lost).items()):
            entries.pop(number, None)
            entries[number] = entry
    assert fault(fleet.path) == ("altered", 4)


def test_a_cars_key_and_a_rounds_weights_are_covered(fleet):
    with fleet.store() as store:
        kept = bytearray(store[history_key(10)])
        kept[-100] ^= 1
        store.change({history_key(10): bytes(kept)})
        assert fault(fleet.path) == ("altered", 10)
        for card in (pack(STRANGER.card(LONE)), None):
            store.change({f"card/{LONE}": card})
            assert fault(fleet.path) == ("altered", 9)


def test_an_edit_in_sql_is_named(fleet):
    with closing(sqlite3.connect(fleet.state_file)) as database, database:
        database.execute("UPDATE state SET value = value || 'x' WHERE key = ?", (entry_key(9),))
    assert fault(fleet.path) == ("altered", 9)


def test_the_fleets_key_is_compared_and_needed(eventful, fleet):
    ours, other = eventful.keys.signing_key.hex(), STRANGER.signing_key.hex()
    assert (fault(fleet.path, "--key", ours.upper()), fault(fleet.path, "--key", other)) == (
        None,
        ("key", None),
    )
    assert "64 hexadecimal digits" in run("audit", fleet.path, "--key", ours[:12]).output
    shutil.rmtree(fleet.path / "trials")
    with fleet.store() as store:
        store.change({FLEET_KEY: None})
    assert (fault(fleet.path), fault(fleet.path, "--key", ours)) == (("key", None), None)
    assert fault(fleet.path, "--key", other) == ("altered", 8)


def test_only_a_cars_word_shows_that_the_whole_folder_is_an_old_one(eventful, tmp_path):
    held = eventful[LONE].status(0)["record"]
    assert audit(eventful.fleet.path, "--holds", held)["held_round"] == 13
    old = fleet_of(eventful, tmp_path / "old", eventful.lost)
    assert (fault(old.path), fault(old.path, "--holds", held)) == (None, ("not held", None))


def test_an_archive_may_be_moved_away_but_not_lose_its_record(fleet, tmp_path):
    moved = shutil.move(fleet.path / "trials/0", tmp_path / "elsewhere")
    result = audit(fleet.path)
    assert result["verified"] and "Rounds up to 7 are not checked" in result["notes"][0]
    assert audit(moved)["verified"]
    (fleet.path / "trials/0").mkdir()
    assert fault(fleet.path) == ("missing", 7)
    assert "neither a fleet's state.db nor" in run("audit", fleet.path / "trials/0").output
