"""The earlier versions that a fleet has kept."""

from epc_server.core.history import history_key, kept_numbers, mended_replica, open_kept
from fleetlink.errors import Refused, UserError
from fleetlink.protocol.messages import Version
from fleetlink.protocol.replica import Replica
from fleetlink.weights.layout import Parts
from fleetlink.wire import Stored


def fleet_replica(stored: Stored) -> Replica:
    try:
        return mended_replica(stored)
    except Refused as refusal:
        raise UserError(f"the fleet's state.db is damaged ({refusal}). Restore it from a backup.") from None


def kept_version(stored: Stored, number: int | None) -> tuple[Replica, Version, Parts]:
    """The fleet's replica, and the version with this number, or else the newest."""
    replica = fleet_replica(stored)
    if number is None:
        return replica, replica.version, replica.encoder
    if history_key(number) not in stored:
        raise UserError(f"there is no round {number}. The fleet has kept {_ranges(kept_numbers(stored))}.")
    try:
        release, encoder = open_kept(stored, number, replica)
    except Refused:
        raise UserError(
            f"the fleet's copy of round {number} is damaged. Choose a round next to it."
        ) from None
    return replica, release.version.peek(Version), encoder


def _ranges(numbers: list[int]) -> str:
    kept = set(numbers)
    firsts, lasts = ([number for number in numbers if number + step not in kept] for step in (-1, 1))
    spans = (
        f"{first} to {last}" if last > first else str(first)
        for first, last in zip(firsts, lasts, strict=True)
    )
    return f"round{'s' * (len(numbers) > 1)} {', '.join(spans)}"
