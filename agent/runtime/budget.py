"""A day's cellular bytes. No I/O: the counts and both clocks come in, and what to store goes out."""

from msgspec.structs import replace

from fleetlink.transport.transfer import MAX_PACKET_BYTES
from fleetlink.wire import Message

DAY_S = 86_400
STUCK_CLOCK_S = DAY_S + 60  # of running without a new date; the slack lets a good clock come first
DATES_KEPT = 64
WRITES_A_DAY = 200  # for a budget that is used up; a power cut forfeits at most one such step
SAVE_EVERY_S = 600.0
WIRE_SHARE = 1.1  # TLS, TCP and IP headers, and the acknowledgements


class Day(Message, frozen=True):
    used_bytes: int = 0
    running_s: float = 0.0
    dates: tuple[int, ...] = ()
    """The UTC dates that the clock has shown, as days since 1970, with the present one last."""


class Budget:
    def __init__(self, limit_bytes: int, stored: Day) -> None:
        self.limit_bytes = limit_bytes
        self.day = self._stored = stored
        # A download that has begun cannot be refused, so the link closes this much early.
        self._usable_bytes = limit_bytes - min(MAX_PACKET_BYTES, limit_bytes // 4)
        self._queued_bytes = 0
        self.spent = stored.used_bytes >= self._usable_bytes

    def count(self, up_bytes: int, down_bytes: int) -> None:
        """What the socket has carried since the last call."""
        self.day = replace(self.day, used_bytes=self.day.used_bytes + up_bytes + down_bytes)
        self._queued_bytes = max(0, self._queued_bytes - up_bytes - down_bytes)
        self.spent |= self.day.used_bytes >= self._usable_bytes

    def take(self, payload_bytes: int) -> bool:
        """Whether a message fits, beside those that are still queued. One that does not ends the day."""
        self._queued_bytes += round(WIRE_SHARE * payload_bytes)
        self.spent |= self.day.used_bytes + self._queued_bytes > self._usable_bytes
        return not self.spent

    def pass_time(self, elapsed_s: float, clock_s: float) -> None:
        """No date gives a budget twice, and a clock that goes back gives none."""
        day, today = self.day, int(clock_s // DAY_S)
        dates = (*(date for date in day.dates if date != today), today)[-DATES_KEPT:]
        new_date = bool(day.dates) and today > day.dates[-1] and today not in day.dates
        if new_date or day.running_s + elapsed_s >= STUCK_CLOCK_S:
            self.day, self._queued_bytes, self.spent = Day(dates=dates), 0, False
        else:
            self.day = Day(day.used_bytes, day.running_s + elapsed_s, dates)

    def to_store(self) -> Day | None:
        """The stored count runs a step ahead of the true one, so a power cut never gives bytes back."""
        day, stored = self.day, self._stored
        same_day = day.dates == stored.dates and 0 <= day.running_s - stored.running_s < SAVE_EVERY_S
        if same_day and day.used_bytes <= stored.used_bytes:
            return None
        self._stored = replace(day, used_bytes=day.used_bytes + self.limit_bytes // WRITES_A_DAY)
        return self._stored
