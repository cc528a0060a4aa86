"""Cars that only say HELLO, on loopback."""

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from random import SystemRandom

from agent.core.radio import CARD_EVERY
from agent.core.settings import Clustering
from agent.runtime.v2v import GROUP
from epc_server.core.founding import new_identity
from fleetlink.protocol.geo import Fix, moved
from fleetlink.protocol.messages import Hello
from fleetlink.security.identity import SECRET_BYTES, Keys
from fleetlink.transport.frames import Frames


@contextmanager
def neighbours(epc_keys: Keys, cars: int, near: Fix, port: int) -> Iterator[None]:
    """They drive our way and have no head, so the daemon weighs each of them at every step."""
    identities = (new_identity(epc_keys, f"near{car}", os.urandom(SECRET_BYTES)) for car in range(cars))
    senders = [Frames(identity, 1, SystemRandom()) for identity in identities]
    stop = threading.Event()

    def greet(radio: socket.socket) -> None:
        for number in count(1):
            for car, frames in enumerate(senders):
                if stop.wait(Clustering().hello_interval_s / cars * 0.95):  # sealing takes the rest
                    return
                fix = moved(near, 2.0 * car, 0)
                place = (fix.lat, fix.lon, 10 + car / 10, 90.0)
                hello = Hello(number, "SE", place, 1.0, False, False, round=0, policy=0, owes_update=False)
                radio.sendto(frames.seal(hello, None, number % CARD_EVERY == 1), (GROUP, port))

    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as radio:
        radio.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, socket.inet_aton("127.0.0.1"))
        thread = threading.Thread(target=greet, args=[radio])
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
