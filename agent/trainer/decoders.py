"""The car's decoders on disk, with the training settings that made them."""

import logging

import msgspec
import safetensors.numpy

from fleetlearn.models.network import TaskState
from fleetlearn.training.train import LocalState
from fleetlink.config.training import Training
from fleetlink.io.files import write_atomically
from fleetlink.io.unit_folder import UnitFolder

_FILE = "decoders.msgpack"


class _Stored(msgspec.Struct):
    trial: int
    training: Training
    weights: dict[str, bytes]
    """By task, as safetensors."""
    classes: dict[str, tuple[str, ...]] = {}


def load_decoders(unit: UnitFolder) -> tuple[LocalState, Training]:
    try:
        stored = msgspec.msgpack.decode((unit.decoders / _FILE).read_bytes(), type=_Stored)
        tasks = {
            task: TaskState(safetensors.numpy.load(weights), classes=stored.classes.get(task, ()))
            for task, weights in stored.weights.items()
        }
    except FileNotFoundError:
        return LocalState(), Training()
    except (msgspec.DecodeError, safetensors.SafetensorError, UnicodeDecodeError):
        logging.getLogger("trainer").warning(
            "%s is damaged, so the decoders start afresh", unit.decoders / _FILE
        )
        return LocalState(), Training()
    return LocalState(stored.trial, tasks), stored.training


def save_decoders(unit: UnitFolder, local: LocalState, training: Training) -> None:
    """Writes only what has changed: with anchors, nothing."""
    weights = {task: safetensors.numpy.save(state.weights) for task, state in local.tasks.items()}
    classes = {task: state.classes for task, state in local.tasks.items()}
    content = msgspec.msgpack.encode(_Stored(local.trial, training, weights, classes))
    path = unit.decoders / _FILE
    if not path.exists() or path.read_bytes() != content:
        unit.decoders.mkdir(mode=0o700, exist_ok=True)
        write_atomically(path, content, 0o600)
