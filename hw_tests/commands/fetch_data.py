from pathlib import Path

import click

_SETS = {"vision": ("mnist", "gtsrb"), "drive": ("camvid", "road_signs", "udacity_steering")}


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path, file_okay=False))
@click.option(
    "--model",
    type=click.Choice(list(_SETS), case_sensitive=False),
    default="vision",
    show_default=True,
    help="Fetch the data sets of this model.",
)
@click.option(
    "--only",
    type=click.Choice([name for names in _SETS.values() for name in names], case_sensitive=False),
    help="Fetch just this one.",
)
@click.option("--mirror", metavar="URL", help="A folder on another server that holds the same files.")
def command(folder: Path, model: str, only: str | None, mirror: str | None) -> None:
    """Download data for the demo and for scenarios.

    vision learns MNIST and GTSRB. drive learns CamVid, which is for non-commercial use only,
    road signs, and a drive with steering angles.
    """
    from hw_tests.datasets import driving_sources, fetching

    names = (only,) if only else _SETS[model]
    if names[0] in driving_sources.SOURCES:
        driving_sources.fetch(folder, names, mirror, click.echo)
    else:
        sources = {name: fetching.SOURCES[name] for name in names}
        if mirror:
            sources = {name: source._replace(urls=(mirror,)) for name, source in sources.items()}
        fetching.fetch(folder, sources, click.echo)
    click.echo(f"{folder} now holds {' and '.join(names)}.")
