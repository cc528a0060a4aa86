"""What the EPC writes: however a round came in, and whatever it had stored before."""

import tracemalloc
from random import Random

import pytest
from msgspec.structs import replace

from epc_server.admin import records
from epc_server.core.intake import check_contribution
from epc_server.core.rounds import Round
from epc_server.record.audit import Audit, Fault
from epc_server.record.chain import RECORD, recorded
from epc_server.record.leaves import leaves
from epc_server.record.sources import stored_record
from epc_server.runtime.server import Server
from fleetlink.io.store import StateStore
from fleetlink.protocol.effects import Effects, apply_changes
from fleetlink.protocol.messages import Receipt, Version
from hw_tests.chaos.storm import Storm
from tests.support.cars import contribution, keys, lone_cars, receipt
from tests.support.records import audit, fleet_of


def test_an_entry_is_the_same_in_any_order_and_however_the_round_was_split():
    road, entries = lone_cars("abcdef"), set()
    replica, terms = road["epc"].replica, road["epc"].terms()
    checked = [
        check_contribution(name, keys(road, name).sign(contribution(road, receipt(road, name, name))), terms)
        for name in road.cars
    ]
    for seed in range(6):
        random, out = Random(seed), Effects()
        first, *others = shares = [
            Round(replica.layout, road.policy.settings.aggregation, 0) for _ in range(3)
        ]
        for each in random.sample(checked, len(checked)):
            random.choice(shares).add(each.sender.encode(), each)
        for other in others:
            first.merge(other)
        assert len(first.leaves) == 6
        recorded(replica.version, replica.signed_version, "", first.leaves, road.keys, out)
        entries.add(tuple(out.take()[0].changes.items()))
    assert len(entries) == 1


def test_the_epc_starts_without_reading_or_listing_the_record(fleet):
    class Watched(StateStore):
        def __iter__(self):
            raise AssertionError("it lists every key")

        def __getitem__(self, key):
            assert not key.startswith(RECORD)
            return super().__getitem__(key)

    with Watched(fleet.state_file) as store:
        assert Server(fleet, store).core.replica.version.number == 13


def signed_chain(road, bases):
    """A round for each base, which counts car a's update to it. Returns the store and the newest version."""
    stored, signed, out = dict(road.stored["epc"]), road["epc"].replica.signed_version, Effects()
    for number, base in enumerate(bases, 1):
        counted = Receipt("a", base, bytes(12), "a", {"camera": 1.0})
        hashed = leaves([keys(road, "a").sign(counted)], [counted], lambda _: keys(road, "a").signing_key)
        version = replace(signed.peek(Version), number=number)
        signed = road.keys.sign(recorded(version, signed, "", hashed, road.keys, out))
        apply_changes(stored, out.take()[0].changes)
    return stored, signed


@pytest.mark.parametrize(
    ("bases", "said"),
    [
        ((0, 1, 1), "round 3 is altered: it counts a second update of a to round 1"),
        ((0, 1, 2, 0), "round 4 is altered: it counts a second update of a to round 0"),
        ((0, 2), "round 2 is altered: it counts an update of a to a later round"),
    ],
)
def test_an_epc_that_counts_an_update_twice_or_too_early_is_found(bases, said):
    stored, newest = signed_chain(lone_cars("a"), bases)
    with pytest.raises(Fault, match=said):
        Audit().store(stored_record(stored), newest)


def test_the_audit_keeps_no_round_in_memory():
    stored, newest = signed_chain(lone_cars("a"), range(1500))
    source, walk = stored_record(stored), Audit()
    tracemalloc.start()
    walk.store(source, newest)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert walk.trials[0].updates_counted == 1500 and peak_bytes < 100 * 1500


def test_a_fleet_that_had_no_record_is_checked_from_its_next_round(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("epc_server.core.issuer.recorded", lambda version, *_: version)
        road = lone_cars()
        del road.stored["epc"]["fleet_key"]
        road.run_to_round(3)
    before = audit(fleet_of(road, tmp_path / "before").path)
    road.start("epc")
    road.run_to_round(5)
    after = audit(fleet_of(road, tmp_path / "after").path)
    assert before["verified"] and not before["trials"] and "only what follows round 3" in before["notes"][0]
    assert after["verified"] and after["notes"] == before["notes"]
    assert [(each["first_round"], each["updates_counted"]) for each in after["trials"]] == [(4, 6)]


def test_a_trial_that_could_not_be_archived_stays_in_the_store_until_the_next_try(
    eventful, tmp_path, monkeypatch
):
    def full(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(records, "write_archive", full)
        fleet_of(eventful, tmp_path)
    assert audit(tmp_path) == audit(eventful.fleet.path)
    records.archive_finished_trials(records.Fleet(tmp_path))
    assert audit(tmp_path) == audit(eventful.fleet.path) and audit(tmp_path / "trials/0")["verified"]


@pytest.mark.long
def test_the_record_verifies_after_storms(tmp_path):
    reasons = set()
    for seed in range(30, 70):
        storm = Storm(seed)
        storm.run()
        StateStore.create(tmp_path / "state.db", storm.world.epc.stored)
        result = audit(tmp_path)
        assert result["verified"] and all("restored" in note for note in result["notes"]), (seed, result)
        reasons.update(*(trial["reissues"] for trial in result["trials"]))
        (tmp_path / "state.db").unlink()
    assert {"rollback", "restored from a backup"} <= reasons
