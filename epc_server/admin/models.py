"""The EPC's only use of torch: a fleet's first encoder, its tasks' graphs, and export."""

from pathlib import Path

import safetensors.numpy

from fleetlink.config.model_spec import ModelSpec
from fleetlink.errors import UserError
from fleetlink.io.files import write_atomically
from fleetlink.io.frozen import read_frozen
from fleetlink.weights.frozen import split_frozen
from fleetlink.weights.layout import Layout, Parts


def described(spec: ModelSpec) -> ModelSpec:
    from fleetlearn.models.network import with_feature_maps

    return with_feature_maps(spec)


def build_model(spec: ModelSpec, models_dir: Path) -> tuple[Layout, Parts]:
    """Returns the first encoder with its frozen parts, and writes each task's TASK.onnx at round 0."""
    from fleetlearn.models.network import TaskState, initial_encoder, network_for
    from fleetlearn.onnx.export import export_task
    from fleetlearn.onnx.served_file import fill
    from fleetlearn.training.train import try_training

    layout, parts = initial_encoder(spec)
    network = network_for(spec)
    files = {}
    for task in spec.tasks:
        network.load_encoder(parts)
        try_training(network, task)
        network.load_encoder(parts)
        network.load_task(task, TaskState())
        files[task] = fill(
            export_task(network, task), network, task, {"round": 0, "trial": 0, "trained": False}
        )
    models_dir.mkdir(parents=True, exist_ok=True)
    for task, content in files.items():
        write_atomically(models_dir / f"{task}.onnx", content)
    return layout, parts


def found_model(spec: ModelSpec, models_dir: Path) -> tuple[Layout, Parts]:
    """For a new fleet. Its frozen weights go into their file, and the rest is its first version."""
    layout, encoder, frozen = split_frozen(*build_model(spec, models_dir))
    if layout.frozen and frozen:
        write_atomically(models_dir / layout.frozen.name, frozen)
    return layout, encoder


def export_encoder(spec: ModelSpec, layout: Layout, parts: Parts, models_dir: Path, out: Path) -> None:
    if not out.parent.is_dir():
        raise UserError(f"there is no folder {out.parent}. Make it first.")
    if layout.frozen:
        from fleetlearn.models.network import network_for

        layout, parts = network_for(spec).layout, parts | read_frozen(models_dir, layout.frozen)
    if out.suffix.lower() == ".safetensors":
        content = safetensors.numpy.save(layout.tensors(parts))
    elif out.suffix.lower() == ".onnx":
        from fleetlearn.models.network import network_for
        from fleetlearn.onnx.export import export_parts

        network = network_for(spec)
        network.load_encoder(parts)
        content = export_parts(network).SerializeToString()
    else:
        raise UserError(f"{out}: the name must end in .safetensors or .onnx.")
    write_atomically(out, content)
