"""The embedded broker: the part of MQTT 3.1.1 that a fleet uses, within bounded memory.

amqtt reads and writes the packets. Its `Broker` is not used, because it enforces no keep-alive, has no bound
on any queue, and compares each message with every car's subscriptions.
"""

from epc_server.runtime.broker.listener import embedded_broker

__all__ = ["embedded_broker"]
