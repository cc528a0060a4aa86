"""Where things are in a unit's folder. The EPC writes it at enrolment, and the agent lives in it."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from fleetlink.config.model_spec import ModelSpec
from fleetlink.errors import Refused, UserError
from fleetlink.io.event_log import log_files
from fleetlink.wire import unpack

if TYPE_CHECKING:
    from fleetlink.security.identity import Identity


@dataclass(frozen=True)
class UnitFolder:
    path: Path

    @classmethod
    def open(cls, path: Path | str) -> "UnitFolder":
        unit = cls(Path(path).expanduser().absolute())
        if not unit.model_file.is_file() or (unit.path / "epc.toml").exists():
            raise UserError(
                f"{path} is not a unit's folder. Make one with `epc-server enroll`, and pass --home."
            )
        return unit

    def model(self) -> ModelSpec:
        try:
            return msgspec.json.decode(self.model_file.read_bytes(), type=ModelSpec)
        except msgspec.DecodeError as error:
            raise UserError(
                f"{self.model_file} is damaged ({error}). Copy it from the fleet's folder."
            ) from None

    def identity(self, with_masks: bool = True) -> "Identity":
        from fleetlink.io.secret_files import read_keys
        from fleetlink.security.identity import (  # 6 MiB, which the trainer does without
            Credentials,
            Identity,
            Keys,
        )

        if not self.secret_file.exists():
            raise UserError(
                f"{self.secret_file} is missing. If `vehicle-agent make-key` made this unit's keys, "
                "copy this folder's content into the folder that it made."
            )
        try:
            identity = Identity(
                Keys(self.secret_file.read_bytes()),
                unpack(self.credentials_file.read_bytes(), Credentials),
                read_keys(self.mask_secret_file) if with_masks and self.mask_secret_file.exists() else None,
            )
            identity.check()
        except Refused:
            raise UserError(
                f"the keys in {self.keys} are damaged or do not belong together. Enrol the unit again."
            ) from None
        return identity

    @property
    def secret_file(self) -> Path:
        return self.keys / "unit.secret"

    @property
    def mask_secret_file(self) -> Path:
        return self.keys / "mask.secret"

    @property
    def credentials_file(self) -> Path:
        return self.keys / "credentials"

    @property
    def settings_file(self) -> Path:
        return self.path / "agent.toml"

    @property
    def model_file(self) -> Path:
        """The fleet's model. The daemon rewrites it when the policy brings another."""
        return self.path / "model.json"

    @property
    def keys(self) -> Path:
        return self.path / "keys"

    @property
    def state_file(self) -> Path:
        return self.path / "state.db"

    @property
    def models(self) -> Path:
        """The serving models, TASK.onnx."""
        return self.path / "models"

    @property
    def decoders(self) -> Path:
        """The trainer's own state."""
        return self.path / "decoders"

    @property
    def samples(self) -> Path:
        return self.path / "samples"

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    @property
    def evaluations(self) -> Path:
        return self.logs / "evaluations.jsonl"

    def record_files(self) -> list[Path]:
        """What goes into a pack."""
        return log_files(self.logs) + [self.evaluations] * self.evaluations.exists()
