"""Each car's connection to the broker, and the broker itself, in memory."""

import math
import random
from collections import Counter
from collections.abc import Callable
from itertools import product

from fleetlink.io.mqtt import FIRST_RETRY_S, KEEP_ALIVE_S, MAX_RETRY_S
from fleetlink.protocol.events import Connected, Delivered, Disconnected, Event
from hw_tests.clock import VirtualClock
from hw_tests.links import packets
from hw_tests.links.coverage import Rates
from hw_tests.links.packets import Packet
from hw_tests.links.pipe import Pipe

HANDSHAKE_TRIPS = 3  # TCP, TLS 1.3, MQTT
GOOD = Rates(10e6 / 8, 50e6 / 8)
WIRED = Rates(math.inf, math.inf)
NO_COVERAGE = Rates(0, 0)


class Cellular:
    """Sessions are clean and nothing is retained, as with the shipped client."""

    def __init__(self, clock: VirtualClock, delay_s: float = 0.025, seed: int = 0) -> None:
        self.clock = clock
        self.rng = random.Random(f"cellular {seed}")
        self.modems: dict[str, VirtualModem] = {}
        self.broker_up = True
        self._delay_s = delay_s
        self._subscribers: dict[str, dict[VirtualModem, None]] = {}

    def add(self, name: str, wired: bool = False) -> "VirtualModem":
        """The server's own link is wired: no delay and no limit."""
        self.modems[name] = VirtualModem(self, 0, WIRED) if wired else VirtualModem(self, self._delay_s, GOOD)
        return self.modems[name]

    def switch_broker(self, up: bool) -> None:
        self.broker_up = up
        if not up:
            for modem in self.modems.values():
                modem.drop()

    def subscribe(self, modem: "VirtualModem", topic_filter: str, wanted: bool) -> None:
        if wanted:
            self._subscribers.setdefault(topic_filter, {})[modem] = None
        else:
            self._subscribers.get(topic_filter, {}).pop(modem, None)

    def route(self, topic: str, payload: bytes) -> None:
        """Filters may hold `+`. Tests override this to lose or repeat messages."""
        for levels in product(*((level, "+") for level in topic.split("/"))):
            for modem in self._subscribers.get("/".join(levels), ()):
                modem.deliver(topic, payload)


class VirtualModem:
    def __init__(self, network: Cellular, delay_s: float, rates: Rates) -> None:
        self.rates = rates
        self.bytes = Counter[str]()
        """`up` and `down`, with all headers and acknowledgements."""
        self._network = network
        self._clock = network.clock
        self._delay_s = delay_s
        self._listener: Callable[[Event], None] | None = None
        self._pipes: tuple[Pipe, Pipe] | None = None
        self._topics: dict[str, None] = {}
        self._attempt = 0  # timers of an earlier connection must do nothing
        self._retry_s = FIRST_RETRY_S
        self._last_heard_s = 0.0

    def switch(self, listener: Callable[[Event], None] | None) -> None:
        """On with a listener, off without."""
        self._hang_up()
        self._listener, self._retry_s = listener, FIRST_RETRY_S
        if listener:
            self._dial(0)

    def set_rates(self, rates: Rates) -> None:
        if rates != self.rates:
            self.rates = rates
            for pipe, rate in zip(self._pipes or (), rates, strict=False):
                pipe.set_rate(rate)

    def publish(self, topic: str, payload: bytes) -> None:
        self._send("up", packets.publish(topic, payload), self._network.route, topic, payload)

    def subscribe(self, topic: str, wanted: bool = True) -> None:
        self._send("up", packets.subscribe(topic), self._subscribed, topic, wanted)

    def deliver(self, topic: str, payload: bytes) -> None:
        if self._listener:
            self._send("down", packets.publish(topic, payload), self._listener, Delivered(topic, payload))

    def drop(self) -> None:
        """The connection breaks, and the client knows it."""
        if self._pipes and self._listener:
            self._hang_up()
            self._redial()
            self._listener(Disconnected())

    def _send(self, way: str, packet: Packet, action: Callable[..., None], *arguments: object) -> None:
        if self._pipes:
            self._pipes[way == "down"].send(packet.size_bytes, self._arrived, way, packet, action, arguments)

    def _arrived(
        self, way: str, packet: Packet, action: Callable[..., None], arguments: tuple[object, ...]
    ) -> None:
        self.bytes[way] += packet.size_bytes
        self.bytes["down" if way == "up" else "up"] += packet.reply_bytes
        self._last_heard_s = self._clock.now_s
        action(*arguments)

    def _subscribed(self, topic: str, wanted: bool) -> None:
        self._topics[topic] = None
        self._network.subscribe(self, topic, wanted)

    def _dial(self, after_s: float) -> None:
        self._clock.after(after_s + HANDSHAKE_TRIPS * 2 * self._delay_s, self._connect, self._attempt)

    def _redial(self) -> None:
        self._dial(self._retry_s * self._network.rng.uniform(0.5, 1.5))
        self._retry_s = min(2 * self._retry_s, MAX_RETRY_S)

    def _connect(self, attempt: int) -> None:
        if attempt != self._attempt or self._listener is None:
            return
        if not (self.rates.up and self._network.broker_up):
            self._redial()
            return
        self._pipes = (
            Pipe(self._clock, self._delay_s, self.rates.up),
            Pipe(self._clock, self._delay_s, self.rates.down),
        )
        self._retry_s, self._last_heard_s = FIRST_RETRY_S, self._clock.now_s
        self.bytes.update(up=packets.HANDSHAKE_BYTES, down=packets.HANDSHAKE_BYTES)
        self._clock.after(KEEP_ALIVE_S, self._keep_alive, attempt, False)
        self._listener(Connected())

    def _keep_alive(self, attempt: int, unanswered: bool) -> None:
        """As in paho: a ping after one silent period, and the end after another."""
        if attempt != self._attempt:
            return
        silent = self._clock.now_s >= self._last_heard_s + KEEP_ALIVE_S
        if silent and self.rates.up:
            self.bytes.update(up=packets.PING_BYTES, down=packets.PING_BYTES)
            self._last_heard_s, silent = self._clock.now_s, False
        if silent and unanswered:
            self.drop()
        else:
            since_s = self._clock.now_s if silent else self._last_heard_s
            self._clock.at(since_s + KEEP_ALIVE_S, self._keep_alive, attempt, silent)

    def _hang_up(self) -> None:
        self._attempt += 1
        for pipe in self._pipes or ():
            pipe.close()
        for topic in self._topics:
            self._network.subscribe(self, topic, False)
        self._pipes, self._topics = None, {}
