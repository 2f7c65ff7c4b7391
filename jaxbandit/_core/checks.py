"""Checks on shapes and concrete settings. Traced values pass, and show in the status."""

import math
import operator
from collections.abc import Callable
from typing import Any

import chex
import jax
import numpy as np


def is_traced(value: Any) -> bool:
    """Whether any leaf is unknown until run time."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))  # pyright: ignore[reportAttributeAccessIssue]


def check_shape(name: str, array: Any, expected: tuple[Any, ...]) -> None:
    """Require a shape, in which `None` is any length and `...` any axes."""
    try:
        chex.assert_shape(array, expected)
    except AssertionError:
        wanted = str(expected).replace("None", "n").replace("Ellipsis", "...")
        transposed = array.shape[-2:] == expected[-2:][::-1] != expected[-2:]
        cure = " It looks transposed: swap its last two axes." if transposed else ""
        if len(array.shape) < len(expected) - (... in expected):
            cure = " An axis is missing."
        raise ValueError(f"{name} has shape {array.shape}, but must have {wanted}.{cure}") from None


def check_value(name: str, value: Any, holds: Callable[[Any], Any], expected: str) -> None:
    """Require `holds` of every element of a concrete value."""
    if not is_traced(value) and not np.all(holds(np.asarray(value))):
        raise ValueError(f"{name} must be {expected}, but is {value}.")


def check_positive(name: str, value: Any) -> None:
    """Require a finite number above zero."""
    check_value(name, value, lambda x: (x > 0) & np.isfinite(x), "positive and finite")


def check_probability(name: str, value: Any) -> None:
    """Require a level, a power or a rate: strictly between 0 and 1."""
    check_value(name, value, lambda x: (x > 0) & (x < 1), "in (0, 1)")


def check_finite(name: str, array: Any) -> None:
    """Require a concrete array to hold no NaN and no infinity."""
    if not is_traced(array) and not np.all(finite := np.isfinite(array)):
        place = tuple(np.argwhere(~finite)[0].tolist())
        raise ValueError(f"{name} must be finite, but holds {np.asarray(array)[place]} at {place}.")


def check_count(name: str, value: Any, least: int = 1) -> int:
    """Require a whole number that fixes a shape or a loop, and return it as an `int`."""
    try:
        count = operator.index(value)
    except TypeError:
        raise ValueError(f"{name} must be a whole number, but is {value!r}.") from None
    if count < least:
        raise ValueError(f"{name} must be at least {least}, but is {count}.")
    return count


def check_rank(rank: Any, shape: tuple[int, ...]) -> Any:
    """Require a rank that this shape can have: an `int` for a matrix, and a tuple for a tensor."""
    sides = " x ".join(map(str, shape))
    if len(shape) == 2 and not np.ndim(rank):
        if check_count("rank", rank) > min(shape):
            raise ValueError(f"rank is {rank}, but a {sides} matrix has at most {min(shape)}.")
        return int(rank)
    ranks = tuple(check_count("rank", x) for x in (rank if np.ndim(rank) else [rank] * len(shape)))
    if len(ranks) != len(shape) or len(shape) == 2:
        cure = "Give one for each side, or one for all" if shape[2:] else "A matrix has one rank"
        raise ValueError(f"rank has {len(ranks)} numbers, but a context is {sides}. {cure}.")
    for side, (own, size) in enumerate(zip(ranks, shape, strict=True), start=1):
        if own > (most := min(size, math.prod(ranks) // own)):
            cause = "its length" if most == size else "the product of the other sides' ranks"
            raise ValueError(
                f"No {sides} tensor has the rank {ranks}: that of side {side} is at most {cause}, "
                f"{most}. Give each side a rank within that limit."
            )
    return ranks


def check_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    """Require one of a few names."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, but is {value!r}.")
