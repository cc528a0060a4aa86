from contextvars import copy_context

import pytest

from epc_server.runtime.tuning import use_sodium
from fleetlink.errors import Refused
from fleetlink.security.identity import Card, Keys, Signed


def test_libsodium_makes_the_same_signatures_and_refuses_wrong_ones():
    sodium = copy_context()
    sodium.run(use_sodium)
    for keys in (Keys(bytes(32)), Keys(bytes(range(32)))):
        card = keys.card("car")
        signed = keys.sign(card)
        assert sodium.run(keys.sign, card) == signed
        assert sodium.run(signed.verify, Card, keys.signing_key) == card
        for wrong, key in (
            (Signed(signed.body + b"!", signed.signature), keys.signing_key),
            (signed, bytes(32)),
        ):
            with pytest.raises(Refused, match="bad signature"):
                sodium.run(wrong.verify, Card, key)
