"""The operator's orders. A command stores one, and the EPC carries it out, now or at its next start."""

from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from epc_server.core.aggregation import try_merging, try_out
from epc_server.core.commands import RESTART, Command, Enrol, Restart, SetPolicy
from epc_server.folder.fleet import Fleet
from epc_server.folder.settings import Intake
from fleetlink.errors import UserError
from fleetlink.io.store import StateStore
from fleetlink.protocol.policy import Policy
from fleetlink.protocol.serving import Pick
from fleetlink.security.identity import Card, Signed
from fleetlink.weights.layout import unpack_parts
from fleetlink.wire import Message, Stored, stored_under, unpack, unpack_one_of

PAUSED = "operator/paused"
RELEASED = "operator/released/"
REVOKED = "operator/revoked/"
TRIAL = "operator/trial"
KEYHOLDER_KEY = "operator_keyholder"
SETTINGS_REFUSED = "settings_refused"
"""Why the running EPC does not follow the fleet's files as they are now."""


class RestartOrder(Message, frozen=True):
    encoder: bytes
    step: int
    new_trial: bool = False
    learnt: tuple[str, ...] | None = None


class TrialOrder(Message, frozen=True):
    """What sets this trial apart from the fleet's files."""

    seed: int
    overrides: tuple[str, ...]


def revoked(stored: Stored) -> tuple[str, ...]:
    """After a restore, the policy may know of more than the orders do."""
    signed = unpack(stored["policy"], Signed).peek(Policy).revoked
    return tuple(sorted({*signed, *(name for name, _ in stored_under(stored, REVOKED))}))


def releases(stored: Stored) -> dict[str, Pick | None]:
    barred = revoked(stored)
    orders = stored_under(stored, RELEASED)
    return {name: unpack_one_of(pick, Pick | None) for name, pick in orders if name not in barred}


class Orders:
    """Turns what has changed in a fleet's folder into commands for its core."""

    def __init__(self, fleet: Fleet, store: StateStore, overrides: Iterable[str]) -> None:
        self._fleet = fleet
        self._store = store
        self._overrides = tuple(overrides)
        self._seen: object = None
        self._cards = set(store.keys_under("card/"))
        self._intake: Intake | None = None
        self._read_files()

    def policy(self) -> Policy:
        store = self._store
        policy = Policy(self.settings.for_cars(), self._model, PAUSED in store, revoked(store))
        return replace(policy, releases=releases(store), keyholder=store.get(KEYHOLDER_KEY))

    def look_again(self) -> None:
        self._seen = None

    def poll(self, complain: Callable[[str | None], None]) -> Iterator[Command]:
        """When a file has gone wrong, its last good content stays in force. None ends a complaint."""
        files = (self._fleet.settings_file, self._fleet.model_file)
        state = (
            self._store.outside_changes(),
            *(file.stat().st_mtime_ns if file.exists() else 0 for file in files),
        )
        if state == self._seen:
            return
        self._seen = state
        for key in sorted(set(self._store.keys_under("card/")) - self._cards):
            self._cards.add(key)
            yield Enrol(unpack(self._store[key], Card))
        try:
            self._read_files()
        except (UserError, OSError) as error:
            complain(str(error))
        else:
            complain(None)
        if RESTART in self._store:
            order = unpack(self._store[RESTART], RestartOrder)
            yield Restart(
                unpack_parts(order.encoder), order.step, order.new_trial, order.learnt, self.policy()
            )
        else:
            yield SetPolicy(self.policy())

    def _read_files(self) -> None:
        model = self._fleet.model()
        trial = unpack(self._store[TRIAL], TrialOrder) if TRIAL in self._store else TrialOrder(model.seed, ())
        settings = self._fleet.settings((*trial.overrides, *self._overrides))
        try_out(settings.aggregation)
        self._intake = self._intake or settings.intake  # a running EPC keeps the one that it started with
        if self._intake.has_workers:
            try_merging(settings.aggregation)
        self.settings, self._model = settings, replace(model, seed=trial.seed)
