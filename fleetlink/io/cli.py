"""What the three commands share: lazy subcommands, `--set`, and errors as one line."""

import importlib
import os
import pkgutil
import sqlite3
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from fleetlink.errors import UserError
from fleetlink.io.extras import naming_extra

set_option = click.option(
    "--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Change a setting for this run only."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class Commands(click.Group):
    """Each module of `package` holds one `command`. Only the one that runs is imported, to save memory."""

    def __init__(self, package: str, name: str, help: str) -> None:
        super().__init__(name=name, help=help, context_settings={"help_option_names": ["-h", "--help"]})
        self._package = package
        click.version_option(package_name="vehicle-agent")(self)

    def list_commands(self, ctx: click.Context) -> list[str]:
        modules = pkgutil.iter_modules(importlib.import_module(self._package).__path__)
        return sorted(module.name.replace("_", "-") for module in modules)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        module = importlib.import_module(f"{self._package}.{cmd_name.replace('-', '_')}")
        command: click.Command = module.command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        _keep_children_out_of_the_working_folder()
        try:
            with naming_extra():
                return super().invoke(ctx)
        except click.UsageError as error:
            cause = error.format_message()
        except UserError as error:
            cause = str(error)
        except BrokenPipeError:
            raise  # click ends quietly when a reader such as `head` has had enough
        except OSError as error:
            cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        except sqlite3.Error as error:
            cause = f"cannot use the stored data: {error}"
        raise click.ClickException(" ".join(cause.splitlines()))


def _keep_children_out_of_the_working_folder() -> None:
    """`python -m` imports from it first, and it may be someone else's. Python 3.10 lacks this switch."""
    with suppress(OSError):  # it has been removed
        if not {"", str(Path.cwd())} & set(sys.path):
            os.environ["PYTHONSAFEPATH"] = "1"
