"""Tell a wild value, such as a sentinel of 9,999, from the values before it in its column.

One would outweigh all other rounds for good, in any sum of squares. Only sizes are compared, and
zeros say nothing, so a sparse column or one that begins late is like any other.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .._core.arrays import namespace
from .._core.pytree import select

MULTIPLE, FULL_TRUST = 100.0, 32.0
"""A value is wild beyond MULTIPLE (FULL_TRUST / trust)^3 times the largest before it. Then revenue
whose logarithm has a standard deviation of 2 loses a round in about 1 run in 1,000."""

DOUBT = 4.0
"""The trust that a wild value costs. So a new scale is accepted within nine rounds, while a
sentinel in one round of twenty never is."""

NEVER_WILD, FIRST_LIMIT = 1.0, 1e9
"""Shares and kernels span many magnitudes, but stay under 1. A first value has none to go by."""

ROWS_AT_ONCE, ROWS_AHEAD = 128, 1000


class Sizes(NamedTuple):
    """What each column's values have been like. Zeros stand for no values yet."""

    largest: Float[Any, " columns"]
    trust: Float[Any, " columns"]
    """How many were not 0, less `DOUBT` for each wild one, and at most `FULL_TRUST`."""


def no_sizes(columns: int, dtype: Any) -> Sizes:
    return Sizes(*np.zeros((2, columns), dtype))


def screen_row(sizes: Sizes, row: Float[Array, " columns"]) -> tuple[Sizes, Bool[Array, ""]]:
    """The sizes after a row, and whether it holds a wild value."""
    xp, (largest, trust), size = namespace(sizes, row), sizes, abs(row)
    limit = MULTIPLE * (FULL_TRUST / xp.maximum(trust, 1)) ** 3 * largest
    limit = xp.where(largest > 0, xp.maximum(limit, NEVER_WILD), FIRST_LIMIT)
    wild = (size > limit) & (trust >= 0)
    largest = xp.where(wild, largest, xp.maximum(largest, size))
    gained = xp.where(size > 0, xp.clip(trust + 1, 1, FULL_TRUST), trust)
    return Sizes(largest, xp.where(wild, trust - DOUBT, gained)), xp.any(wild)


def _peaks(rows: Float[Array, "n columns"]) -> Float[Array, " columns"]:
    """Each column's maximum, found by halves: on a CPU, XLA's own is several times slower."""
    while (half := (len(rows) + 1) // 2) < len(rows):
        rows = jnp.maximum(rows[:half], rows[-half:])
    return rows[0]


def _at_once(sizes: Sizes, peaks: Any, counts: Any) -> tuple[Sizes, Bool[Array, ""]]:
    """The sizes after rows with these largest values and so many that are not 0, and whether that
    is right: it is if none comes near a limit."""
    xp = namespace(sizes, peaks)
    tame = (peaks <= xp.maximum(MULTIPLE * sizes.largest, NEVER_WILD)) & (sizes.trust >= 0)
    trust = xp.minimum(sizes.trust + counts, FULL_TRUST)
    return Sizes(xp.maximum(sizes.largest, peaks), trust), xp.all(tame)


def screen_block(
    sizes: Sizes, rows: Float[Array, "n columns"], usable: Bool[Array, " n"]
) -> tuple[Sizes, Bool[Array, " n"]]:
    """`screen_row` for each usable row in turn, with a loop only where one is needed."""
    sizes, rows = jax.lax.stop_gradient((sizes, rows))

    def screen(place: Array | int, carry: tuple[Sizes, Array]) -> tuple[Sizes, Array]:
        sizes, wild = screen_row(carry[0], jnp.where(usable[place], rows[place], 0))
        return sizes, jnp.where(np.arange(len(rows)) == place, wild, carry[1])

    if len(rows) == 1:
        return screen(0, (sizes, ~usable))
    peaks = _peaks(jnp.where(usable[:, None], abs(rows), 0))
    after, tame = _at_once(sizes, peaks, 0)
    # Counting would cost every block a pass, and it matters only for a column's first values.
    tame &= jnp.all((sizes.trust == FULL_TRUST) | (peaks == 0))
    start = select(tame, after, sizes), jnp.zeros_like(usable)
    return jax.lax.fori_loop(0, jnp.where(tame, 0, len(rows)), screen, start)


def screen_rows(sizes: Sizes | None, rows: Any) -> tuple[Sizes, Bool[np.ndarray, " n"]]:
    """The same for a batch of a log, in NumPy, where NaN is an empty cell.

    The first batch has no `sizes`. They begin from its first rows, without the largest tenth of
    each column's values, so that a wild value shows even in the first row.
    """
    if sizes is None:
        start = np.sort(np.fmax(abs(rows[:ROWS_AHEAD]), 0), axis=0)[::-1]
        counts = np.count_nonzero(start, axis=0)
        places = np.minimum(-(-counts // 10), len(start) - 1)
        sizes = Sizes(start[places, np.arange(len(counts))], np.minimum(counts, FULL_TRUST))
    wild = np.zeros(len(rows), bool)
    for first in range(0, len(rows), ROWS_AT_ONCE):
        some = np.fmax(abs(rows[first : first + ROWS_AT_ONCE]), 0)
        after, tame = _at_once(sizes, some.max(axis=0), np.count_nonzero(some, axis=0))
        for place, row in () if tame else enumerate(some, first):
            sizes, wild[place] = screen_row(sizes, row)
        sizes = after if tame else sizes
    return sizes, wild
