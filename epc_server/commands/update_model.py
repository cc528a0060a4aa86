import click

from epc_server.folder.fleet import Fleet, fleet_argument
from fleetlink.config.model_spec import ModelSpec
from fleetlink.errors import UserError


@click.command()
@fleet_argument
@click.argument("file")
def command(fleet: Fleet, file: str) -> None:
    """Take new or changed tasks from a model FILE, and keep the encoder. A running fleet follows."""
    import msgspec

    from epc_server.admin.model_changes import describe_changes, keeping_class_outputs
    from epc_server.admin.models import build_model
    from epc_server.folder.settings import EpcSettings
    from fleetlearn.model_file import load_model
    from fleetlink.config.settings import build_settings
    from fleetlink.io.files import write_atomically

    old = fleet.model()
    new = load_model(file, old.seed)
    if (new.seed, _architecture(new)) != (old.seed, _architecture(old)):
        raise UserError(
            f"{file} has another seed or [encoder] than the fleet's model, {old.name}. "
            "Change only its tasks, or make a new fleet with `epc-server init`."
        )
    build_settings(EpcSettings, {f"{file}: policy": new.policy})
    removed = fleet.removed_tasks()
    new = keeping_class_outputs(old, new, removed)
    build_model(new, fleet.models)
    if gone := {name: task for name, task in old.tasks.items() if name not in new.tasks}:
        write_atomically(fleet.removed_tasks_file, msgspec.json.encode(removed | gone))
    write_atomically(fleet.model_file, msgspec.json.encode(new))
    for task in old.tasks.keys() - new.tasks.keys():
        (fleet.models / f"{task}.onnx").unlink(missing_ok=True)
    click.echo("\n".join(describe_changes(old, new)) or "The tasks are as they were.")


def _architecture(model: ModelSpec) -> dict[str, tuple[object, ...]]:
    """Leaves out where the pretrained weights lie, which depends on where the file does."""
    return {
        name: (part.module, part.options, part.shape, part.frozen) for name, part in model.encoder.items()
    }
