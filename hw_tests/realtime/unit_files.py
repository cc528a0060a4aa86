"""What a real unit is given for a run, and what the bench makes of the models that it gives back."""

import io
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from agent.core.gate import Held
from agent.hil import cable as wire
from agent.samples import Batch
from agent.settings import UnitSettings
from agent.trainer.decoders import load_decoders
from agent.trainer.jobs import CarState
from agent.trainer.publisher import model_in, read_graph
from epc_server.admin.certificates import Authority
from fleetlearn.models.network import TaskState, network_for
from fleetlearn.training.train import LocalState
from fleetlink.config.model_spec import ModelSpec
from fleetlink.io.store import StateStore
from fleetlink.io.unit_folder import UnitFolder
from fleetlink.security.identity import Identity
from fleetlink.wire import Stored, pack
from hw_tests.datasets.frames import at_task_size
from hw_tests.virtual.plan import Plan


def folder_for(
    identity: Identity,
    plan: Plan,
    settings: UnitSettings,
    state: Stored,
    authority: Authority,
    models: Path,
    path: Path,
) -> wire.Folder:
    """As `epc-server enroll` makes one, for a fleet that lives only as long as the run."""
    unit = UnitFolder(path)
    unit.keys.mkdir(parents=True)
    unit.secret_file.write_bytes(identity.keys.secret)
    unit.credentials_file.write_bytes(pack(identity.credentials))
    if identity.mask_keys is not None:
        unit.mask_secret_file.write_bytes(identity.mask_keys.secret)
    authority.equip(unit.keys, identity.name)
    unit.settings_file.write_bytes(msgspec.toml.encode(_without_unset(msgspec.to_builtins(settings))))
    unit.model_file.write_bytes(msgspec.json.encode(plan.model))
    shutil.copytree(models, unit.models)
    StateStore.create(unit.state_file, state)
    return wire.Folder(wire.read_files(path, path))


def samples_for(tasks: Mapping[str, Batch], model: ModelSpec) -> wire.SampleFiles:
    files = {task: io.BytesIO() for task in tasks}
    for task, samples in tasks.items():
        x, y, groups = at_task_size(samples, model.tasks[task])
        np.savez(files[task], x=x, y=y, groups=groups)
    return wire.SampleFiles({task: file.getvalue() for task, file in files.items()})


def learnt_by(result: wire.Result, model: ModelSpec, samples: Mapping[str, Batch], path: Path) -> CarState:
    """The files that it serves, in the form in which a simulated car keeps them, so both are scored alike."""
    wire.write_files(path, result.files)
    unit, network = UnitFolder(path), network_for(model)
    local, _ = load_decoders(unit)
    served = {
        task: model_in(read_graph(unit.models / f"{task}.onnx"), network, task, local.of(task))
        for task in model.tasks
    }
    counted = {
        task: TaskState(counts=network.tasks[task].kind.class_counts(batch.y))
        for task, batch in samples.items()
    }
    return CarState(LocalState(tasks=counted), {task: Held(each) for task, each in served.items() if each})


def _without_unset(table: dict[str, Any]) -> dict[str, Any]:
    """TOML has no null."""
    return {
        key: _without_unset(value) if isinstance(value, dict) else value
        for key, value in table.items()
        if value is not None
    }
