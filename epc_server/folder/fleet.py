"""Where things are in a fleet's folder."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import click
import msgspec

from epc_server.folder.settings import EpcSettings
from fleetlink.config.model_spec import ModelSpec, TaskSpec
from fleetlink.config.settings import build_settings, parse_overrides
from fleetlink.errors import UserError
from fleetlink.io.files import read_toml
from fleetlink.io.secret_files import read_keys
from fleetlink.io.store import StateStore
from fleetlink.security.identity import Keys

T = TypeVar("T")


@dataclass(frozen=True)
class Fleet:
    path: Path

    @classmethod
    def open(cls, path: Path) -> "Fleet":
        fleet = cls(path.expanduser().absolute())
        if not fleet.settings_file.is_file():
            raise UserError(
                f"{path} is not a fleet's folder: it has no epc.toml. Make one with `epc-server init`."
            )
        return fleet

    def settings(self, overrides: Iterable[str] = ()) -> EpcSettings:
        layers = {
            "the model's policy": self.model().policy,
            str(self.settings_file): read_toml(self.settings_file),
            "--set": parse_overrides(overrides),
        }
        return build_settings(EpcSettings, layers)

    def model(self) -> ModelSpec:
        return _read_json(self.model_file, ModelSpec)

    def removed_tasks(self) -> dict[str, TaskSpec]:
        """The encoder has learnt their classes in that order, should they return."""
        file = self.removed_tasks_file
        return _read_json(file, dict[str, TaskSpec]) if file.exists() else {}

    def epc_keys(self) -> Keys:
        return read_keys(self.secret_file)

    def store(self) -> StateStore:
        return StateStore(self.state_file)

    @property
    def settings_file(self) -> Path:
        return self.path / "epc.toml"

    @property
    def model_file(self) -> Path:
        return self.path / "model.json"

    @property
    def removed_tasks_file(self) -> Path:
        return self.path / "removed-tasks.json"

    @property
    def state_file(self) -> Path:
        return self.path / "state.db"

    @property
    def keys(self) -> Path:
        return self.path / "keys"

    @property
    def secret_file(self) -> Path:
        return self.keys / "epc.secret"

    @property
    def cluster_key_file(self) -> Path:
        return self.keys / "cluster.key"

    @property
    def broker(self) -> Path:
        """All that a broker needs, and no key but its own."""
        return self.path / "broker"

    @property
    def models(self) -> Path:
        """Each task's ONNX graph, which enrolment copies to a unit."""
        return self.path / "models"

    @property
    def logs(self) -> Path:
        return self.path / "logs"


def _read_json(file: Path, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(file.read_bytes(), type=kind)
    except msgspec.DecodeError as error:
        raise UserError(f"{file} is damaged ({error}). Restore it from a backup.") from None


fleet_argument = click.argument(
    "fleet", type=click.Path(path_type=Path), callback=lambda _c, _p, path: Fleet.open(path)
)
