import asyncio
from types import SimpleNamespace

from epc_server.runtime.intake.crew import Crew
from epc_server.runtime.intake.worker import IntakeWorker, Post
from fleetlink.config.address import BrokerAddress
from fleetlink.io.mqtt import MqttLink


def test_answers_that_a_worker_drops_are_in_the_epcs_log(monkeypatch):
    async def post():
        outbox = asyncio.Queue()
        outbox.put_nowait(("fleet/down/a", b"an answer"))
        posting = asyncio.create_task(crew._post(worker, outbox))
        while not (logged or posting.done()):
            await asyncio.sleep(0.01)
        posting.cancel()

    monkeypatch.setattr("fleetlink.io.mqtt.FLEET_QUEUED_BYTES", 0)
    broker, logged = BrokerAddress("127.0.0.1", 8883), []  # it is never dialled
    worker = IntakeWorker(Post(0, 1, broker, True, {}, 1 << 20))
    worker._link = MqttLink(broker, "_intake0", SimpleNamespace(), print, serves_fleet=True)
    worker._link._client = object()
    log = SimpleNamespace(write=lambda event, **fields: logged.append((event, fields["problem"])))
    crew = Crew(SimpleNamespace(log=log), None, 1, broker, True, None)
    asyncio.run(asyncio.wait_for(post(), 60))
    assert logged == [("broker", f"the broker at {broker} takes messages too slowly, so some are dropped")]
