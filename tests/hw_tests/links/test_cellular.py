import pytest

from fleetlink.protocol.events import Connected, Delivered, Disconnected
from hw_tests.clock import VirtualClock
from hw_tests.links import packets
from hw_tests.links.cellular import GOOD, KEEP_ALIVE_S, NO_COVERAGE, Cellular
from hw_tests.links.coverage import Rates


class Network:
    def __init__(self):
        self.clock = VirtualClock()
        self.cellular = Cellular(self.clock, delay_s=0.05)
        self.car, self.epc = self.cellular.add("car"), self.cellular.add("epc", wired=True)
        self.at_car, self.at_epc = [], []
        self.car.switch(self.at_car.append)
        self.epc.switch(self.at_epc.append)
        self.wait(1)
        self.epc.subscribe("fleet/up/+")
        self.car.subscribe("fleet/all")
        self.wait(1)
        assert self.at_car == self.at_epc == [Connected()]
        self.at_car.clear()
        self.at_epc.clear()

    def wait(self, seconds):
        self.clock.run_until(self.clock.now_s + seconds)


@pytest.fixture
def net():
    return Network()


def test_a_message_takes_its_size_over_the_rate_plus_the_delay(net):
    net.car.set_rates(Rates(10_000, 10_000))
    net.car.publish("fleet/up/car", bytes(20_000))
    net.wait(packets.publish("fleet/up/car", bytes(20_000)).size_bytes / 10_000 + 0.049)
    assert net.at_epc == []
    net.wait(0.002)
    assert net.at_epc == [Delivered("fleet/up/car", bytes(20_000))]


def test_bytes_count_every_header_and_the_acknowledgements(net):
    before = net.car.bytes.copy()
    net.car.publish("fleet/up/car", bytes(2000))
    net.wait(1)
    mqtt = 1 + 2 + 2 + len("fleet/up/car") + 2 + 2000
    assert net.car.bytes - before == {"up": mqtt + 22 + 2 * 52, "down": 52 + (4 + 22 + 52)}


def test_only_subscribers_get_a_message(net):
    net.epc.publish("fleet/all", b"1")
    net.epc.publish("fleet/versions", b"2")
    net.car.subscribe("fleet/all", wanted=False)
    net.wait(1)
    net.epc.publish("fleet/all", b"3")
    net.wait(1)
    assert net.at_car == [Delivered("fleet/all", b"1")]


def test_a_short_hole_only_delays(net):
    net.car.set_rates(NO_COVERAGE)
    net.car.publish("fleet/up/car", b"1")
    net.car.publish("fleet/up/car", b"2")
    net.wait(10)
    assert net.at_epc == []
    net.car.set_rates(GOOD)
    net.wait(1)
    assert [event.payload for event in net.at_epc] == [b"1", b"2"]
    assert net.at_car == []


def test_a_long_hole_ends_the_session_with_its_messages_and_subscriptions(net):
    net.car.set_rates(NO_COVERAGE)
    net.car.publish("fleet/up/car", b"1")
    net.wait(2 * KEEP_ALIVE_S)
    assert net.at_car == [Disconnected()]
    net.car.set_rates(GOOD)
    net.wait(60)
    net.epc.publish("fleet/all", b"2")
    net.wait(1)
    assert (net.at_car, net.at_epc) == ([Disconnected(), Connected()], [])


def test_an_idle_connection_lasts(net):
    net.wait(10 * KEEP_ALIVE_S)
    assert net.at_car == []


def test_clients_come_back_after_the_broker(net):
    net.cellular.switch_broker(False)
    net.wait(20)
    assert net.at_car == [Disconnected()]
    net.cellular.switch_broker(True)
    net.wait(40)
    assert net.at_car == [Disconnected(), Connected()]
