"""Writes the CSV files, and the page with its style, scripts and data inside it."""

from pathlib import Path

import jinja2

from epc_server.report import tables, wording
from epc_server.report.charts import chart_data
from epc_server.report.run import Run
from epc_server.report.spread import spread
from fleetlink.io.files import write_atomically

WEB = Path(__file__).parent / "web"
_SOURCES = {path.name: path.read_text(encoding="utf-8") for path in WEB.iterdir()}
"""Read with the code, so that an upgrade during a long run cannot spoil its report."""


def write_report(run: Run, folder: Path) -> Path:
    """Returns the page's path."""
    folder.mkdir(parents=True, exist_ok=True)
    cars, neighbours = tables.car_rows(run), tables.neighbour_rows(run)
    write_atomically(folder / "rounds.csv", tables.as_csv(tables.round_rows(run), "round"))
    write_atomically(folder / "cars.csv", tables.as_csv(cars, "vehicle"))
    write_atomically(folder / "updates.csv", tables.as_csv(tables.update_rows(run), "vehicle"))
    if run.units:
        write_atomically(folder / "neighbours.csv", tables.as_csv(neighbours, "receiver"))
    else:
        (folder / "neighbours.csv").unlink(missing_ok=True)
    updates = run.updates.all.values()
    page = _template().render(
        run=run,
        cars=cars,
        neighbours=neighbours,
        training_s=spread([each.training_s for each in updates if each.training_s is not None]),
        delivery_s=spread([each.delivery_s for each in updates if each.delivery_s is not None]),
        unseen=sum(each.trained_at_s is None for each in updates),
        data=chart_data(run) | {"drive": run.drive.for_map(run.clusters.cars, run.start_s)},
        **run.figures(),
    )
    write_atomically(folder / "report.html", page.encode())
    return folder / "report.html"


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.DictLoader(_SOURCES), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.globals["source"] = _SOURCES.get
    for word in (
        wording.percent,
        wording.number,
        wording.size,
        wording.duration,
        wording.clock,
        wording.setting,
    ):
        environment.filters[word.__name__] = word
    return environment.get_template("report.html")
