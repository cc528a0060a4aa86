"""Writes docs/settings.md from the settings' own types: `python docs/make_settings.py`."""

import ast
import inspect
import itertools
import json
from collections.abc import Iterator
from pathlib import Path

import msgspec

from agent.settings import UnitSettings
from epc_server.folder.settings import EpcSettings

PAGE = Path(__file__).with_name("settings.md")

TEXT = """\
# Settings

<!-- Written by docs/make_settings.py. Change the code, and run that. -->

A key `rounds.deadline_s` is `deadline_s` under `[rounds]` in a TOML file, or
`--set rounds.deadline_s=30` for one run.
Files are UTF-8, of up to 1 MiB. Letter case, and `-` for `_`, make no difference in keys and choices.
An unknown key or a wrong value stops the command before it changes anything.

## A unit: `UNIT/agent.toml`

The agent reads these when it starts.

{unit}

## The EPC: `FLEET/epc.toml`

Later sources win: these defaults, the model file's `[policy]`, `epc.toml`, `new-trial --set`,
then `start --set`.
A running EPC follows changes to `epc.toml` and signs them into the cars' policy; `broker`, `intake`,
`storage` and `dashboard` need a restart. If an edit is wrong, it logs why and keeps the last good settings.

{epc}

A scenario's keys are in [the bench's page](bench.md), and a model file's in [models](models.md).
"""


def descriptions(kind: type) -> dict[str, str]:
    """The string below each field."""
    found = {}
    for base in kind.__mro__:
        if base.__module__.partition(".")[0] not in ("builtins", "msgspec"):
            [definition] = ast.parse(inspect.getsource(base)).body
            for field, below in itertools.pairwise(definition.body):
                if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr):
                    found[field.target.id] = " ".join(below.value.value.split())
    return found


def rows(defaults: msgspec.Struct, prefix: str = "") -> Iterator[str]:
    described = descriptions(type(defaults))
    for field in msgspec.structs.fields(defaults):
        value = getattr(defaults, field.name)
        if isinstance(value, msgspec.Struct):
            yield from rows(value, f"{prefix}{field.name}.")
        else:
            shown = "unset" if value is None else f"`{json.dumps(value)}`"
            meaning = described[field.name].replace("|", "\\|")
            yield f"| `{prefix}{field.name}` | {shown} | {meaning} |"


def table(defaults: msgspec.Struct) -> str:
    return "\n".join(["| key | default | meaning |", "| --- | --- | --- |", *rows(defaults)])


def page() -> str:
    return TEXT.format(unit=table(UnitSettings()), epc=table(EpcSettings()))


if __name__ == "__main__":
    PAGE.write_text(page())
