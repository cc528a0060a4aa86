"""Joins the real broker, which real units dial, to the one in memory."""

import asyncio
from collections.abc import Callable, Collection
from pathlib import Path

from epc_server.admin.certificates import Authority
from fleetlink.config.address import BrokerAddress
from fleetlink.io.mqtt import MqttLink
from fleetlink.io.tls import tls_context
from fleetlink.protocol.events import Connected, Delivered, Event
from fleetlink.security.identity import EPC
from fleetlink.transport import topics
from hw_tests.links.cellular import WIRED, Cellular, VirtualModem


class Envoy(VirtualModem):
    """Stands for the EPC or a simulated car at the real broker, under that name and with its rights."""

    def __init__(
        self,
        network: Cellular,
        name: str,
        reads: Collection[str],
        real: Collection[str],
        broker: BrokerAddress,
        authority: Authority,
        scratch: Path,
        arrive: Callable[[], None],
    ) -> None:
        """It brings in what the `real` units publish to the filters in `reads`."""
        super().__init__(network, 0, WIRED)
        keys = scratch / f"envoy-{name}"
        keys.mkdir()
        authority.equip(keys, name)
        self.link = MqttLink(broker, name, tls_context(keys), self._told)
        self.connected = asyncio.Event()
        self._reads = reads
        self._real = real
        self._arrive = arrive
        for topic_filter in topics.writable(name):
            network.subscribe(self, topic_filter, True)

    def deliver(self, topic: str, payload: bytes) -> None:
        addressee = topic.split("/")[2:3]
        if not addressee or addressee[0] in (topics.EVERYONE, *self._real):
            self.link.publish(topic, payload)

    def _told(self, event: Event) -> None:
        if isinstance(event, Connected):
            for topic_filter in self._reads:
                self.link.subscribe(topic_filter, True)
            self.connected.set()
        elif isinstance(event, Delivered) and event.topic.rpartition("/")[2] in self._real:
            self._arrive()
            self._network.route(event.topic, event.payload)


def reading_lists(through_broker: Collection[str]) -> dict[str, list[str]]:
    """By envoy, given the simulated cars whose V2V goes through the broker. One of them hears broadcasts."""
    reads = {name: [topics.v2v(name, "+")] for name in through_broker}
    if reads:
        reads[min(reads)].append(topics.v2v(topics.EVERYONE, "+"))
    return reads | {EPC: list(topics.readable(EPC))}
