import math
from collections.abc import Sequence
from pathlib import Path

import click

from fleetlink.errors import UserError


def _goals(_context: object, _parameter: object, written: Sequence[str]) -> dict[str, float]:
    goals = {}
    for each in written:
        task, _, number = (part.strip() for part in each.rpartition("="))
        try:
            goal = float(number.removesuffix("%").replace(",", ".") + "e-2" * number.endswith("%"))
        except ValueError:
            goal = math.nan
        if not task or not math.isfinite(goal):
            raise click.BadParameter(f"{each!r} is not like road=0.4 or road=40%.")
        goals[task] = goal
    return goals


def _names(folders: Sequence[Path]) -> list[str]:
    """The shortest ends of the paths that tell them apart. An archived trial's folder is only a number."""
    length = 1 + any(folder.name.isdecimal() for folder in folders)
    while len({folder.parts[-length:] for folder in folders}) < len(folders):
        length += 1
    return [str(Path(*folder.parts[-length:])) for folder in folders]


@click.command()
@click.argument(
    "folders", metavar="DIR...", nargs=-1, required=True, type=click.Path(path_type=Path, exists=True)
)
@click.option(
    "--out", type=click.Path(path_type=Path, file_okay=False), required=True, help="The comparison's folder."
)
@click.option(
    "--reach",
    "goals",
    multiple=True,
    metavar="TASK=SCORE",
    callback=_goals,
    help="Say when each run reached this.  [default: the best that all reached]",
)
@click.option("--tensorboard", is_flag=True, help="Also write each run's curves for TensorBoard.")
def command(folders: tuple[Path, ...], out: Path, goals: dict[str, float], tensorboard: bool) -> None:
    """Overlay trials or bench runs, with the settings that differ.

    Each DIR is a report's folder: from `epc-server report`, `vehicle-hil run`, or FLEET/trials/N.
    """
    from epc_server.report import analyse, read_events
    from epc_server.report.comparison import Entrant, contests, write_comparison

    for folder in folders:
        if not (folder / "events.jsonl").is_file():
            raise UserError(
                f"{folder} is not a report's folder: it holds no events.jsonl. "
                "Make one with `epc-server report` or `vehicle-hil run`."
            )
    paths, entrants = list(dict.fromkeys(folder.resolve() for folder in folders)), []
    for name, path in zip(_names(paths), paths, strict=True):
        run = analyse(read_events(path / "events.jsonl"))
        if "title" not in run.about:
            raise UserError(f"{path / 'events.jsonl'} is not the log of a report or of a bench run.")
        entrants.append(Entrant.of(name, run))
        if not (path / "summary.json").exists():
            entrants[-1].failures.append("The run has not finished.")
        if tensorboard:
            from epc_server.report.tensorboard import write_tensorboard

            write_tensorboard(run, out / "tensorboard" / name.lstrip("/"))
    found = contests(entrants, goals)
    page = write_comparison(entrants, found, out)
    for entrant in entrants:
        for failure in entrant.failures:
            click.echo(f"{entrant.name}: {failure}")
    for contest in found:
        click.echo(contest.task)
        for curve in contest.curves:
            line = f"  {curve.entrant.name}: {curve.series.name} {curve.series.final_text}"
            line += f", on test samples {curve.tested.final_text}" if curve.tested else ""
            if contest.goal is not None:
                goal, cost = curve.series.text(contest.goal), curve.reached(contest.goal)
                line += f"; reached {goal} in round {cost.round}" if cost else f"; did not reach {goal}"
            click.echo(line)
    click.echo(page)
