"""The EPC's only use of torch: a fleet's first encoder, its tasks' graphs, and export."""

from pathlib import Path

import safetensors.numpy

from fleetlink.errors import UserError
from fleetlink.io.files import write_atomically
from fleetlink.layout import Layout, Parts
from fleetlink.model_spec import ModelSpec


def build_model(spec: ModelSpec, models_dir: Path) -> tuple[Layout, Parts]:
    """Returns the first encoder, and writes a servable TASK.onnx for each task, at round 0."""
    from fleetlearn.network import TaskState, initial_encoder, network_for
    from fleetlearn.onnx_export import export_task
    from fleetlearn.onnx_file import fill
    from fleetlearn.train import try_training

    layout, parts = initial_encoder(spec)
    network = network_for(spec)
    files = {}
    for task in spec.tasks:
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


def export_encoder(spec: ModelSpec, layout: Layout, parts: Parts, out: Path) -> None:
    if not out.parent.is_dir():
        raise UserError(f"there is no folder {out.parent}. Make it first.")
    if out.suffix.lower() == ".safetensors":
        content = safetensors.numpy.save(layout.tensors(parts))
    elif out.suffix.lower() == ".onnx":
        from fleetlearn.network import network_for
        from fleetlearn.onnx_export import export_parts

        network = network_for(spec)
        network.load_encoder(parts)
        content = export_parts(network).SerializeToString()
    else:
        raise UserError(f"{out}: the name must end in .safetensors or .onnx.")
    write_atomically(out, content)
