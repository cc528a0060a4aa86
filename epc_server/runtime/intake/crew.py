"""The EPC's intake workers: it deals the cars out to them, takes their batches, and deals anew at any fault.

A worker keeps nothing that matters. What it had not handed over was never acknowledged, so after each
deal the core asks every car to report, and tells it what to send again.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, NoReturn, TypeVar

from epc_server.core.commands import IntakeState
from epc_server.core.epc import Epc
from epc_server.folder.fleet import Fleet
from epc_server.folder.settings import Intake
from epc_server.runtime.intake.worker import IntakeFault, IntakeWorker, Post, share_of
from fleetlink.config.address import BrokerAddress
from fleetlink.errors import UserError
from fleetlink.io.cluster.joining import Cluster
from fleetlink.io.cluster.processes import local_cluster
from fleetlink.io.driver import Driver
from fleetlink.io.extras import require
from fleetlink.protocol.effects import Publish
from fleetlink.security.masks import KEYHOLDER
from fleetlink.transport import topics
from fleetlink.wire import pack

ANSWER_WITHIN_S = 60.0  # the EPC itself may be closing a large round for half of that
SUBSCRIBED_PER_S = 500  # cars, at the least
LOOK_EVERY_S = 2.0
SETTLE_S, LATECOMERS_S = 2.0, 20.0  # a deal makes every car report, so it waits for workers that are starting
RETRY_S = 2.0
POST_EVERY_S = 0.05  # answers share a call to their worker

T = TypeVar("T")
Lend = Callable[[str], dict[str, bytes]]
"""Makes TLS files for a worker of this name."""


def cluster_for(settings: Intake, fleet: Fleet) -> AbstractContextManager[Cluster]:
    require("distributed")
    if settings.cluster.strip():
        return nullcontext(Cluster.at(settings.cluster, fleet.cluster_key_file))
    return local_cluster(settings.workers)


class Crew:
    def __init__(
        self,
        driver: Driver[Epc],
        cluster: Cluster,
        workers: int,
        broker: BrokerAddress,
        check_hostname: bool,
        lend: Lend,
    ) -> None:
        """With `workers` 0 it takes all that the cluster has."""
        self._driver = driver
        self._cluster = cluster
        self._wanted = workers
        self._broker = broker
        self._check_hostname = check_hostname
        self._lend = lend
        self._outboxes: list[asyncio.Queue[tuple[str, bytes]]] = []
        self.state = IntakeState("they are starting")

    def takes(self, message: Publish) -> bool:
        """Whether it is for one car. Between two deals that is dropped, as it is while the broker is away."""
        name = message.topic.rpartition("/")[2]
        if message.topic != topics.down(name) or name == KEYHOLDER:
            return False
        if self._outboxes:
            self._outboxes[share_of(name, len(self._outboxes))].put_nowait((message.topic, message.payload))
        return True

    async def run(self) -> None:
        while True:
            try:
                client = await _answer(self._cluster.join_async(direct_to_workers=True))
                try:
                    with client.as_current():  # where Dask's actors look for it
                        await self._deal(client, await self._settled_workers(client))
                finally:
                    await _try_briefly(client.close)
            except IntakeFault as fault:
                self._note(str(fault))
            await asyncio.sleep(RETRY_S)

    def _note(self, problem: str | None, workers: int = 0) -> None:
        if problem != self.state.problem:
            self.state = IntakeState(problem)
            self._driver.log.write("intake", problem=problem, workers=workers or None)
            self._driver.tell(self.state)

    async def _workers(self, client: Any) -> list[str]:
        return sorted(await _answer(client.nthreads()))

    async def _settled_workers(self, client: Any) -> list[str]:
        clock, most = asyncio.get_running_loop().time, self._wanted or len(topics.INTAKE_WORKERS)
        seen: list[str] = []
        since_s = clock()
        while len(workers := await self._workers(client)) < most:
            if workers != seen:
                seen, since_s = workers, clock()
            elif clock() - since_s >= (LATECOMERS_S if self._wanted else SETTLE_S):
                if workers:
                    break
                self._note(f"the cluster at {self._cluster.address} has no worker")
            await asyncio.sleep(0.25)
        return workers[:most]

    async def _deal(self, client: Any, workers: list[str]) -> None:
        """Until a fault."""
        core, actors = self._driver.core, []
        keys = core.roster.signing_keys()
        try:
            for share, worker in enumerate(workers):
                tls_files, largest = self._lend(topics.INTAKE_WORKERS[share]), core.replica.max_parcel_bytes
                post = Post(share, len(workers), self._broker, self._check_hostname, tls_files, largest)
                placed = client.submit(IntakeWorker, post, actor=True, workers=[worker], pure=False)
                actors.append(await _answer(placed))
            packed, patience_s = pack(keys), ANSWER_WITHIN_S + len(keys) / SUBSCRIBED_PER_S
            await _together(*(_call(actor, "connect", packed, within_s=patience_s) for actor in actors))
            self._outboxes = [asyncio.Queue() for _ in actors]
            self._note(None, len(actors))
            await _together(
                self._watch(client, workers),
                *(self._take_batches(actor, core, len(keys)) for actor in actors),
                *map(self._post, actors, self._outboxes),
            )
        except IntakeFault as fault:
            self._note(str(fault))  # at once, since closing may take a while
            raise
        finally:
            self._outboxes = []
            await asyncio.gather(*(_try_briefly(_call, actor, "close") for actor in actors))

    async def _watch(self, client: Any, dealt: list[str]) -> NoReturn:
        while True:
            await asyncio.sleep(LOOK_EVERY_S)
            workers = await self._workers(client)
            if not set(dealt) <= set(workers):
                raise IntakeFault("a worker has left the cluster")
            if len(dealt) < min(len(workers), self._wanted or len(topics.INTAKE_WORKERS)):
                raise IntakeFault("a worker has joined, and the cars are dealt out anew")

    async def _take_batches(self, actor: Any, core: Epc, known_cars: int) -> NoReturn:
        again = None
        while True:
            if again:
                batch = await _call(actor, "again", again)
            else:
                if keys := core.roster.signing_keys(known_cars):
                    known_cars += len(keys)
                    await _call(actor, "enrol", pack(keys))
                batch = await _call(actor, "next_batch", core.briefing())
            if self._driver.core is not core:
                raise IntakeFault("the EPC has read its state anew")
            if not (again := core.review(batch)):
                self._driver.tell(batch)

    async def _post(self, actor: Any, outbox: asyncio.Queue[tuple[str, bytes]]) -> NoReturn:
        known = None
        while True:
            answers = [await outbox.get(), *(outbox.get_nowait() for _ in range(outbox.qsize()))]
            if (problem := await _call(actor, "publish", pack(answers))) != known:
                known = problem
                self._driver.log.write("broker", problem=problem, connected=True)
            await asyncio.sleep(POST_EVERY_S)


async def _together(*jobs: Coroutine[Any, Any, object]) -> None:
    """The first fault ends them all."""
    tasks = list(map(asyncio.create_task, jobs))
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _call(actor: Any, method: str, *arguments: object, within_s: float = ANSWER_WITHIN_S) -> Any:
    async def call() -> Any:  # Dask refuses even to name the method of a lost actor
        return await getattr(actor, method)(*arguments)

    return await _answer(call(), within_s)


async def _answer(call: Awaitable[T], within_s: float = ANSWER_WITHIN_S) -> T:
    """Whatever goes wrong on the cluster is an `IntakeFault`. A fault of the EPC's own is not."""
    try:
        return await asyncio.wait_for(call, within_s)
    except (IntakeFault, UserError) as error:
        raise IntakeFault(str(error)) from None
    except asyncio.TimeoutError:
        raise IntakeFault(f"the cluster did not answer within {within_s:.0f} s") from None
    except OSError:
        raise IntakeFault("a worker or the scheduler was lost") from None
    except Exception as error:  # such as a rule of the user's that a worker cannot import
        raise IntakeFault(f"a worker failed ({type(error).__name__}: {error})"[:250]) from None


async def _try_briefly(function: Callable[..., Awaitable[object]], *arguments: object) -> None:
    with suppress(IntakeFault):
        await _answer(function(*arguments), RETRY_S)
