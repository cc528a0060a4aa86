"""What the keyholder does when the EPC asks for more than it should."""

import copy

import pytest
from msgspec.structs import replace

from epc_server.keyholder.core import WINDOW, Keyholder, Spent
from fleetlink.protocol.effects import Effects, Publish
from fleetlink.protocol.events import Delivered
from fleetlink.protocol.masking import Claim, Reply, Ticket
from fleetlink.security.identity import Keys, Signed
from fleetlink.security.masks import KEYHOLDER, Session, UpdateSecret
from fleetlink.transport.transfer import publish, published_chunk
from fleetlink.wire import pack, unpack
from tests.support.masked_road import MaskedRoad


@pytest.fixture(scope="module")
def asked():
    """A road whose EPC has sent its first request for five cars, and the keyholder from just before."""
    road = MaskedRoad({"rounds.quorum": 1})
    road.add_apart(*"abcde")
    road.run(60, until=lambda: road["epc"].masks.is_sealed)
    assert isinstance(road[KEYHOLDER], Keyholder)
    return road, road.requests()[0]


@pytest.fixture
def ask(asked):
    road, _ = asked

    def ask(request, keys=road.keys, keyholder=copy.deepcopy(road[KEYHOLDER])):  # noqa: B008
        publish(out := Effects(), "", pack(keys.sign(request)))
        sent = [each for one in out.take() for each in keyholder.handle(Delivered("", one.payload), 0)]
        replies = [published_chunk(each.payload).data for each in sent if isinstance(each, Publish)]
        return unpack(replies[0], Signed).peek(Reply) if replies else None

    return ask


def of(request, *places):
    return replace(request, groups={"camera": replace(request.groups["camera"], claims=list(places))})


def test_overlapping_groups_are_refused_and_a_repeat_is_not(asked, ask):
    _, request = asked
    first = ask(of(request, 0, 1, 2, 3))
    assert first.masks and ask(of(request, 0, 1, 2, 3)) == first
    for places in ((0, 1, 2), (0, 1, 2, 3, 4), (2, 3, 4)):
        reply = ask(of(request, *places))
        assert (reply.masks, reply.refusal) == ({}, "an update was in another sum")


def test_after_a_restart_or_restore_no_earlier_mask_can_be_had(asked, ask):
    road, request = asked
    restarted = Keyholder(road[KEYHOLDER]._keys, road.keys.signing_key, road.random)
    restarted._admit(road.admitted)
    reply = ask(of(request, 0, 1, 2), keyholder=restarted)
    assert not reply.masks and "restarted" in reply.refusal
    disguised = replace(request, terms=replace(request.terms, session=reply.session))
    assert not ask(disguised, keyholder=restarted).masks


@pytest.mark.parametrize("places", [(0,), (0, 1), (0, 0, 0), (0, 1, 1), (0, 1, 2, 2), (0, 1, 9)])
def test_a_group_needs_enough_different_cars(asked, ask, places):
    reply = ask(of(asked[1], *places))
    assert reply.refusal and not reply.masks


def test_the_epc_cannot_lower_the_least_group_that_the_cars_agreed_to(asked, ask):
    _, request = asked
    reply = ask(of(replace(request, terms=replace(request.terms, least_group=2)), 0, 1))
    assert not reply.masks and len(reply.forged) == 5


@pytest.mark.parametrize("names", [("x", "y"), ("b", "c")])
def test_the_epc_cannot_fill_a_group_with_cars_of_its_own(asked, ask, names):
    road, request = asked
    victim = next(claim for claim in request.claims if claim.vehicle == "a")
    claims, session = [victim], request.terms.session.peek(Session).exchange_key
    for name in names:
        keys = Keys(name.encode() * 32)
        secret = UpdateSecret(
            2 * keys.agree(session), road.keys.signing_key, request.terms.sha256, name, 1, keys.exchange_key
        )
        key = road.admitted.get(name, keys.exchange_key)
        claims.append(Claim(name, 1, ("camera",), Ticket(key, secret.nonce, secret.tag(("camera",)))))
    reply = ask(of(replace(request, claims=claims), 0, 1, 2))
    assert reply.refusal and not reply.masks


def test_only_the_epc_may_ask_and_a_refusal_spends_nothing(asked, ask):
    _, request = asked
    assert ask(request, keys=Keys(bytes(32))) is None
    assert ask(of(request, 0, 1)).refusal
    assert ask(request).masks


def test_a_spent_version_is_never_forgotten():
    spent, claim = Spent(), lambda base: Claim("a", base, (), None)
    seen = set()
    for base in (500, 498, 503, 503 + WINDOW - 1, 10**15):
        assert not spent.has(claim(base), "camera")
        spent.add(claim(base), "camera")
        seen.add(base)
        assert all(spent.has(claim(each), "camera") for each in seen)
        assert not spent.has(claim(base), "lidar")
