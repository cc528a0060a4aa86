from pathlib import Path

import click

from epc_server.folder.fleet import Fleet, fleet_argument


@click.command()
@fleet_argument
@click.option(
    "--out", required=True, metavar="FILE", type=click.Path(path_type=Path), help=".safetensors or .onnx"
)
@click.option("--round", "number", type=click.IntRange(0), help="An earlier version.  [default: the newest]")
def command(fleet: Fleet, out: Path, number: int | None) -> None:
    """Write the fleet's encoder to a file."""
    from epc_server.admin.models import export_encoder
    from epc_server.folder.history import kept_version

    with fleet.store() as store, store.snapshot():
        replica, version, encoder = kept_version(store, number)
    export_encoder(replica.policy.model, replica.layout, encoder, fleet.models, out)
    click.echo(f"Wrote round {version.number} to {out} (encoder {version.sha256.hex()[:12]}).")
