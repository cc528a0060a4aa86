import time
from pathlib import Path

import click

from agent.home import home_option
from fleetlink.errors import UserError
from fleetlink.io.files import write_atomically
from fleetlink.io.unit_folder import UnitFolder


@click.command()
@home_option
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    default=".",
    help="A new file, or the folder for one. The default is the current folder.",
)
@click.option(
    "--positions/--no-positions", default=True, help="Without positions, it holds no local paths either."
)
def command(unit: UnitFolder, out: Path, positions: bool) -> None:
    """Pack this unit's record for `epc-server report`."""
    from agent.evidence.pack import make_pack

    pack = make_pack(unit, positions)
    if out.is_dir() or not out.suffix:
        out = out / f"{unit.identity().name}-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}.jsonl.gz"
    if out.exists():
        raise UserError(
            f"{out} already exists, and may hold what the unit has since dropped. Choose another --out."
        )
    out.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(out, pack.content, 0o600)
    size_kb = len(pack.content) / 1e3
    click.echo(f"{out}: {pack.events:,} events, {pack.positions:,} of them positions, {size_kb:,.0f} kB")
