"""One run on the bench, from the board's side. It leaves nothing behind."""

import asyncio
import io
import platform
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from importlib.metadata import version
from pathlib import Path
from typing import IO

import numpy as np

from agent.hil import cable as wire
from agent.hil.ports import Ports
from agent.hil.process import AgentProcess
from agent.hil.ticket import Ticket, dial
from agent.runtime.status import unit_status
from agent.samples import Batch
from agent.samples.store.sample_store import SampleStore
from agent.settings import UnitSettings, load_settings
from fleetlink.errors import UserError
from fleetlink.io.unit_folder import UnitFolder

LOOK_EVERY_S = 0.05


async def join(
    address: str,
    ticket: Ticket,
    say: Callable[[str], None],
    overrides: Sequence[str] = (),
    console: IO[str] | None = None,
) -> None:
    """Until the bench has finished. The agent prints to `console`, or else where this process does."""
    with ExitStack() as stack:
        cable = stack.enter_context(closing(await dial(address, ticket)))
        try:
            await _take_part(cable, stack, say, overrides, console)
        except wire.Unplugged as error:
            raise UserError(f"lost the bench at {address}: {error}.") from None
        except (UserError, OSError) as error:
            cable.send(wire.Failed(str(error)))
            raise


async def _take_part(
    cable: wire.Cable,
    stack: ExitStack,
    say: Callable[[str], None],
    overrides: Sequence[str],
    console: IO[str] | None,
) -> None:
    folder = await cable.receive()
    if not isinstance(folder, wire.Folder):
        raise UserError(f"the bench says: {folder.reason if isinstance(folder, wire.Failed) else folder}")
    scratch = tempfile.TemporaryDirectory(prefix="vehicle-bench-unit-", ignore_cleanup_errors=True)
    unit = UnitFolder(Path(stack.enter_context(scratch)))
    wire.write_files(unit.path, folder.files)
    ports = Ports(cable, stack)
    overrides = [*overrides, *await ports.open(radio=load_settings(unit).v2v.kind == "udp")]
    settings = load_settings(unit, overrides)
    if settings.v2v.kind == "udp" and load_settings(unit).v2v.kind != "udp":
        raise UserError("--set: on the bench, the scenario chooses v2v.link.")
    agent = AgentProcess(unit, overrides, console, lambda line: cable.send(wire.Logged(line)))
    stack.callback(agent.close)
    name = unit.identity().name
    say(f"This board is {name}. Its throwaway --home is {unit.path}")

    orders: asyncio.Queue[wire.Message] = asyncio.Queue()
    jobs = (_listen(cable, ports, orders), _obey(cable, orders, agent, unit, settings), ports.radio.run())
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    result = (tasks[1] if tasks[1] in ended else ended.pop()).result()
    assert result
    cable.send(result)
    await _until_hung_up(cable)
    say(f"The run is over. {name} ended on round {result.round}, encoder {result.encoder_sha256[:12]}.")


async def _listen(cable: wire.Cable, ports: Ports, orders: "asyncio.Queue[wire.Message]") -> None:
    """Traffic passes at once, also while an order takes its time."""
    while True:
        message = await cable.receive()
        if isinstance(message, wire.RadioFrame | wire.Data):
            ports.deliver(message)
        else:
            orders.put_nowait(message)


async def _obey(
    cable: wire.Cable,
    orders: "asyncio.Queue[wire.Message]",
    agent: AgentProcess,
    unit: UnitFolder,
    settings: UnitSettings,
) -> wire.Result:
    while True:
        agent.look()
        match None if orders.empty() else orders.get_nowait():
            case wire.Power(on):
                agent.switch(on)
            case wire.SampleFiles(npz):
                await asyncio.to_thread(_replace_samples, unit, settings, npz)
                board = f"{platform.node()} ({platform.machine()})"
                cable.send(wire.Ready(board, f"vehicle-agent {version('vehicle-agent')}"))
            case wire.Finish():
                await asyncio.to_thread(agent.terminate)
                agent.close()
                status, files = unit_status(unit), wire.read_files(unit.path, unit.models, unit.decoders)
                return wire.Result(status["round"], status["encoder_sha256"], files)
            case _:
                await asyncio.sleep(LOOK_EVERY_S)


def _replace_samples(unit: UnitFolder, settings: UnitSettings, npz: dict[str, bytes]) -> None:
    tasks = unit.model().tasks
    with closing(SampleStore(unit.samples)) as store:
        for task in {*npz, *store.counts()} & tasks.keys():
            batches = [Batch(**np.load(io.BytesIO(npz[task])))] if task in npz else []
            store.add(task, tasks[task], batches, replace=True, settings=settings.samples)


async def _until_hung_up(cable: wire.Cable) -> None:
    """Only then is it sure that the result has left."""
    try:
        while True:
            await cable.receive()
    except wire.Unplugged:
        return
