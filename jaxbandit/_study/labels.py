"""Settings and summaries as text for tables and plots."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import is_dataclass
from typing import Any

from .._core.checks import check_count

Row = dict[str, Any]

SHOWN = ("bias", "empirical_se", "reported_se", "coverage", "length", "power", "regret")
SHARES = ("coverage", "power")


def text(setting: Any) -> str:
    """A setting as it might stand in a paper."""
    if is_dataclass(setting):
        setting = {"type": type(setting).__name__, **vars(setting)}
    if isinstance(setting, Mapping) and "type" in setting:
        parts = (f"{key} = {text(x)}" for key, x in setting.items() if key != "type")
        return f"{setting['type']}({', '.join(parts)})"
    if isinstance(setting, list | tuple):
        return ", ".join(map(text, setting))
    return (
        f"{setting:g}" if isinstance(setting, float) else getattr(setting, "__name__", str(setting))
    )


def cell_text(name: str, value: Any) -> str:
    """What a row holds under a key."""
    if name == "shape" and isinstance(value, list | tuple):
        return " x ".join(map(str, value))
    return "" if value is None else text(value)


def summary_text(row: Row, name: str, digits: int) -> str:
    """A share with its Monte Carlo standard error, another summary to some digits, or a setting."""
    value, digits = row[name], check_count("digits", digits)
    if name in SHARES:
        return f"{value:.{digits}f} ({row[f'{name}_se']:.{digits}f})"
    if name not in SHOWN and name.removesuffix("_se") not in SHOWN:
        return cell_text(name, value)
    size = max(abs(value), row["empirical_se"] if name == "bias" else 0)
    if not 1e-7 < size < 1e7:
        return f"{value:.{digits}g}"
    return f"{value:z.{max(0, digits - 1 - math.floor(math.log10(size)))}f}"


def heading(name: str) -> str:
    return re.sub("_se$", " SE", name).replace("_", " ")


def settings_text(row: Row, keys: Iterable[str]) -> list[str]:
    """As in `sigma = 0.1`, for each of the keys that the row has a value for."""
    return [f"{heading(key)} = {cell_text(key, row[key])}" for key in keys if row[key] is not None]


def target_text(row: Row) -> str:
    alone = row["arm"] is None or row["target"] == "difference"
    return text(row["target"]) + ("" if alone else f", arm {row['arm']}")


def grouped(rows: Iterable[Row], *keys: str) -> dict[tuple[str, ...], list[Row]]:
    """The rows by what they show under some keys, in the order of first appearance."""
    groups: dict[tuple[str, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(cell_text(key, row[key]) for key in keys), []).append(row)
    return groups
