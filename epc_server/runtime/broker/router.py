"""Takes each message to its subscribers, and decides what happens when one of them falls behind."""

from collections.abc import Callable
from typing import Protocol

from epc_server.runtime.broker.outbox import MqttMessage, SessionOutbox
from fleetlink.transport import topics

MAX_FOR_EPC_BYTES = 16 << 20  # a thousand default updates. Beyond that, the cars wait
PARCELS_FOR_CAR = 4  # of the largest size: a catch-up, a policy, and two versions that come meanwhile
MAX_BEFORE_FRAME_BYTES = 1 << 20  # 256 frames. One that waits behind more would be stale


class Subscriber(Protocol):
    name: str
    outbox: SessionOutbox

    def complain(self, fault: str) -> None: ...

    def cut_off(self, fault: str) -> None: ...


class Router:
    def __init__(self, max_parcel_bytes: Callable[[], int]) -> None:
        self._max_parcel_bytes = max_parcel_bytes
        self._qos_by_filter: dict[str, dict[Subscriber, int]] = {}

    def subscribe(self, subscriber: Subscriber, topic_filter: str, qos: int) -> None:
        self._qos_by_filter.setdefault(topic_filter, {})[subscriber] = qos

    def unsubscribe(self, subscriber: Subscriber, topic_filter: str) -> None:
        self._qos_by_filter.get(topic_filter, {}).pop(subscriber, None)

    async def route(self, message: MqttMessage) -> None:
        # The fleet's filters have a wildcard only as their last level, so two look-ups find them all.
        for topic_filter in (message.topic, f"{message.topic.rpartition('/')[0]}/+"):
            for subscriber, qos in list(self._qos_by_filter.get(topic_filter, {}).items()):
                await self._deliver(message._replace(qos=min(qos, message.qos)), subscriber)

    async def _deliver(self, message: MqttMessage, to: Subscriber) -> None:
        """Only a server holds senders back. A slow car must not, and no car may get another cut off."""
        if to.name in topics.SERVERS:
            await to.outbox.put_in_turn(message, MAX_FOR_EPC_BYTES)
        elif message.topic.startswith(topics.V2V) and to.outbox.size_bytes >= MAX_BEFORE_FRAME_BYTES:
            to.complain("reads too slowly, and misses V2V frames")
        elif to.outbox.size_bytes >= PARCELS_FOR_CAR * self._max_parcel_bytes():
            to.cut_off("fell too far behind in reading")  # it dials again, and catches up
        else:
            to.outbox.put(message)
