"""Arrays with any number of sides, and their ranks. A tensor has three or more sides.

A matrix has one rank. A tensor has one for each side: that of its *unfolding* along the side, which
is the matrix whose rows are its slices.
"""

import math
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from .._core.arrays import laid_out, namespace

Shape = tuple[int, ...]
Ranked = int | tuple[int, ...]
"""A rank that is not traced: a matrix's number, or a tensor's tuple."""


def is_tensor(shape: Sequence[Any]) -> bool:
    return len(shape) > 2


def ranked_sides(shape: Shape) -> range:
    """Those with a rank of their own. A matrix's second unfolding is only its first transposed."""
    return range(len(shape) if is_tensor(shape) else 1)


def per_side(rank: Any, shape: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(rank) if np.ndim(rank) else (rank,) * len(shape)


def across(sizes: Any) -> Int[Any, " sides"]:
    """For each side, the product of the other sides' sizes."""
    xp = namespace(sizes)
    return xp.prod(xp.where(np.eye(len(sizes), dtype=bool), 1, xp.asarray(sizes)), axis=1)


def unfoldings(shape: Shape) -> tuple[Any, Any]:
    """The rows and the columns of a matrix, or of each unfolding of a tensor."""
    return (np.array(shape), across(shape)) if is_tensor(shape) else (shape[0], shape[1])


def capped(rank: Any, shape: Shape) -> Any:
    """The highest `Ranked` up to this one that the shape allows."""
    ranks = np.minimum(rank, shape)
    ranks = np.minimum(ranks, across(ranks)).tolist()
    return tuple(ranks) if is_tensor(shape) else ranks[0]


def raised(rank: Any, highest: Any) -> Any:
    """A side cannot have more directions than the others have together, so then they gain some."""
    xp = namespace(rank, highest)
    highest = xp.asarray(highest)
    rank = xp.minimum(xp.asarray(rank), highest)
    if not rank.ndim:
        return rank
    return xp.where(xp.any(rank > across(rank)), xp.minimum(xp.max(rank), highest), rank)


def unfolded(array: Any, side: int, stack: int = 0) -> Float[Any, "*stack side others"]:
    """The first `stack` axes are left as they are."""
    others = [*range(stack, array.ndim)]
    moved = array.transpose(*range(stack), others.pop(side), *others)
    return moved.reshape(*moved.shape[: stack + 1], math.prod(moved.shape[stack + 1 :]))


def folded(matrices: Float[Any, "*stack side others"], side: int, shape: Shape) -> Any:
    """The arrays of this shape that have these unfoldings."""
    moved = matrices.reshape(*matrices.shape[:-1], *shape[:side], *shape[side + 1 :])
    return namespace(moved).moveaxis(moved, -len(shape), side - len(shape))


def multiplied(array: Any, matrices: Sequence[Any]) -> Any:
    """Each of the last sides times its matrix, unless that is None. For two it is L A R'."""
    *leading, last = matrices
    for place, matrix in enumerate(leading, array.ndim - len(matrices)):
        if matrix is not None:
            stack, (side, *rest) = array.shape[:place], array.shape[place:]
            array = laid_out(matrix) @ array.reshape(*stack, side, math.prod(rest))
            array = array.reshape(*stack, len(matrix), *rest)
    if last is None or len(leading) < 2:
        return array if last is None else array @ laid_out(last.T)
    # NumPy would take each of a tensor's many small slices by itself.
    flat = array.reshape(math.prod(array.shape[:-1]), array.shape[-1]) @ last.T
    return flat.reshape(*array.shape[:-1], len(last))


def transposed(matrices: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(x if x is None else x.T for x in matrices)


def replaced(parts: Sequence[Any], side: int, part: Any) -> tuple[Any, ...]:
    """With another part for one side."""
    return *parts[:side], part, *parts[side + 1 :]


def outer(vectors: Iterable[Any]) -> Any:
    return reduce(lambda product, vector: product[..., None] * vector, vectors)


def sides_beyond(shape: Shape, rank: Any) -> Int[Any, "*shape"]:
    """For each entry, on how many sides it lies beyond the rank. That is 0 in the *corner*."""
    xp, lines = namespace(rank), np.indices(shape, sparse=True)
    return sum(xp.asarray(x) >= r for x, r in zip(lines, per_side(rank, shape), strict=True))
