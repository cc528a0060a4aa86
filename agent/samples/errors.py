from fleetlink.errors import UserError


class StoreError(UserError):
    """`cause` has no path in it, so it may leave the car in a status."""

    def __init__(self, file: object, cause: str) -> None:
        super().__init__(f"cannot use {file}: {cause}")
        self.cause = cause
