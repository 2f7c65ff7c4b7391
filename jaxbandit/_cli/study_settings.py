"""The settings of `jaxbandit study`: its defaults, then a TOML file, then its options."""

import math
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .._core.checks import check_choice, check_count, check_rank
from .._online.init import DEFAULT_METHOD

DEFAULTS: dict[str, Any] = {
    "method": DEFAULT_METHOD,
    "shape": "50x50",
    "rank": None,
    "singular_values": None,
    "arms": "2",
    "steps": "1000,2000,3000",
    "reps": "1000",
    "sigma": "0.1",
    "epsilon": "0.1",
    "start": "nuclear",
    "seed": "0",
    "link": None,
}
FILE_ONLY = ("weight_power", "step_size")
MAX_ENTRIES = 10**6


def resolve(options: dict[str, str], config: Path | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments for `low_rank`, and those for `study`."""
    chosen = (_read(config) if config else {}) | options
    linked = chosen.get("link", "identity") != "identity"
    given = DEFAULTS | chosen

    def several(name: str, kind: Callable[[str], Any], separator: str = ",") -> list[Any]:
        value = given[name]
        parts = value if isinstance(value, list) else str(value).lower().split(separator)
        try:
            return [kind(str(part).strip()) for part in parts or [""]]
        except ValueError:
            wanted = "whole numbers" if kind is int else "numbers"
            raise ValueError(
                f"{name} must be {wanted} joined by '{separator}', but is {value!r}."
            ) from None

    def one(name: str, least: int) -> int:
        values = several(name, int)
        return check_count(name, values[0] if len(values) == 1 else given[name], least)

    shape = tuple(check_count("each side of shape", side) for side in several("shape", int, "x"))
    if len(shape) < 2 or math.prod(shape) > MAX_ENTRIES:
        raise ValueError(
            "shape must be like 50x50 or 6x5x4, with at most a million entries, but is "
            f"{given['shape']!r}."
        )
    if "start" not in chosen and (linked or len(shape) > 2):
        given["start"] = "cold"  # A nuclear start is linear, and is for matrices.
    values = None if given["singular_values"] is None else several("singular_values", float)
    ranks = [len(values) if values else 3] if given["rank"] is None else several("rank", int, "x")
    rank = check_rank(ranks if ranks[1:] else ranks[0], shape)
    values = values or [1.0] * max(ranks)
    grid = {
        name: several(name, float) for name in ("sigma", "epsilon", *FILE_ONLY) if name in given
    }
    grid["start"] = several("start", str)
    seed = one("seed", 0)
    world = {"shape": shape, "singular_values": values, "arms": one("arms", 2)}
    world |= {"rank": rank} if len(values) == max(ranks) and ranks[1:] else {}
    arguments = {
        "methods": several("method", str),
        "steps": several("steps", int),
        "reps": one("reps", 1),
        "rank": rank,
        "grid": grid,
    }
    world |= {"link": given["link"]} if linked else {}
    return world | {"seed": seed}, arguments | {"seed": seed}


def _read(path: Path) -> dict[str, Any]:
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{path} is not TOML in UTF-8: {error}") from None
    grid = settings.pop("grid", {})
    if not isinstance(grid, dict):
        raise ValueError(f"In {path}, grid must be a table: a line [grid], then lists of values.")
    settings = {name.replace("-", "_"): value for name, value in (settings | grid).items()}
    for name in settings:
        check_choice(f"each key of {path}", name, (*DEFAULTS, *FILE_ONLY))
    return settings
