import asyncio

import click

from agent.home import home_option
from agent.runtime.memory import give_memory_back_promptly
from fleetlink.io.cli import set_option
from fleetlink.io.files import sole_use
from fleetlink.io.store import StateStore
from fleetlink.io.unit_folder import UnitFolder


@click.command()
@home_option
@set_option
def command(unit: UnitFolder, overrides: tuple[str, ...]) -> None:
    """Run the agent until SIGTERM or Ctrl-C."""
    from agent.runtime.daemon import Daemon
    from agent.settings import load_settings

    give_memory_back_promptly()
    settings = load_settings(unit, overrides)
    with sole_use(unit.path, "agent"), StateStore(unit.state_file) as store:
        store.spare_the_card()
        asyncio.run(Daemon(unit, settings, store, overrides).serve())
