"""The key that keeps outsiders off V2V. Each revocation starts a new epoch, with a new key.

The keys form a hash chain (Lamport, 1981): a key gives every earlier one, and none gives a later one.
So a car can always read those who lag behind, and can check a new key whoever brings it.
"""

import hashlib
from typing import Annotated

from msgspec import Meta

from fleetlink.errors import Refused
from fleetlink.wire import Bytes32, Message

LAST_EPOCH = 4096  # walking the whole chain takes a few milliseconds
Epoch = Annotated[int, Meta(ge=0, le=LAST_EPOCH)]


class GroupKey(Message, frozen=True, tag=9):
    epoch: Epoch
    secret: Bytes32

    def back_to(self, epoch: int) -> "GroupKey":
        secret = self.secret
        for _ in range(self.epoch - epoch):
            secret = hashlib.sha256(b"vehicle-agent earlier " + secret).digest()
        return GroupKey(min(epoch, self.epoch), secret)


class GroupKeys:
    """The newest key that a car has been given, and all before it."""

    def __init__(self, first: GroupKey) -> None:
        self._keys = [first.back_to(0)]
        self.adopt(first)

    @property
    def newest(self) -> GroupKey:
        return self._keys[-1]

    def __getitem__(self, epoch: int) -> GroupKey:
        if epoch >= len(self._keys):
            raise Refused("sealed with a key that this car lacks")
        return self._keys[epoch]

    def adopt(self, key: GroupKey) -> bool:
        """Whether it was news."""
        chain = [key]
        while chain[-1].epoch > self.newest.epoch:
            chain.append(chain[-1].back_to(chain[-1].epoch - 1))
        oldest = chain.pop()
        if oldest != self._keys[oldest.epoch]:
            raise Refused("not this fleet's key")
        self._keys += reversed(chain)
        return bool(chain)
