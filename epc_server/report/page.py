"""Writes the CSV files, and the page with its style, scripts and data inside it."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from epc_server.report import tables, wording
from epc_server.report.charts import chart_data
from epc_server.report.run import Run
from epc_server.report.spread import spread
from fleetlink.io.files import write_atomically

WEB = Path(__file__).parent / "web"
_SOURCES = {
    path.relative_to(WEB).as_posix(): path.read_text(encoding="utf-8")
    for path in WEB.rglob("*")
    if path.is_file()
}
"""Read with the code, so that an upgrade during a long run cannot spoil its report."""


class Picture(NamedTuple):
    caption: str
    jpeg: bytes

    @property
    def address(self) -> str:
        return f"data:image/jpeg;base64,{base64.b64encode(self.jpeg).decode()}"


def write_report(run: Run, folder: Path, pictures: Mapping[str, Sequence[Picture]] | None = None) -> Path:
    """Returns the page's path. Only the bench has `pictures`, by task: no log can bring one into a page."""
    folder.mkdir(parents=True, exist_ok=True)
    cars, neighbours = tables.car_rows(run), tables.neighbour_rows(run)
    write_atomically(folder / "rounds.csv", tables.as_csv(tables.round_rows(run), "round"))
    write_atomically(folder / "cars.csv", tables.as_csv(cars, "vehicle"))
    write_atomically(folder / "updates.csv", tables.as_csv(tables.update_rows(run), "vehicle"))
    if run.units:
        write_atomically(folder / "neighbours.csv", tables.as_csv(neighbours, "receiver"))
    else:
        (folder / "neighbours.csv").unlink(missing_ok=True)
    if run.scores.evaluations:
        write_atomically(folder / "tests.csv", tables.as_csv(tables.evaluation_rows(run), "vehicle"))
    else:
        (folder / "tests.csv").unlink(missing_ok=True)
    updates = run.updates.all.values()
    page = render(
        "report.html",
        pictures=pictures or {},
        run=run,
        cars=cars,
        neighbours=neighbours,
        training_s=spread([each.training_s for each in updates if each.training_s is not None]),
        delivery_s=spread([each.delivery_s for each in updates if each.delivery_s is not None]),
        unseen=sum(each.trained_at_s is None for each in updates),
        data=chart_data(run) | {"drive": run.drive.for_map(run.clusters.cars, run.start_s)},
        **run.figures(),
    )
    write_atomically(folder / "report.html", page)
    return folder / "report.html"


def render(template: str, **values: Any) -> bytes:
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
    return environment.get_template(template).render(values).encode()
