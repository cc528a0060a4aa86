"""`forget` takes a car out of the record, and nobody else can."""

import pytest
from msgspec.structs import replace

from epc_server.record.chain import Entry
from epc_server.record.leaves import Half, Stub
from epc_server.record.sources import stored_record
from epc_server.runtime import erasure
from fleetlink.protocol.messages import Receipt
from fleetlink.security.identity import Signed
from fleetlink.wire import pack, unpack
from tests.support.records import HEAD, LONE, MEMBERS, audit, editing, fault, run


def forget(fleet, name):
    assert run("revoke", fleet.path, name).exit_code == 0
    return run("forget", fleet.path, name)


def unpacked(fleet):
    """All that the record holds, with its receipts unpacked."""
    everything = (fleet.path / "trials/0/record.bin").read_bytes()
    for archived in (True, False):
        with editing(fleet, archived) as entries:
            everything += b"".join(
                each + b"".join(unpack(each, Entry).receipts()) for each in entries.values()
            )
    return everything


@pytest.mark.parametrize("names", [(HEAD, MEMBERS[0]), (MEMBERS[0], HEAD), (LONE,)])
def test_the_chain_and_the_other_statements_stay(eventful, fleet, names, monkeypatch):
    monkeypatch.setattr(erasure, "_STEP_BYTES", 1500)
    before = audit(fleet.path)
    for name in names:
        traces = pack(name), eventful.cars[name][0].keys.signing_key
        assert all(trace in unpacked(fleet) for trace in traces)
        assert "trials/0" in forget(fleet, name).output
        assert not any(trace in unpacked(fleet) for trace in traces)
        after = audit(fleet.path)
        assert (after["verified"], after["record"]) == (True, before["record"])
        for then, now in zip(before["trials"], after["trials"], strict=True):
            own = then["vehicles"].pop(name)["updates_counted"]
            assert (now["vehicles"], now["updates_counted"]) == (then["vehicles"], then["updates_counted"])
            assert now["updates_of_forgotten_cars"] == then["updates_of_forgotten_cars"] + own
        before = after


def with_a_stub(fleet, change, keys=None):
    """Makes a stub of the lone car's receipt in round 9, under the old seal unless there are keys."""
    with fleet.store() as store:
        key_of = stored_record(store).keys.of
    with editing(fleet, archived=False) as entries:
        entry = unpack(entries[9], Entry)
        [own] = [each for each in entry.receipts() if LONE.encode() in each]
        stub = change(Stub.of(own, unpack(own, Signed).peek(Receipt)), key_of)
        others = [each for each in entry.receipts() if each != own]
        forged = Entry.sealed(keys or fleet.epc_keys(), pack(entry.link), others, (stub,))
        entries[9] = pack(forged if keys else replace(forged, seal=entry.seal))


def test_a_stolen_receipt_does_not_pass_for_forgotten_even_after_the_next_forget(fleet):
    with_a_stub(fleet, lambda stub, key_of: stub.without(LONE, key_of))
    assert fault(fleet.path) == ("altered", 9)
    assert forget(fleet, HEAD).exit_code == 0
    assert fault(fleet.path) == ("altered", 9) and pack(HEAD) not in unpacked(fleet)


@pytest.mark.parametrize(("name", "found"), [(LONE, None), (HEAD, ("altered", 9))])
def test_not_even_the_epc_can_credit_an_erased_receipt_to_another_car(fleet, name, found):
    def credit(stub, key_of):
        return replace(stub.without(LONE, key_of), vehicle=Half(name, stub.vehicle.value))

    with_a_stub(fleet, credit, fleet.epc_keys())
    assert fault(fleet.path) == found


def test_the_epc_cannot_credit_an_update_without_a_receipt_and_have_no_erasure_show(fleet):
    with_a_stub(fleet, lambda stub, _: stub, fleet.epc_keys())
    assert fault(fleet.path) == ("altered", 9)


@pytest.mark.parametrize(("archived", "number"), [(True, 6), (False, 9)])
def test_a_round_that_cannot_be_read_is_named(fleet, archived, number):
    with editing(fleet, archived) as entries:
        entries[number] = entries[number][:-20]
    assert f"round {number} of the record is damaged" in forget(fleet, LONE).output
