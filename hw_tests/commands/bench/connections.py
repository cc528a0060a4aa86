import click

from fleetlink.io.cli import json_option
from hw_tests.benchmarks.options import find_mosquitto, scratch, show

BROKERS = ("embedded", "mosquitto")


@click.command()
@click.option("--cars", type=click.IntRange(2, 20_000), default=2000, show_default=True)
@click.option("--broker", type=click.Choice(BROKERS), help="Only this one.  [default: both]")
@json_option
def command(cars: int, broker: str | None, as_json: bool) -> None:
    """One round of a fleet in which each car has its own TLS connection."""
    from hw_tests.benchmarks import connections

    chosen = [broker] if broker else BROKERS
    programs = {name: find_mosquitto() if name == "mosquitto" else None for name in chosen}
    with scratch() as folder:
        figures = {name: connections.measure(folder / name, cars, each) for name, each in programs.items()}
    show(figures, connections.targets(figures), as_json)
