import pytest

from fleetlink.errors import Refused
from fleetlink.security.identity import SIGNATURE_SCHEME, Card, Ed25519, Keys, Signed
from hw_tests.virtual.signatures import SignatureCache

KEYS, OTHER = Keys(bytes(32)), Keys(b"\1" * 32)
CARD = KEYS.card("car")


def test_what_the_bench_has_signed_or_verified_is_not_verified_again(monkeypatch):
    cache = SignatureCache()
    ours, theirs = cache.run(KEYS.sign, CARD), OTHER.sign(CARD)
    cache.run(theirs.verify, Card, OTHER.signing_key)
    monkeypatch.delattr(Ed25519, "verify")
    assert cache.run(ours.verify, Card, KEYS.signing_key) == CARD
    assert cache.run(theirs.verify, Card, OTHER.signing_key) == CARD


def test_a_known_signature_passes_for_no_other_key_or_body():
    cache = SignatureCache()
    signed = cache.run(KEYS.sign, CARD)
    forged = Signed(KEYS.sign(KEYS.card("bus")).body, signed.signature)
    for claim, key in ((signed, OTHER.signing_key), (forged, KEYS.signing_key)):
        with pytest.raises(Refused, match="bad signature"):
            cache.run(claim.verify, Card, key)
    assert type(SIGNATURE_SCHEME.get()) is Ed25519
