"""Who gets in, and to which topics, on a real EPC with each broker. The clients are ours, on loopback."""

import json
import queue
import ssl
from contextlib import contextmanager

import pytest
from click.testing import CliRunner
from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion

from epc_server.admin.certificates import Authority
from epc_server.cli import main as epc_server
from fleetlink.io.event_log import FILE_NAME
from fleetlink.io.tls import CA_FILE, CERTIFICATE_FILE, KEY_FILE, tls_context
from fleetlink.security.masks import KEYHOLDER
from fleetlink.transport import topics
from fleetlink.transport.transfer import MAX_PACKET_BYTES
from fleetlink.wire import WIRE_FORMAT
from hw_tests.chaos.kills import MODEL
from hw_tests.local_fleet import EPC, LocalFleet
from tests.support import needs

PATIENCE_S = 30
CLOSED = "closed"


@pytest.fixture(scope="module", params=["embedded", "mosquitto"])
def fleet(request, tmp_path_factory):
    mosquitto = needs.program("mosquitto") if request.param == "mosquitto" else None
    with LocalFleet(tmp_path_factory.mktemp("brokers"), MODEL, mosquitto) as fleet:
        for name in ("alice", "bob", "mallory", "leaver"):
            fleet.add_car(name)
        fleet.start_epc({"dashboard.enabled": False})
        fleet.wait_until(lambda: "updates from" in str(fleet.epc_status()["waiting_for"]), "the EPC")
        yield fleet
        fleet.check_running()


class Client:
    def __init__(self, fleet, name, tls, will=None):
        self.name, self.events = name, queue.Queue()
        self.paho = paho.Client(CallbackAPIVersion.VERSION2, name, reconnect_on_failure=False)
        if tls is not None:
            self.paho.tls_set_context(tls)
        if will:
            self.paho.will_set(will, b"will")
        self.paho.on_connect = lambda *given: self.events.put(CLOSED if given[3].is_failure else "in")
        self.paho.on_disconnect = lambda *_: self.events.put(CLOSED)
        self.paho.on_subscribe = lambda *_: self.events.put("subscribed")
        self.paho.on_message = lambda *given: self.events.put((given[2].topic, given[2].payload))
        try:
            self.paho.connect(fleet.address.host, fleet.address.port)
            self.paho.loop_start()
        except OSError:
            self.events.put(CLOSED)
        self.admitted = self.next() == "in"

    def next(self):
        return self.events.get(timeout=PATIENCE_S)

    def subscribe(self, *filters):
        for topic in filters:
            self.paho.subscribe(topic, 1)
            assert self.next() == "subscribed"

    def publish(self, topic, payload=b"x", **options):
        self.paho.publish(topic, payload, 1, **options).wait_for_publish(PATIENCE_S)

    def received_before(self, sender):
        """A broker keeps the order of what it takes, so whatever was let through comes before this mark."""
        sender.publish(topics.v2v(self.name, sender.name), b"mark")
        return list(iter(self.next, (topics.v2v(self.name, sender.name), b"mark")))


@contextmanager
def client(fleet, name, tls=..., **options):
    made = Client(fleet, name, tls_context(fleet.units[name].keys) if tls is ... else tls, **options)
    try:
        yield made
    finally:
        made.paho.disconnect()
        made.paho.loop_stop()


@contextmanager
def car(fleet, name):
    with client(fleet, name) as made:
        assert made.admitted
        made.subscribe(*topics.readable(name))
        yield made


def trusting(fleet, certificate_from=None):
    tls = ssl.create_default_context(cafile=fleet.fleet.keys / CA_FILE)
    if certificate_from:
        tls.load_cert_chain(certificate_from / CERTIFICATE_FILE, certificate_from / KEY_FILE)
    return tls


def test_another_fleets_unit_is_turned_away_and_the_epc_says_so(fleet, tmp_path):
    Authority.create(tmp_path).equip(tmp_path, "alice")
    for tls in (tls_context(tmp_path), trusting(fleet, tmp_path)):
        with client(fleet, "alice", tls) as stranger:
            assert not stranger.admitted
    if fleet.fleet.settings().broker.embedded:
        log = fleet.fleet.logs / FILE_NAME
        fleet.wait_until(lambda: "turned_away" in log.read_text(), "the EPC to log it")
        entry = next(json.loads(line) for line in log.read_text().splitlines() if "turned_away" in line)
        assert "a unit that was enrolled for another fleet" in entry["reasons"]
    else:
        assert "unknown ca" in fleet.output_file("broker").read_text()


def test_nobody_gets_in_without_a_cars_certificate(fleet):
    for tls in (None, trusting(fleet), trusting(fleet, fleet.fleet.broker)):
        with client(fleet, "alice", tls) as stranger:
            assert not stranger.admitted


@pytest.mark.parametrize("victim", ["alice", EPC])
def test_a_car_that_gives_anothers_name_gets_neither_its_session_nor_its_topics(fleet, victim):
    with car(fleet, "alice") as alice, car(fleet, "bob") as bob:
        with client(fleet, victim, tls_context(fleet.units["mallory"].keys)) as poser:
            if poser.admitted:  # Mosquitto lets it in, as mallory
                poser.publish(topics.v2v("bob", "alice"))
                poser.publish(topics.down("bob"))
        assert bob.received_before(alice) == [] and alice.received_before(bob) == []
    assert "closed the connection" not in (fleet.fleet.logs / FILE_NAME).read_text()


def test_a_car_cannot_write_to_the_epcs_topics_or_anothers(fleet):
    with car(fleet, "alice") as alice, car(fleet, "mallory") as mallory:
        for topic in (topics.FLEET, topics.VERSIONS, topics.down("alice"), topics.v2v("alice", "bob")):
            mallory.publish(topic, retain=True)
        assert alice.received_before(mallory) == []
    with car(fleet, "alice") as alice, car(fleet, "bob") as bob:
        assert alice.received_before(bob) == []


def test_a_car_cannot_write_in_anothers_name_to_the_epc(fleet):
    """The EPC counts each message that reaches it, by its fault. Only the second may."""
    with car(fleet, "mallory") as mallory:
        mallory.publish(topics.up("alice"), b"\x07 an unknown format")
        mallory.publish(topics.up("mallory"), WIRE_FORMAT + b" malformed")
    log = fleet.fleet.logs / FILE_NAME
    fleet.wait_until(lambda: "malformed" in log.read_text(), "the EPC to log it")
    assert "unknown wire format" not in log.read_text()


def test_a_car_cannot_read_anothers_topics(fleet):
    with car(fleet, "alice") as alice, car(fleet, "bob") as bob, car(fleet, "mallory") as mallory:
        mallory.subscribe(
            "#", "$SYS/#", "fleet/#", topics.up("+"), topics.up("alice"), topics.v2v("bob", "+")
        )
        alice.publish(topics.up("alice"), WIRE_FORMAT + b" malformed")
        alice.publish(topics.v2v("bob", "alice"))
        assert bob.received_before(alice) == [(topics.v2v("bob", "alice"), b"x")]
        assert mallory.received_before(alice) == []


def test_the_keyholder_reads_only_what_the_epc_sends_to_it(fleet, tmp_path):
    Authority.load(fleet.fleet.keys).equip(tmp_path, KEYHOLDER)
    with client(fleet, KEYHOLDER, tls_context(tmp_path)) as keyholder, car(fleet, "alice") as alice:
        keyholder.subscribe(
            *topics.readable(KEYHOLDER), topics.up("+"), topics.FLEET, topics.v2v("_all", "+")
        )
        alice.publish(topics.up("alice"), WIRE_FORMAT + b" malformed")
        alice.publish(topics.v2v("_all", "alice"))
        assert CliRunner().invoke(epc_server, ["pause", str(fleet.fleet.path)]).exit_code == 0
        next(each for each in iter(alice.next, None) if each[0] == topics.FLEET)
        assert CliRunner().invoke(epc_server, ["resume", str(fleet.fleet.path)]).exit_code == 0
        keyholder.subscribe(*topics.readable(KEYHOLDER))  # nothing came before the broker's answer


def test_a_will_is_no_way_round_the_rules(fleet):
    with car(fleet, "alice") as alice:
        with client(fleet, "mallory", will=topics.down("alice")) as mallory:
            if mallory.admitted:
                mallory.paho.socket().shutdown(2)
                assert mallory.next() == CLOSED
        with car(fleet, "mallory") as mallory:
            assert alice.received_before(mallory) == []


def test_an_oversized_packet_ends_only_its_own_connection(fleet):
    with car(fleet, "alice") as alice, car(fleet, "bob") as bob, car(fleet, "mallory") as mallory:
        mallory.paho.publish(topics.v2v("alice", "mallory"), bytes(MAX_PACKET_BYTES + 1))
        assert mallory.next() == CLOSED
        assert alice.received_before(bob) == []


def test_revoke_cuts_off_an_open_connection_and_bars_a_new_one(fleet):
    with car(fleet, "alice") as alice, car(fleet, "bob") as bob, car(fleet, "leaver") as leaver:
        assert alice.received_before(leaver) == []
        assert CliRunner().invoke(epc_server, ["revoke", str(fleet.fleet.path), "leaver"]).exit_code == 0
        assert alice.next()[0] == bob.next()[0] == topics.FLEET  # the new policy

        if fleet.fleet.settings().broker.embedded:
            assert all(topic == topics.FLEET for topic, _ in iter(leaver.next, CLOSED))
        else:  # the connection stays, and carries nothing
            fleet.wait_until(lambda: "Reloading" in fleet.output_file("broker").read_text(), "Mosquitto")
            leaver.publish(topics.v2v("alice", "leaver"))
            assert alice.received_before(bob) == []
            alice.publish(topics.v2v(topics.EVERYONE, "alice"))
            assert len(bob.received_before(alice)) == 1
            leaver.paho.subscribe(topics.FLEET)
            assert all(topic == topics.FLEET for topic, _ in iter(leaver.next, "subscribed"))
    with client(fleet, "leaver") as again:
        assert not again.admitted
    assert fleet.epc_status()["vehicles"]["leaver"]["revoked"]
