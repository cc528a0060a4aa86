"""A keyholder's folder: its keys, the fleet that it serves, and the cards of the cars that it admits."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from fleetlink.config.address import BrokerAddress
from fleetlink.errors import UserError
from fleetlink.io.files import new_folder, write_atomically
from fleetlink.io.secret_files import read_keys
from fleetlink.io.store import StateStore
from fleetlink.io.tls import CA_FILE, CERTIFICATE_FILE
from fleetlink.io.unit_keys import make_keys, read_carried
from fleetlink.security.masks import MaskCard
from fleetlink.wire import Bytes32


class Invitation(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """From the EPC. It is one file, since a folder from there could bring keys or cards of the EPC's own."""

    keyholder: Bytes32
    fleet: Bytes32
    broker: str
    authority: str
    certificate: str

    def __post_init__(self) -> None:
        BrokerAddress.parse(self.broker)


@dataclass(frozen=True)
class KeyholderFolder:
    path: Path

    @classmethod
    def create(cls, path: Path) -> "KeyholderFolder":
        with new_folder(path) as scratch:
            folder = cls(scratch)
            write_atomically(folder.request_file, msgspec.json.encode(make_keys(folder.secret_file)) + b"\n")
            folder.cars.mkdir()
            StateStore.create(folder.state_file, {})
        return cls.open(path)

    @classmethod
    def open(cls, path: Path) -> "KeyholderFolder":
        folder = cls(path.expanduser().absolute())
        if not folder.secret_file.is_file():
            raise UserError(f"{path} is not a keyholder's folder. Make one with `epc-server keyholder init`.")
        return folder

    def public_key(self) -> bytes:
        return read_keys(self.secret_file).signing_key

    def invitation(self) -> Invitation | None:
        return read_invitation(self.invitation_file) if self.invitation_file.exists() else None

    def join(self, invitation: Invitation) -> None:
        if invitation.keyholder != self.public_key():
            raise UserError("this invitation is for another keyholder.")
        if (earlier := self.invitation()) and earlier.fleet != invitation.fleet:
            raise UserError(
                f"{self.path} serves another fleet. Each fleet needs a keyholder's folder of its own."
            )
        write_atomically(self.keys / CA_FILE, invitation.authority.encode())
        write_atomically(self.keys / CERTIFICATE_FILE, invitation.certificate.encode())
        write_atomically(self.invitation_file, msgspec.json.encode(invitation))

    def admit(self, files: Iterable[Path]) -> list[MaskCard]:
        """All of them, or none. A card takes the place of an earlier one of the same car."""
        if (invitation := self.invitation()) is None:
            raise UserError(f"{self.path} serves no fleet yet. Run `epc-server keyholder join` first.")
        owners = {key: name for name, key in self.mask_keys(lambda _: None).items()}
        cards: dict[str, MaskCard] = {}
        for file in files:
            card = _read_card(file)
            if card.fleet != invitation.fleet:
                raise UserError(f"{file} is of a car in another fleet.")
            if card.keyholder != invitation.keyholder:
                raise UserError(
                    f"{card.vehicle} trusts another keyholder. In its agent.toml, set masking.keyholder to "
                    f"{invitation.keyholder.hex()}, and make its card again."
                )
            if (owner := owners.setdefault(card.mask_key, card.vehicle)) != card.vehicle:
                raise UserError(f"{file} has the key of {owner}, so one unit would count as two cars.")
            if cards.setdefault(card.vehicle, card) != card:
                raise UserError(f"two of these cards are of {card.vehicle}. Give only the newer one.")
        for name, card in cards.items():
            write_atomically(self.cars / f"{name}.card", msgspec.json.encode(card))
        return list(cards.values())

    def mask_keys(self, complain: Callable[[str], None]) -> dict[str, bytes]:
        """By car. A damaged card shuts out only its own car."""
        keys = {}
        for file in self.cars.glob("*.card"):
            try:
                card = _read_card(file)
                keys[card.vehicle] = card.mask_key
            except (UserError, OSError) as error:
                complain(str(error))
        return keys

    @property
    def keys(self) -> Path:
        return self.path / "keys"

    @property
    def secret_file(self) -> Path:
        return self.keys / "keyholder.secret"

    @property
    def request_file(self) -> Path:
        return self.path / "keyholder.request"

    @property
    def invitation_file(self) -> Path:
        return self.path / "invitation.json"

    @property
    def cars(self) -> Path:
        return self.path / "cars"

    @property
    def state_file(self) -> Path:
        """It records only the folder's format."""
        return self.path / "state.db"

    @property
    def logs(self) -> Path:
        return self.path / "logs"


def read_invitation(path: Path) -> Invitation:
    return read_carried(path, Invitation, "an invitation from `epc-server keyholder enroll`")


def _read_card(path: Path) -> MaskCard:
    return read_carried(path, MaskCard, "a card from `vehicle-agent mask-card`")
