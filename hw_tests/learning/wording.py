"""A task's figures as people read them."""

import math
from collections.abc import Mapping

_SHARES = {"own_mix": "own-mix", "all_class": "all-class", "miou": "mIoU", "map50": "mAP50"}


def figure_name(key: str) -> str:
    return "RMSE" if key == "rmse" else _SHARES.get(key, key)


def figure_value(key: str, value: float | None) -> str:
    if value is None or math.isnan(value):
        return "none"
    return f"{value:.1%}" if key in _SHARES else f"{value:.4g}"


def figures_text(figures: Mapping[str, float | None]) -> str:
    return ", ".join(f"{figure_name(key)} {figure_value(key, value)}" for key, value in figures.items())
