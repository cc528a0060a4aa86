"""A real unit's cellular link. Its TLS bytes cross emulated pipes, unread, to a real broker."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from agent.hil.cable import Data
from fleetlink.config.address import BrokerAddress
from hw_tests.links import packets
from hw_tests.links.cellular import NO_COVERAGE, Cellular, VirtualModem
from hw_tests.links.coverage import Rates
from hw_tests.links.pipe import Pipe

READ_BYTES = 16384


class _Call:
    def __init__(self, up: Pipe, down: Pipe, broker: asyncio.StreamWriter) -> None:
        self.up, self.down, self.broker = up, down, broker
        self.reading: asyncio.Task[None] | None = None


class RealModem(VirtualModem):
    """Without coverage a call stalls, and each end must notice by itself, as on the road."""

    def __init__(
        self,
        network: Cellular,
        delay_s: float,
        broker: BrokerAddress,
        to_unit: Callable[[Data], None],
        arrive: Callable[[], None],
    ) -> None:
        super().__init__(network, delay_s, NO_COVERAGE)
        self._broker = broker
        self._to_unit = to_unit
        self._arrive = arrive
        self._calls: dict[int, _Call] = {}

    async def call(self, stream: int) -> None:
        if not (self.rates.up and self._network.broker_up):
            self._to_unit(Data(stream, b""))
            return
        reader, writer = await asyncio.open_connection(self._broker.host, self._broker.port)
        up, down = (Pipe(self._clock, self._delay_s, rate) for rate in self.rates)
        self._calls[stream] = call = _Call(up, down, writer)
        call.reading = asyncio.create_task(self._read(stream, call, reader))

    def from_unit(self, message: Data) -> None:
        if call := self._calls.get(message.stream):
            call.up.send(_wire_bytes(message), self._reached_broker, call, message)

    def set_rates(self, rates: Rates) -> None:
        self.rates = rates
        for call in self._calls.values():
            call.up.set_rate(rates.up)
            call.down.set_rate(rates.down)

    def drop(self) -> None:
        for stream in list(self._calls):
            self._end(stream)

    async def _read(self, stream: int, call: _Call, reader: asyncio.StreamReader) -> None:
        while True:
            message = Data(stream, b"")
            with suppress(OSError):
                message = Data(stream, await reader.read(READ_BYTES))
            self._arrive()
            call.down.send(_wire_bytes(message), self._reached_unit, message)
            if not message.data:
                return

    def _reached_broker(self, call: _Call, message: Data) -> None:
        self._count("up", "down", message)
        if not message.data:
            self._end(message.stream)
        elif not call.broker.is_closing():
            call.broker.write(message.data)

    def _reached_unit(self, message: Data) -> None:
        self._count("down", "up", message)
        self._to_unit(message) if message.data else self._end(message.stream)

    def _count(self, way: str, back: str, message: Data) -> None:
        self.bytes[way] += _wire_bytes(message)
        self.bytes[back] += packets.acknowledgement_bytes(len(message.data))

    def _end(self, stream: int) -> None:
        call = self._calls.pop(stream)
        call.up.close()
        call.down.close()
        call.broker.close()
        if call.reading:
            call.reading.cancel()
        self._to_unit(Data(stream, b""))


def _wire_bytes(message: Data) -> int:
    return packets.tcp_bytes(len(message.data)) or packets.TCP_IP_BYTES
