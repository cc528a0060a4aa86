"""A real EPC with Dask workers and a real broker. Its cars train nothing, but repeat as real ones do."""

import asyncio
import signal
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager
from functools import partial

import numpy as np
import psutil
import pytest

from ch_daemon.forward import Forwarder
from epc_server.admin.mosquitto import reload_mosquitto, write_config
from epc_server.core.epc import Epc
from epc_server.folder.orders import Orders
from epc_server.report.events import read_events
from epc_server.runtime.intake.worker import NO_RIGHTS
from fleetlearn.model_file import load_model
from fleetlink.io.children import ending_with_us
from fleetlink.io.cluster.joining import Cluster
from fleetlink.io.event_log import FILE_NAME
from fleetlink.io.mqtt import MqttLink
from fleetlink.io.tls import tls_context
from fleetlink.protocol.effects import Effects, Publish
from fleetlink.protocol.events import Connected, Delivered
from fleetlink.protocol.messages import Answer, AnswerParcel, Contribution, Receipt, Report, ReportParcel
from fleetlink.protocol.replica import Replica
from fleetlink.transport import topics
from fleetlink.transport.transfer import publish, published_chunk
from fleetlink.weights.codec import exact, quantise
from fleetlink.wire import pack, unpack
from hw_tests.benchmarks import crowd
from hw_tests.datasets import DIGITS_MODEL
from hw_tests.local_fleet import EPC, LocalFleet, free_port
from tests.support import needs
from tests.support.records import audit, run

pytestmark = pytest.mark.long

CARS = [f"car{number}" for number in range(12)]
ONE_ROUND = {"rounds.min_vehicles": len(CARS), "rounds.min_interval_s": 0, "rounds.deadline_s": 600}


class Car:
    def __init__(self, local, name):
        unit = local.add_car(name)
        self.name, self.identity, self.out, self.reports = name, unit.identity(), Effects(), 0
        with local.fleet.store() as store:
            self.replica = Replica.read(store)
        self.forwarder = Forwarder(self.identity, {}, self.out)
        self.link = MqttLink(local.address, name, tls_context(unit.keys), self.on_event)
        self.answered, self.updates = False, []

    def send_update(self):
        """Every other car's is several chunks."""
        number, sizes = CARS.index(self.name), {k: v.size for k, v in self.replica.layout.travelling.items()}
        code, random = (exact, quantise)[number % 2], np.random.default_rng(number)
        parts = {part: code(random.normal(0, 1e-3, size).astype("f4")) for part, size in sizes.items()}
        receipt = self.identity.keys.sign(
            Receipt(self.name, 0, bytes(12), self.name, dict.fromkeys(parts, 1.0))
        )
        self.forwarder.add(Contribution(self.replica.signed_version, parts, (receipt,)))
        self.forwarder.send_due()
        self.updates = self.flush()

    def on_event(self, event):
        if isinstance(event, Connected):
            self.link.subscribe_all([topics.FLEET, topics.down(self.name)])
            self.report()
        elif isinstance(event, Delivered) and (data := published_chunk(event.payload).data)[1] == 6:
            answer = unpack(data, AnswerParcel).answer.verify(Answer, self.identity.credentials.epc_key)
            self.answered = answer.vehicle == self.name
            for verdict in answer.verdicts:
                self.forwarder.on_verdict(verdict)
            self.forwarder.send_due()
            self.flush() if self.answered else self.report()

    def report(self):
        self.reports += 1
        standing = 0, self.replica.version.sha256, 0, True, False, 0, {}, 0, {}, ()
        report = Report(
            self.name, 1, 1, self.reports, "SE", None, *standing, self.forwarder.sent, wire_format=2
        )
        publish(self.out, topics.up(self.name), pack(ReportParcel(self.identity.keys.sign(report))))
        self.flush()

    def flush(self):
        messages = [effect for effect in self.out.take() if isinstance(effect, Publish)]
        for message in messages:
            self.link.publish(message.topic, message.payload)
        return messages


@asynccontextmanager
async def driving(cars):
    links = [asyncio.create_task(car.link.run()) for car in cars]
    yield
    for link in links:
        link.cancel()
    await asyncio.wait(links)


@contextmanager
def running(*arguments):
    command = [sys.executable, "-m", "epc_server", *map(str, arguments)]
    with subprocess.Popen(command, preexec_fn=ending_with_us(signal.SIGTERM)) as process:
        try:
            yield process
        finally:
            process.terminate()


def logged(local, event):
    log = local.fleet.logs / FILE_NAME
    return [entry for entry in read_events(log) if entry["event"] == event] if log.exists() else []


def deals(local):
    return [entry["workers"] for entry in logged(local, "intake") if entry["workers"]]


def has_in_round(local, cars):
    with local.fleet.store() as store:
        return f"; {cars} so far" in str(store.get("waiting_for"))


def without_workers(local):
    """A function that gives the version which the cars' updates make in one process."""
    overrides = [f"{key}={value}" for key, value in ONE_ROUND.items()]
    with local.fleet.store() as store:
        epc = Epc(local.fleet.epc_keys(), Orders(local.fleet, store, overrides).policy(), dict(store))

    def version(cars):
        for message in (message for car in cars for message in car.updates):
            epc.handle(Delivered(message.topic, message.payload), 0)
        return epc.replica.version

    return version


def assert_each_counted_once(local, expected):
    assert [entry["sha256"] for entry in logged(local, "round")] == [expected.sha256.hex()]
    assert sorted(entry["vehicle"] for entry in logged(local, "update_counted")) == sorted(CARS)
    result = audit(local.fleet.path)
    assert result["verified"] and result["trials"][0]["vehicles"].keys() == set(CARS)
    assert "Traceback" not in local.output_file(EPC).read_text()


def test_a_worker_the_scheduler_and_the_epc_are_killed_in_one_round(tmp_path):
    def kill(by_its_peers):
        """A worker is connected to the broker, and the scheduler is not."""
        family = psutil.Process(local.processes[EPC].pid).children()
        ports = {each: {link.raddr.port for link in each.net_connections() if link.raddr} for each in family}
        next(each for each in family if by_its_peers(ports[each])).kill()

    async def scenario():
        async with driving(cars):
            await until(lambda: all(car.answered for car in cars), "an answer to every car")
            faults = (
                partial(kill, lambda ports: local.address.port in ports),
                partial(kill, lambda ports: local.address.port not in ports),
                lambda: (local.stop(EPC, signal.SIGKILL), local.start(EPC)),
            )
            for number, fault in enumerate(faults, start=1):
                dealt = len(deals(local))
                for car in cars[3 * number - 3 : 3 * number]:
                    car.send_update()
                await asyncio.sleep(0.1)  # the workers have them now, and the EPC most likely does not
                fault()
                await until(lambda n=dealt: len(deals(local)) > n, "a new deal")
                await until(partial(has_in_round, local, 3 * number), "the lost updates")
            for car in cars[9:]:
                car.send_update()
            await until(lambda: not any(car.forwarder.updates for car in cars), "every acknowledgement")

    with LocalFleet(tmp_path, load_model(str(DIGITS_MODEL), 0)) as local:
        cars, until = [Car(local, name) for name in CARS], partial(crowd.until, local=local, patience_s=180)
        expected = without_workers(local)
        local.start_epc(ONE_ROUND | {"intake.workers": 2, "dashboard.enabled": False})
        asyncio.run(scenario())
        assert set(deals(local)) == {2} and len(cars[0].updates) > 1
        cluster = psutil.Process(local.processes[EPC].pid).children()
        assert local.stop(EPC) == 0 and not any(each.is_running() for each in cluster)
        assert_each_counted_once(local, expected(cars))


def test_a_named_cluster_serves_once_mosquitto_lets_it_and_holds_no_key_of_the_fleet(tmp_path):
    def cause():
        return local.epc_status()["cause"]

    def holds(secret, dask_worker):
        import pickle

        [actor] = dask_worker.state.actors.values()
        return secret in pickle.dumps((actor._post, vars(actor._batcher)))

    async def scenario():
        await until(lambda: deals(local) == [1], "the worker")
        cars.append(Car(local, CARS[-1]))  # while the EPC runs
        expected = without_workers(local)
        async with driving(cars):
            while not all(car.answered for car in cars):
                await asyncio.sleep(1)
                [car.report() for car in cars if not car.answered]
            for car in cars[:6]:
                car.send_update()
            await until(partial(has_in_round, local, 6), "half the updates")
            local.stop(EPC, signal.SIGKILL)  # the cluster lives on, and its worker is still at the broker
            local.start(EPC)
            await until(lambda: len(deals(local)) == 2, "the next EPC's deal")
            local.add_car("gone")
            for order in ("revoke", "forget"):  # the EPC then builds its core anew
                assert (await asyncio.to_thread(run, order, local.fleet.path, "gone")).exit_code == 0
            for car in cars[6:]:
                car.send_update()
            await until(lambda: not any(car.forwarder.updates for car in cars), "every acknowledgement")
        return expected(cars)

    with LocalFleet(tmp_path, load_model(str(DIGITS_MODEL), 0), needs.program("mosquitto")) as local:
        cars = [Car(local, name) for name in CARS[:-1]]
        until = partial(crowd.until, local=local, patience_s=180)
        rights = local.fleet.broker / "acl"
        rights.write_text(rights.read_text().partition("user _intake")[0])  # as an earlier release wrote it
        address, key = f"tls://127.0.0.1:{free_port()}", local.fleet.cluster_key_file
        named = "--set", f"intake.cluster={address}"
        assert "cannot read the cluster key" in run("start", local.fleet.path, *named).output
        run("cluster", "make-key", key)
        median = "--set", "aggregation.rule=median"
        assert "cannot be merged" in run("start", local.fleet.path, *named, *median).output
        with running("cluster", "scheduler", address, "--key", key):
            local.start_epc(ONE_ROUND | {"intake.cluster": address, "dashboard.enabled": False})
            local.wait_until(lambda: "has no worker" in cause(), "the EPC to miss its workers")
            with running("cluster", "workers", address, "--key", key, "--host", "127.0.0.1", "--count", 1):
                local.wait_until(lambda: NO_RIGHTS in cause(), "the worker to find that it cannot read")
                write_config(local.fleet, local.fleet.broker)
                assert reload_mosquitto(local.fleet.broker)
                expected = asyncio.run(asyncio.wait_for(scenario(), 300))
                with Cluster.at(address, key).join() as client:
                    fleet_keys = (
                        local.fleet.secret_file.read_bytes(),
                        (local.fleet.keys / "ca.key").read_bytes(),
                    )
                    found = [
                        client.run(holds, each) for each in (*fleet_keys, cars[0].identity.keys.signing_key)
                    ]
                assert [any(each.values()) for each in found] == [False, False, True]
        assert_each_counted_once(local, expected)
