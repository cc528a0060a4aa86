"""An EPC and its cars on one clock, with whatever radio, cellular network and learner it is given."""

from functools import partial
from hashlib import sha256
from random import Random
from typing import Any, TypeVar

from msgspec.structs import replace

from agent.core.settings import VehicleSettings
from agent.core.vehicle import Vehicle
from epc_server.core.commands import Enrol
from epc_server.core.epc import Epc
from epc_server.core.founding import card_entry, found_fleet, new_identity, unit_state
from epc_server.keyholder.core import Admit, Keyholder
from fleetlink.protocol.policy import Policy
from fleetlink.security.identity import EPC, SECRET_BYTES, Identity, Keys
from fleetlink.security.masks import KEYHOLDER
from fleetlink.weights.layout import Layout, Parts
from fleetlink.wire import Stored
from hw_tests.clock import VirtualClock
from hw_tests.links.cellular import Cellular
from hw_tests.links.radio import Channel
from hw_tests.virtual.host import Host
from hw_tests.virtual.learner import VirtualLearner
from hw_tests.virtual.simulation import Simulation

BENCH = "_bench"
"""The `node` of events that are about no one car."""

S = TypeVar("S", bound=VehicleSettings)


class World(Simulation):
    host_type: type[Host[Any]] = Host

    def __init__(
        self,
        clock: VirtualClock,
        radio: Channel,
        cellular: Cellular,
        learner: VirtualLearner,
        seed: int,
        secret: bytes | None = None,
    ) -> None:
        """Keys come from the seed, unless a `secret` is given."""
        super().__init__(clock, radio, learner, seed)
        self.cellular = cellular
        self.cars: dict[str, Host[Vehicle]] = {}
        self.keys = Keys(secret or Random(f"keys {seed}").randbytes(SECRET_BYTES))
        self.keyholder: Host[Keyholder] | None = None
        """With `aggregation.masked`."""
        self._keyholder_keys = self._derived(KEYHOLDER)
        self._mask_keys: dict[str, bytes] = {}

    def found(self, policy: Policy, layout: Layout, encoder: Parts) -> None:
        """Makes the EPC. Every host starts with its power off."""
        if policy.settings.aggregation.masked:
            policy = replace(policy, keyholder=self._keyholder_keys.signing_key)
            modem = self.cellular.add(KEYHOLDER, wired=True)
            self.keyholder = self.host_type(self, KEYHOLDER, self._start_keyholder, {}, modem)
        self.policy = policy
        """What the EPC's next start reads from its settings."""
        stored = found_fleet(self.keys, policy, layout, encoder)
        modem = self.cellular.add(EPC, wired=True)
        self.epc: Host[Epc] = self.host_type(self, EPC, self._start_epc, stored, modem)
        self._first_state = unit_state(stored)

    def enrol(self, name: str) -> Identity:
        """Enough for a car whose core runs elsewhere."""
        identity = new_identity(self.keys, name, self._derived(name).secret)
        if self.keyholder is not None:
            mask_keys = self._derived(f"{name}'s masks")
            identity = Identity(identity.keys, identity.credentials, mask_keys)
            self._mask_keys = self._mask_keys | {name: mask_keys.exchange_key}
            self.keyholder.set(Admit(self._mask_keys))
        card = identity.keys.card(name)
        self.epc.stored |= card_entry(card)
        self.epc.handle(Enrol(card))
        self.cellular.add(name)
        return identity

    def add_car(self, name: str, settings: VehicleSettings) -> Host[Vehicle]:
        """It starts from version 0."""
        start = partial(Vehicle, self.enrol(name), self.pinned(settings))
        modem = self.cellular.modems[name] if settings.uplink.enabled else None
        self.cars[name] = self.host_type(self, name, start, dict(self._first_state), modem, settings.v2v.kind)
        return self.cars[name]

    def pinned(self, settings: S) -> S:
        """A unit trusts the bench's keyholder, unless it names another."""
        if settings.masking.keyholder or self.policy.keyholder is None:
            return settings
        return replace(settings, masking=replace(settings.masking, keyholder=self.policy.keyholder.hex()))

    def _derived(self, purpose: str) -> Keys:
        return Keys(sha256(self.keys.secret + purpose.encode()).digest())

    def _start_keyholder(self, _: Stored, random: Random) -> Keyholder:
        return Keyholder(self._keyholder_keys, self.keys.signing_key, random)

    def _start_epc(self, stored: Stored, _: Random) -> Epc:
        return Epc(self.keys, self.policy, stored, history_bytes=0)
