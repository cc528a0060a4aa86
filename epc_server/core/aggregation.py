"""Finds the rule and the optimiser that the settings name: a built-in one, or the user's own class."""

import pickle
import pkgutil
from collections.abc import Mapping
from typing import Any

import numpy as np

from epc_server.optimizers import OPTIMIZERS, Optimizer
from epc_server.rules import RULES, Rule
from fleetlink.config.fleet import Aggregation
from fleetlink.errors import UserError
from fleetlink.weights.layout import Parts, pack_parts, unpack_parts


def rule_for(settings: Aggregation) -> type[Rule]:
    rule: type[Rule] = _find(settings.rule, RULES, Rule)
    return rule


def optimizer_for(settings: Aggregation) -> Optimizer:
    optimizer: Optimizer = _find(settings.optimizer_name, OPTIMIZERS, Optimizer)(settings)
    return optimizer


def try_out(settings: Aggregation) -> None:
    """Two rounds on three values, so that a mistake in the user's class shows before any car sends."""
    update = np.array([0.1, -0.2, 0.0], np.float32)
    key = "rule"
    try:
        rule = rule_for(settings)(update.size, settings)
        rule.add(update.copy(), 1)
        rule.add(np.flip(update).copy(), 3)
        _check(rule.result(), update.size)
        key = "optimizer"
        state: Parts = {}
        for _ in range(2):
            change, state = optimizer_for(settings).step(update.copy(), state)
            _check(change, update.size)
            state = unpack_parts(pack_parts(state))
    except Exception as error:  # the user's own code may raise anything
        advice = " Install it, or add its folder to PYTHONPATH." if isinstance(error, ImportError) else ""
        named = f"aggregation.{key} = {getattr(settings, key)!r}"
        raise UserError(f"{named}: {type(error).__name__}: {error}.{advice}") from error


def try_merging(settings: Aggregation) -> None:
    """Intake workers each add some of the updates, and send their rules to the EPC to be merged."""
    updates = np.array([[0.1, -0.2, 0.0], [0.3, 0.1, -0.7], [0.0, 0.9, 0.2]], np.float32)
    whole, one, other = (rule_for(settings)(3, settings) for _ in range(3))
    try:
        for vehicles, (update, share) in enumerate(zip(updates, (one, other, other), strict=True), start=1):
            whole.add(update.copy(), vehicles)
            share.add(update.copy(), vehicles)
        one.merge(pickle.loads(pickle.dumps(other)))
        if not np.allclose(one.result(), whole.result()):
            raise ValueError("merged, its sums give another result")
    except Exception as error:  # the user's own code may raise anything
        raise UserError(
            f"aggregation.rule = {settings.rule!r} cannot be merged from intake workers ({error}). "
            "Use mean or paper, or unset intake.workers and intake.cluster."
        ) from error


def _find(name: str, built_in: Mapping[str, type], base: type) -> Any:
    found = built_in.get(name) or pkgutil.resolve_name(name)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise TypeError(f"it is not a subclass of {base.__module__.rpartition('.')[0]}.{base.__name__}")
    return found


def _check(values: object, size: int) -> None:
    if not (isinstance(values, np.ndarray) and values.shape == (size,) and np.isfinite(values).all()):
        raise ValueError(f"for {size} values it must give an array of {size} finite ones, not {values!r}")
