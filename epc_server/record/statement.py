"""What each car is credited with in one trial."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from epc_server.record.leaves import Stub
from fleetlink.errors import Refused
from fleetlink.protocol.messages import Receipt

REMEMBERED_BASES = 1024  # for each car, a bit each


@dataclass(slots=True)
class Statement:
    updates_counted: int = 0
    updates_carried: int = 0
    """For other cars, as their head."""


@dataclass
class Trial:
    trial: int
    first_round: int
    last_round: int
    updates_counted: int = 0
    updates_of_forgotten_cars: int = 0
    receipts_erased: int = 0
    """Those, and the receipts that named a forgotten car as the head."""
    reissues: dict[str, int] = field(default_factory=Counter)
    """By reason, the versions that no round made."""
    vehicles: dict[str, Statement] = field(default_factory=dict)

    def credit(self, counted: Iterable[Stub]) -> None:
        for stub in counted:
            vehicle, head = stub.vehicle.name, stub.head.name
            self.updates_counted += 1
            self.updates_of_forgotten_cars += vehicle is None
            self.receipts_erased += None in (vehicle, head)
            if vehicle is not None:
                self.vehicles.setdefault(vehicle, Statement()).updates_counted += 1
            if head not in (None, vehicle):
                self.vehicles.setdefault(str(head), Statement()).updates_carried += 1


class Repeats:
    """Finds an update that is counted twice, in memory that does not grow with the rounds."""

    def __init__(self) -> None:
        self._bases: dict[str, tuple[int, int]] = {}
        """By car: its newest base, and a bit for that and for each before it."""

    def refuse(self, receipt: Receipt) -> None:
        newest, bits = self._bases.get(receipt.vehicle, (receipt.base, 0))
        if receipt.base > newest:
            bits <<= min(receipt.base - newest, REMEMBERED_BASES)
            newest, bits = receipt.base, bits % (1 << REMEMBERED_BASES)
        bit = 1 << min(newest - receipt.base, REMEMBERED_BASES)
        if bits & bit:
            raise Refused(f"it counts a second update of {receipt.vehicle} to round {receipt.base}")
        self._bases[receipt.vehicle] = newest, (bits | bit) % (1 << REMEMBERED_BASES)
