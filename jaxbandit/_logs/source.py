"""What tables and arrays have in common before their values are checked."""

from collections.abc import Callable, Generator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from .log import Label

NUMBERS_IN_A_BATCH = 1_500_000
"""Not a power of two, whose strides would make the columns evict each other from the cache."""


class Cells(NamedTuple):
    """Consecutive rows. Whatever is not a number is NaN, and an absent arm is ""."""

    arms: list[str]
    codes: Int[np.ndarray, " n"]
    outcomes: Float[np.ndarray, "n outcomes"]
    """The reward and, unless it is one number for every round, the propensity."""
    entries: Float[np.ndarray, "n entries"]
    overflowing: Bool[np.ndarray, " n"]
    """Whether the row has more cells than the header."""


class Source(NamedTuple):
    """An opened log."""

    labels: tuple[list[Label], list[Label]]
    columns: list[str]
    """The names of the action, the outcomes and the entries, for messages."""
    cells: Generator[Cells]
    text: Callable[[int, int], str]
    """What stands in a row, counted from 0, under one of `columns`. Close `cells` first."""


def batch_length(entries: int) -> int:
    """How many rows to take at once."""
    return NUMBERS_IN_A_BATCH // max(entries, 64)
