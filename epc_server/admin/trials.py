"""Archives a trial, and starts the next from a new seed."""

import json
import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec
from msgspec.structs import replace

from epc_server.admin.models import build_model, export_encoder
from epc_server.admin.records import archive_finished_trials
from epc_server.core.commands import RESTART
from epc_server.folder.fleet import Fleet
from epc_server.folder.history import fleet_replica
from epc_server.folder.orders import PAUSED, TRIAL, RestartOrder, TrialOrder
from epc_server.folder.status import fleet_status
from epc_server.report.trial import report_trial
from epc_server.runtime.server import give_order
from fleetlink.config.fleet import FleetSettings
from fleetlink.config.model_spec import ModelSpec
from fleetlink.config.settings import build_settings, parse_overrides
from fleetlink.errors import UserError
from fleetlink.io.files import is_in_use, write_atomically
from fleetlink.io.frozen import read_frozen
from fleetlink.protocol.replica import Replica
from fleetlink.weights.layout import Layout, Parts, pack_parts
from fleetlink.wire import pack


def start_trial(fleet: Fleet, seed: int | None, overrides: Sequence[str]) -> tuple[Path, int, int]:
    """Returns the old trial's archive, and the new one's number and seed."""
    build_settings(FleetSettings, {"--set": parse_overrides(overrides)})  # a trial cannot move the broker
    fleet.settings(overrides)
    replica = _newest(fleet)
    seed = replica.policy.model.seed + 1 if seed is None else seed
    encoder = _first_encoder(replace(fleet.model(), seed=seed), replica.layout, fleet.models)
    with _held_still(fleet):
        archive = _archive(fleet, _newest(fleet))
    restart = RestartOrder(pack_parts(encoder), step=0, new_trial=True)
    give_order(fleet, {TRIAL: pack(TrialOrder(seed, tuple(overrides))), RESTART: pack(restart), PAUSED: None})
    try:
        archive_finished_trials(fleet)
    except (OSError, sqlite3.OperationalError) as error:
        raise UserError(
            f"the new trial has begun, but the last one's record stays in state.db until the next: {error}"
        ) from None
    return archive, replica.version.trial + 1, seed


def _newest(fleet: Fleet) -> Replica:
    with fleet.store() as store, store.snapshot():
        return fleet_replica(store)


@contextmanager
def _held_still(fleet: Fleet) -> Iterator[None]:
    """No round may close after the archive was made. If archiving fails, learning goes on."""
    if not (is_in_use(fleet.path) and _newest(fleet).is_learning):
        yield
        return
    try:
        give_order(fleet, {PAUSED: b""}, lambda: not _newest(fleet).is_learning)
        yield
    except BaseException:
        with fleet.store() as store:
            store.change({PAUSED: None})
        raise


def _first_encoder(model: ModelSpec, layout: Layout, models_dir: Path) -> Parts:
    with tempfile.TemporaryDirectory() as scratch:
        built, encoder = build_model(model, Path(scratch), read_frozen(models_dir, layout.frozen))
    if built.travelling != layout.travelling:
        raise UserError(f"{model.name}, as installed here, has another encoder than this fleet.")
    return {name: encoder[name] for name in layout.parts}


def _archive(fleet: Fleet, replica: Replica) -> Path:
    folder = fleet.path / "trials" / str(replica.version.trial)
    folder.mkdir(parents=True, exist_ok=True)
    export_encoder(
        replica.policy.model, replica.layout, replica.encoder, fleet.models, folder / "encoder.safetensors"
    )
    write_atomically(folder / "policy.json", msgspec.json.format(msgspec.json.encode(replica.policy)))
    write_atomically(folder / "status.json", json.dumps(fleet_status(fleet), indent=2).encode())
    if replica.version.step:
        report_trial(fleet, folder, trial=replica.version.trial)
    return folder
