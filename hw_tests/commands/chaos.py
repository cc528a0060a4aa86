import json
from collections import Counter

import click


@click.command()
@click.option("--seeds", type=click.IntRange(1), default=300, show_default=True, help="How many to run.")
@click.option("--first", type=click.IntRange(0), default=0, show_default=True, help="The first seed.")
@click.option("--replay", type=click.IntRange(0), metavar="SEED", help="Run one seed and print its events.")
@click.option("--masked", is_flag=True, help="With masked updates, and faults of the keyholder.")
def command(seeds: int, first: int, replay: int | None, masked: bool) -> None:
    """Drive small fleets through storms of faults in virtual time, and check them after every step."""
    from hw_tests.chaos.storm import Storm

    if replay is not None:
        Storm(replay, lambda entry: click.echo(json.dumps(entry)), masked).run()
        return
    tally, failed = Counter[str](), 0
    for seed in range(first, first + seeds):
        storm = Storm(seed, masked=masked)
        try:
            storm.run()
        except Exception as error:
            failed += 1
            click.echo(
                f"{type(error).__name__}: {error}. Replay: vehicle-hil chaos --replay {seed}"
                + " --masked" * masked
            )
        tally += storm.tally
    for kind, count in sorted(tally.items()):
        click.echo(f"{count:>9,}  {kind}")
    if failed:
        raise click.ClickException(f"{failed:,} of {seeds:,} seeds failed.")
    click.echo(f"All {seeds:,} seeds passed.")
