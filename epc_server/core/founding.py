"""The stored state of a new fleet, and of a car that joins it."""

from epc_server.core.history import history_key, mended_replica
from epc_server.core.issuer import evidence_caps, first_clip
from epc_server.record.chain import FLEET_KEY
from fleetlink.protocol.messages import Version
from fleetlink.protocol.policy import Policy
from fleetlink.protocol.release import whole_release
from fleetlink.protocol.replica import first_state
from fleetlink.security.identity import Card, Identity, Keys
from fleetlink.weights.layout import Layout, Parts
from fleetlink.wire import Stored, pack


def found_fleet(keys: Keys, policy: Policy, layout: Layout, encoder: Parts) -> dict[str, bytes]:
    sha256 = layout.sha256(encoder)
    clip = first_clip(encoder, layout, policy.settings.aggregation)
    caps = evidence_caps(dict.fromkeys(layout.travelling, 0), policy.settings)
    version = keys.sign(
        Version(0, sha256, sha256, 0, 0, policy.serial, clip, seed=policy.model.seed, evidence_caps=caps)
    )
    stored = first_state(layout, version, encoder, keys.sign(policy))
    return stored | {
        history_key(0): pack(whole_release(version, encoder, layout)),
        FLEET_KEY: keys.signing_key,
    }


def unit_state(fleet: Stored) -> dict[str, bytes]:
    """A car starts from the fleet's newest version."""
    replica = mended_replica(fleet)
    return first_state(replica.layout, replica.signed_version, replica.encoder, replica.signed_policy)


def card_entry(card: Card) -> dict[str, bytes]:
    """What the EPC stores to know a car."""
    return {f"card/{card.name}": pack(card)}


def new_identity(epc_keys: Keys, name: str, secret: bytes) -> Identity:
    keys = Keys(secret)
    return Identity(keys, epc_keys.admit(keys.card(name)))
