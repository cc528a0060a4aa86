"""Typed settings from layers of TOML tables and `--set KEY=VALUE`, with errors that name the key."""

import difflib
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import inspect

from fleetlink.errors import UserError

Table = dict[str, Any]
Positive = Annotated[float, msgspec.Meta(gt=0)]
NotNegative = Annotated[float, msgspec.Meta(ge=0)]
Count = Annotated[int, msgspec.Meta(ge=1)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]


class Section(msgspec.Struct, frozen=True):
    """A table of settings. The string below each field describes it in the settings reference.

    `__post_init__` may raise ValueError with a sentence for the user. `build_settings` refuses a key that
    it does not know. Decoding passes over one, so that a newer EPC's policy does not shut a car out.
    """


S = TypeVar("S", bound=msgspec.Struct)


def parse_overrides(pairs: Iterable[str]) -> Table:
    """`a.b=1` becomes `{"a": {"b": "1"}}`. Values stay text until their type is known."""
    table: Table = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals or not key.strip():
            raise UserError(f"--set {pair}: expected KEY=VALUE, such as rounds.deadline_s=60")
        table = merge(table, _nest(key.strip(), value.strip().strip("\"'")))
    return table


def merge(base: Mapping[str, Any], over: Mapping[str, Any]) -> Table:
    merged = dict(base)
    for key, value in over.items():
        both_tables = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge(merged[key], value) if both_tables else value
    return merged


def build_settings(kind: type[S], layers: Mapping[str, Mapping[str, Any]]) -> S:
    """`layers` maps where a table came from to the table. Later layers win."""
    merged: Table = {}
    shape = inspect.type_info(kind)
    for source, table in layers.items():
        try:
            merged = merge(merged, _tidy(dict(table), shape, ""))
        except ValueError as error:
            raise UserError(f"{source}: {error}") from None
    try:
        return msgspec.convert(merged, kind, strict=False)
    except msgspec.ValidationError as error:
        problem, _, where = str(error).partition(" - at `$.")
        key = where.rstrip("`")
        sources = [source for source, table in layers.items() if _find(table, key) is not None]
        value = _find(merged, key)
        named = key if value is None or isinstance(value, dict | list) else f"{key} = {value!r}"
        parts = [(sources or list(layers))[-1], named, problem.replace("`", "")]
        raise UserError(": ".join(filter(None, parts))) from None


def tidy(kind: type[msgspec.Struct], table: Mapping[str, Any]) -> Table:
    """What a table that `build_settings` has taken really sets, with its keys as `kind` spells them."""
    tidied: Table = _tidy(dict(table), inspect.type_info(kind), "")
    return tidied


def _nest(dotted: str, value: Any) -> Table:
    first, dot, rest = dotted.partition(".")
    return {first: _nest(rest, value) if dot else value}


def _find(table: Any, dotted: str) -> Any:
    for key in dotted.split("."):
        table = table.get(key) if isinstance(table, Mapping) else None
    return table


def _tidy(value: Any, shape: inspect.Type, path: str) -> Any:
    """Forgives letter case and dashes in keys and choices, and explains what is left over."""
    if isinstance(shape, inspect.Metadata):
        return _tidy(value, shape.type, path)
    if isinstance(shape, inspect.UnionType):
        real = [option for option in shape.types if not isinstance(option, inspect.NoneType)]
        return _tidy(value, real[0], path) if len(real) == 1 and value is not None else value
    if isinstance(shape, inspect.StructType) and isinstance(value, dict):
        return _tidy_section(value, shape, path)
    if isinstance(shape, inspect.DictType) and isinstance(value, dict):
        return {key: _tidy(item, shape.value_type, f"{path}.{key}") for key, item in value.items()}
    if isinstance(shape, inspect.CollectionType) and isinstance(value, list):
        return [_tidy(item, shape.item_type, f"{path}[{index}]") for index, item in enumerate(value)]
    if isinstance(shape, inspect.LiteralType):
        choices = {str(choice).lower(): choice for choice in shape.values}
        if str(value).strip().lower() not in choices:
            raise ValueError(f"{path} = {value!r} is not one of {', '.join(choices)}")
        return choices[str(value).strip().lower()]
    if isinstance(shape, inspect.FloatType):
        try:
            number = float(value)
        except (TypeError, ValueError):
            number = math.nan
        if isinstance(value, bool) or not math.isfinite(number):
            raise ValueError(f"{path} = {value!r} is not a number such as 2 or 0.5")
        return number
    if isinstance(shape, inspect.IntType | inspect.BoolType):
        return _whole_or_flag(value, shape, path)
    if isinstance(shape, inspect.StructType) and not isinstance(value, shape.cls):
        raise ValueError(f"{path} is a table. Set a key in it, such as {path}.{shape.fields[0].encode_name}")
    return value


def _whole_or_flag(value: Any, shape: inspect.Type, path: str) -> int:
    kind, expected = (
        (bool, "true or false") if isinstance(shape, inspect.BoolType) else (int, "a whole number")
    )
    with suppress(msgspec.ValidationError):
        converted: int = msgspec.convert(
            value.strip() if isinstance(value, str) else value, kind, strict=False
        )
        if abs(converted) < 2**63:  # what msgpack and SQLite hold
            return converted
    raise ValueError(f"{path} = {value!r} is not {expected}")


def _tidy_section(table: Table, shape: inspect.StructType, path: str) -> Table:
    fields = {field.encode_name: field.type for field in shape.fields}
    prefix = f"{path}." if path else ""
    tidied: Table = {}
    for written, item in table.items():
        [(key, value)] = _nest(written, item).items()
        key = key.strip().lower().replace("-", "_")
        if key not in fields:
            close = difflib.get_close_matches(key, fields, n=1)
            hint = f"Did you mean {prefix}{close[0]}?" if close else f"Known here: {', '.join(fields)}."
            while isinstance(item, dict) and item:
                inner, item = next(iter(item.items()))
                written += f".{inner}"
            raise ValueError(f"unknown key {prefix}{written}. {hint}")
        if key in tidied and not isinstance(value, dict):
            raise ValueError(f"{prefix}{key} is set twice")
        tidied = merge(tidied, {key: _tidy(value, fields[key], prefix + key)})
    return tidied
