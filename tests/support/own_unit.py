"""A unit's folder for the toy model, without a fleet around it."""

import asyncio
from contextlib import closing

import msgspec
import numpy as np

from agent.samples import Batch
from agent.samples.store.sample_store import SampleStore
from agent.trainer import Trainer, TrainerSettings
from epc_server.admin.models import build_model
from fleetlink.io.unit_folder import UnitFolder
from tests.support import toy


def make_unit(path, model=toy.MODEL, **samples):
    unit = UnitFolder(path)
    build_model(model, unit.models)
    unit.model_file.write_bytes(msgspec.json.encode(model))
    for task, data in samples.items():
        add(unit, task, data)
    return unit


def add(unit, task, data, test=False):
    with closing(SampleStore(unit.samples)) as store:
        groups = np.arange(len(data)) + 1_000_000 * test
        store.add(task, unit.model().tasks[task], [Batch(data.x, data.y, groups)], test=test)


def with_trainer(unit, scenario, **settings):
    async def run():
        trainer = Trainer(unit, TrainerSettings(**{"priority": "normal"} | settings))
        try:
            return await scenario(trainer)
        finally:
            await trainer.close()

    return asyncio.run(run())
