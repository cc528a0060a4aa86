"""One intake worker: a Dask actor that reads its share of the cars from the broker, and sends their answers.

It subscribes to each of its cars by name. A shared subscription would deal one parcel's chunks to several
workers, and most brokers have none.
"""

import asyncio
import ssl
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from epc_server.core.batches import Again, Batch, Batcher, Briefing
from epc_server.runtime.tuning import tune_process, use_sodium
from fleetlink.config.address import BrokerAddress
from fleetlink.io.mqtt import MqttLink
from fleetlink.io.tls import tls_context
from fleetlink.protocol.events import Delivered, Event
from fleetlink.transport import topics
from fleetlink.wire import unpack

GATHER_S = 0.5  # so a car waits this much longer for its answer
CONNECT_WITHIN_S = 20.0
PROBE_WITHIN_S = 10.0
SUBSCRIBE_AT_ONCE = 2000  # topics; a probe follows each lot, so that no queue grows long
ORPHANED_AFTER_S = 120.0  # without a call from the EPC; closing a round of a million cars takes less
NO_RIGHTS = "the broker does not let intake workers read. Run `epc-server broker-config` again, and reload it"


class IntakeFault(Exception):
    """The worker is of no more use. It says why in the operator's words."""


def share_of(name: str, shares: int) -> int:
    return zlib.crc32(name.encode()) % shares


@dataclass(frozen=True)
class Post:
    """Where a worker reads, and as whom."""

    share: int
    shares: int
    broker: BrokerAddress
    check_hostname: bool
    tls_files: dict[str, bytes] = field(repr=False)
    max_parcel_bytes: int


class IntakeWorker:
    """Its methods are coroutines, so Dask runs them all on its worker's event loop.

    It connects only once. Its successor has the same name at the broker, and two would oust each other.
    """

    def __init__(self, post: Post) -> None:
        self._post = post
        self._name = topics.INTAKE_WORKERS[post.share]
        self._batcher = Batcher(post.max_parcel_bytes)
        self._called_at_s = time.monotonic()
        self._probed = False

    async def connect(self, packed_keys: bytes) -> None:
        """Returns when its share of these cars can be heard."""
        tune_process()
        self._news = asyncio.Event()
        self._link = MqttLink(self._post.broker, self._name, self._tls(), self._on_event, serves_fleet=True)
        self._connection = asyncio.create_task(self._link.run_once())
        self._connection.add_done_callback(lambda _: self._news.set())
        self._watch = asyncio.create_task(self._end_when_orphaned())
        if not await self._until(lambda: self._link.connected, CONNECT_WITHIN_S):
            raise IntakeFault(f"the broker at {self._post.broker} does not answer")
        filters = [topics.up(self._name), *self._learn(packed_keys)]
        for start in range(0, len(filters), SUBSCRIBE_AT_ONCE):
            await self._subscribe(filters[start : start + SUBSCRIBE_AT_ONCE])

    async def enrol(self, packed_keys: bytes) -> None:
        self._link.subscribe_all(self._learn(packed_keys))

    async def next_batch(self, briefing: Briefing) -> Batch:
        await self._until(lambda: self._batcher.is_full, GATHER_S)
        self._link.read_on(True)
        use_sodium()  # each call may come in another task
        return self._batcher.next_batch(briefing, time.monotonic())

    async def again(self, order: Again) -> Batch:
        use_sodium()
        return self._batcher.again(order)

    async def publish(self, packed: bytes) -> str | None:
        """Returns why some are dropped, if they are."""
        for topic, payload in unpack(packed, list[tuple[str, bytes]]):
            self._link.publish(topic, payload)
        return self._link.problem

    async def close(self) -> None:
        self._connection.cancel()
        self._watch.cancel()

    def _learn(self, packed_keys: bytes) -> list[str]:
        """Returns the topics of those cars that are in its share."""
        self._batcher.enrol(keys := unpack(packed_keys, dict[str, bytes]))
        return [topics.up(name) for name in keys if share_of(name, self._post.shares) == self._post.share]

    def _on_event(self, event: Event) -> None:
        if not isinstance(event, Delivered):
            self._news.set()
        elif event.topic == topics.up(self._name):
            self._probed = True
            self._news.set()
        else:
            self._batcher.on_delivered(event, time.monotonic())
            if self._batcher.is_full and self._probed:
                self._link.read_on(False)  # the rest waits at the broker
                self._news.set()

    async def _subscribe(self, filters: list[str]) -> None:
        """A broker may grant what it will not deliver, so only a message of our own proves it."""
        self._probed = False
        self._link.read_on(True)
        self._link.subscribe_all(filters)
        self._link.publish(topics.up(self._name), b"probe")
        if not await self._until(lambda: self._probed, PROBE_WITHIN_S):
            raise IntakeFault(NO_RIGHTS)

    async def _until(self, condition: Callable[[], bool], within_s: float) -> bool:
        self._called_at_s = time.monotonic()
        end_s = self._called_at_s + within_s
        while not self._connection.done():
            if condition() or time.monotonic() >= end_s:
                return condition()
            self._news.clear()
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._news.wait(), end_s - time.monotonic())
        if not self._connection.cancelled():
            self._connection.result()
        raise IntakeFault(self._link.problem or "a worker did not hear from the EPC for too long")

    async def _end_when_orphaned(self) -> None:
        while (left_s := self._called_at_s + ORPHANED_AFTER_S - time.monotonic()) > 0:
            await asyncio.wait([self._connection], timeout=left_s)
            if self._connection.done():
                return
        self._connection.cancel()

    def _tls(self) -> ssl.SSLContext:
        with TemporaryDirectory() as folder:  # Python's ssl reads a key only from a file
            for name, content in self._post.tls_files.items():
                Path(folder, name).write_bytes(content)
            context = tls_context(Path(folder))
        context.check_hostname = self._post.check_hostname
        return context
