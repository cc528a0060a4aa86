import click

from epc_server.folder.fleet import Fleet, fleet_argument


@click.command()
@fleet_argument
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), help="[default: the last trial's, plus one]")
@click.option("--set", "overrides", multiple=True, metavar="KEY=VALUE", help="A setting for this trial only.")
def command(fleet: Fleet, seed: int | None, overrides: tuple[str, ...]) -> None:
    """Archive this trial and start another, over the air. Cars keep their identities and data."""
    from epc_server.admin.trials import start_trial

    archive, trial, seed = start_trial(fleet, seed, overrides)
    click.echo(f"Archived trial {trial - 1} in {archive}. Trial {trial} starts from the seed {seed}.")
