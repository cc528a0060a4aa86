"""Finds the classes that a model file names as `package.file:Class`."""

import importlib
from collections.abc import Iterable
from typing import Any


def subclass_named(reference: str, base: type, base_name: str, built_in: Iterable[str] = ()) -> type[Any]:
    """Only a subclass: a model travels over the air, and must not be able to call just any function."""
    module, colon, name = reference.partition(":")
    if not colon:
        raise ValueError(f"{reference!r} is not {' or '.join([*built_in, 'package.file:Class'])}")
    try:
        found = getattr(importlib.import_module(module), name, None)
    except ImportError as error:
        raise ValueError(f"{error}. Install it, or add its folder to PYTHONPATH") from None
    if not (isinstance(found, type) and issubclass(found, base)):
        raise ValueError(f"{module} has no subclass of {base_name} named {name}")
    return found
