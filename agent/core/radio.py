"""A car's end of V2V: seals and paces what goes out, opens and reassembles what comes in."""

import math
from collections import deque
from random import Random

from fleetlink.protocol.effects import Effects, Transmit
from fleetlink.protocol.messages import Hello, Renumber, V2VMessage
from fleetlink.security.group_key import GroupKey
from fleetlink.security.identity import Identity
from fleetlink.transport.frames import Frames
from fleetlink.transport.pacing import FramePace
from fleetlink.transport.transfer import V2V_CHUNK_BYTES, Inbox, Outbox
from fleetlink.wire import Stored, pack, unpack

GROUP_KEY = "group-key"
CARD_EVERY = 4  # HELLOs; a card is 140 bytes
MAX_QUEUED = 32  # short messages; whoever misses one asks again
PARCELS_AT_ONCE = 8  # of the largest size: a full cluster's updates and a version
BOOT_LEAP = 1000  # past the starts that only other cars have seen
MAX_BOOT_GAP = 1 << 20  # more starts than a unit has in its life; a neighbour could otherwise use them all up
RENUMBER_GAP_S = 10.0


class Radio:
    def __init__(
        self,
        identity: Identity,
        stored: Stored,
        pace: FramePace,
        max_parcel_bytes: int,
        random: Random,
        out: Effects,
    ) -> None:
        self.frames = Frames(identity, unpack(stored.get("boot", pack(0)), int) + 1, random)
        out.store("boot", pack(self.frames.boot))
        if GROUP_KEY in stored:
            self.frames.group_keys.adopt(unpack(stored[GROUP_KEY], GroupKey))
        self.outbox = Outbox()
        self.inbox = Inbox(V2V_CHUNK_BYTES, max_parcel_bytes, PARCELS_AT_ONCE * max_parcel_bytes)
        self.pace = pace
        self._out = out
        self._hello: Hello | None = None
        self._queue: deque[tuple[str, V2VMessage]] = deque(maxlen=MAX_QUEUED)
        self._free_at_s = self._renumber_at_s = -math.inf

    @property
    def wake_at_s(self) -> float:
        return self._free_at_s if self._hello or self._queue or self.outbox.busy else math.inf

    def adopt_key(self, key: GroupKey) -> None:
        if self.frames.group_keys.adopt(key):
            self._out.store(GROUP_KEY, pack(key))

    def renumber(self, seen: Renumber, now_s: float) -> None:
        """Somebody has had later frames from this car than it has sent, so it was restored from a backup."""
        frames = self.frames
        ahead = (frames.boot, frames.count) < (seen.boot, seen.count) < (frames.boot + MAX_BOOT_GAP, 0)
        if ahead and now_s >= self._renumber_at_s:
            frames.count_on_from(seen.boot + BOOT_LEAP)
            self._renumber_at_s = now_s + RENUMBER_GAP_S
            self._out.store("boot", pack(frames.boot))
            self._out.log("restored", boot=frames.boot)

    def hello(self, hello: Hello) -> None:
        self._hello = hello

    def send(self, to: str, message: V2VMessage) -> None:
        if (to, message) not in self._queue:
            self._queue.append((to, message))

    def transmit(self, now_s: float) -> None:
        """The next frame, if the pace allows: a HELLO first, then short messages, then chunks."""
        while self.wake_at_s <= now_s:
            to: str | None
            message: V2VMessage
            with_card = False
            if self._hello is not None:
                with_card = self.frames.take_met_stranger() or self._hello.count % CARD_EVERY == 1
                to, message, self._hello = None, self._hello, None
            else:
                to, message = self._queue.popleft() if self._queue else self.outbox.next_chunk()
            if to is None or self.frames.card(to) is not None:
                frame = self.frames.seal(message, to, with_card)
                self._out.add(Transmit(frame, to))
                self._free_at_s = now_s + self.pace.gap_after_s(len(frame))
