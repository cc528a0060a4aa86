from pathlib import Path

import click

from epc_server.folder.fleet import Fleet, fleet_argument


@click.command()
@fleet_argument
@click.argument("packs", nargs=-1, type=click.Path(path_type=Path, exists=True))
@click.option(
    "--out", type=click.Path(path_type=Path, file_okay=False), required=True, help="The report's folder."
)
@click.option("--trial", type=click.IntRange(min=0), help="The trial's number. The default is the latest.")
@click.option(
    "--positions/--no-positions", default=True, help="Without positions, a report can be published."
)
@click.option("--tensorboard", is_flag=True, help="Also write the curves for TensorBoard.")
def command(
    fleet: Fleet, packs: tuple[Path, ...], out: Path, trial: int | None, positions: bool, tensorboard: bool
) -> None:
    """Write a trial's report, from the EPC's log and any PACKS from `vehicle-agent collect`.

    Each of PACKS is a pack, a folder of packs, or a unit's own folder.
    """
    from epc_server.report.trial import TRACKS, report_trial

    page, run = report_trial(fleet, out, packs, trial, positions)
    if tensorboard:
        from epc_server.report.tensorboard import write_tensorboard

        write_tensorboard(run, out / "tensorboard")
    updates = run.updates.figures()
    click.echo(
        f"trial {run.about['trial']}: {len(run.rounds)} rounds, {updates['counted']} updates counted, "
        f"own records from {len(run.units)} of {len(run.cars)} cars, gaps: {len(run.gaps)}"
    )
    for note in run.notes:
        click.echo(note)
    if run.drive.tracks:
        tracks = f"--set mobility={out / TRACKS} --set vehicles={len(run.drive.tracks)}"
        click.echo(f"replay the drive with: vehicle-hil run city --out DIR {tracks}")
    click.echo(page)
