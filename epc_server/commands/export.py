from pathlib import Path

import click

from epc_server.folder.fleet import Fleet, fleet_argument
from fleetlink.errors import UserError


@click.command()
@fleet_argument
@click.option(
    "--out", required=True, metavar="FILE", type=click.Path(path_type=Path), help=".safetensors or .onnx"
)
@click.option("--task", metavar="TASK", help="Write this task's whole model, as one .onnx file.")
@click.option(
    "--round",
    "number",
    type=click.IntRange(0),
    help="A kept version.  [default: the newest; with --task, the one that a car without data serves]",
)
def command(fleet: Fleet, out: Path, task: str | None, number: int | None) -> None:
    """Write the fleet's encoder, or one task's whole model, to a file."""
    from epc_server.admin.models import export_encoder, export_model
    from epc_server.folder.history import kept_version
    from epc_server.folder.served import served_round, task_named

    if out.resolve().parent == fleet.models.resolve():
        raise UserError(f"{fleet.models} holds the fleet's own files. Choose another folder.")
    why = ""
    with fleet.store() as store, store.snapshot():
        if task is not None:
            task = task_named(store, task)
            if number is None:
                number, why = served_round(store, task)
        replica, version, encoder = kept_version(store, number)
    if task is None:
        export_encoder(replica.policy.model, replica.layout, encoder, fleet.models, out)
        click.echo(f"Wrote round {version.number} to {out} (encoder {version.sha256.hex()[:12]}).")
        return
    export_model(replica.policy.model_for(version), task, version, replica.layout, encoder, fleet.models, out)
    click.echo(f"Wrote {task} of round {version.number} to {out}{why and f': {why}'}.")
    if not version.has_learnt(task):
        click.echo(
            f"Warning: {task} is not trained yet in that round, so its answers mean nothing.", err=True
        )
