import json
from collections.abc import Iterator
from typing import Any

import click

from epc_server.folder.fleet import Fleet, fleet_argument
from fleetlink.io.cli import json_option
from fleetlink.protocol.served_status import served_text


@click.command()
@fleet_argument
@click.option("--find", metavar="TEXT", help="Only the cars with this in their name, role or reasons.")
@click.option("--page", type=click.IntRange(1), help="That page of the cars, with those in trouble first.")
@click.option("--all", "whole", is_flag=True, help="Every car, even of a fleet so large that it is paged.")
@json_option
def command(fleet: Fleet, find: str | None, page: int | None, whole: bool, as_json: bool) -> None:
    """Show the fleet's round, and how each car stands."""
    from epc_server.folder.listing import WHOLE_FOR_PEOPLE, WHOLE_FOR_PROGRAMS
    from epc_server.folder.status import read_fleet

    if whole and page:
        raise click.UsageError("--all has no pages. Leave out --page.")
    status, cars, listing = read_fleet(fleet)
    is_small = len(cars.brief) <= (WHOLE_FOR_PROGRAMS if as_json else WHOLE_FOR_PEOPLE)
    if whole or (is_small and not (find or page)):
        status["vehicles"] = cars.described(listing.found(find) if find else cars.brief)
    else:
        status |= listing.page(listing.found(find or ""), page or 1)
    if as_json:
        click.echo(json.dumps(status))
        return
    car_lines = _page_lines(status) if "listed" in status else _car_lines(status["vehicles"])
    for line in (*_fleet_lines(status), "", *car_lines):
        # The reasons are a car's own words, and must not steer the terminal.
        click.echo("".join(filter(str.isprintable, line)).rstrip())


def _fleet_lines(status: dict[str, Any]) -> Iterator[str]:
    from epc_server.report.wording import duration

    yield f"round {status['round']}, encoder {status['encoder_sha256'][:12]}, model {status['model']}"
    age_s = status["last_round_s_ago"]
    age = "" if age_s is None else f" (the last round closed {duration(age_s)} ago)"
    yield f"{status['state']}{age}" + (f": {status['cause']}" if status["cause"] else "")
    if masking := status["masking"]:
        yield f"updates are masked, in groups of at least {masking['least_group']} cars"
    if status["settings_refused"]:
        yield f"the EPC keeps its earlier settings, because it refused an edit: {status['settings_refused']}"
    if status["converged_round"] is not None:
        yield f"converged in round {status['converged_round']}"
    for task in status["tasks"]:
        words = []
        if score := status["scores"].get(task):
            cars = f"{score['cars']} car{'s' * (score['cars'] > 1)}"
            words.append(f"round {score['round']} scores {score['text']} on the held-out samples of {cars}")
        if task in status["vouched"]:
            vouched = status["vouched"][task]
            words.append(f"the fleet vouches for {'no round yet' if vouched is None else f'round {vouched}'}")
        yield f"{task}: {'; '.join(words) or 'no car has scored it'}"
    for whom, round in status["released"].items():
        yield f"released to {whom}: {'auto' if round is None else f'round {round}'}"
    for reason in status["waiting_for"]:
        yield f"waiting for {reason}"


def _page_lines(status: dict[str, Any]) -> Iterator[str]:
    summary, listed = status["summary"], status["listed"]
    conditions = ", ".join(f"{name} {count:,}" for name, count in summary["conditions"].items() if count)
    yield f"{summary['present']:,} of {summary['enrolled']:,} cars heard lately ({conditions})"
    yield f"{summary['updates_counted']:,} updates counted of {summary['updates_trained']:,} trained"
    for reason, count in summary["reasons"].items():
        yield f"{count:>9,}  {reason}"
    yield ""
    if not listed["found"]:
        yield "no car matches"
        return
    yield from _car_lines(status["vehicles"])
    if listed["pages"] > 1:
        yield ""
        yield (
            f"page {listed['page']:,} of {listed['pages']:,}, of {listed['found']:,} cars with those in "
            "trouble first. For others: --find TEXT, --page N or --all"
        )


def _car_lines(cars: dict[str, Any]) -> Iterator[str]:
    width = max(map(len, ["car", *cars]))
    yield f"{'car':<{width}}  role  round  counted  heard"
    for name, car in cars.items():
        never = car["heard_s_ago"] is None
        heard = "never" if never else f"{car['heard_s_ago']:.0f} s ago"
        role, round = ("-", "-") if never else (car["role"], car["round"])
        counted = f"{car['updates_counted']}/{car['updates_trained']}"
        notes = [*car["problems"], *(f"waiting for {reason}" for reason in car["waiting_for"])]
        notes += [car["missing"]] if car["missing"] and car["missing"] not in notes else []
        yield f"{name:<{width}}  {role:<4}  {round:>5}  {counted:>7}  {heard:<10}  {'; '.join(notes)}"
        for task, served in car["served"].items():
            yield f"{'':<{width}}  serves {task} {served_text(served)}"
