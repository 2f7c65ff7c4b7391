"""Coordinates for the matrices near M = left C right', where C is zero outside its top left corner.

At rank r, the tangent space is the first r rows and the first r columns of C.
"""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from .._core.arrays import AnyArray, namespace


def tangent_places(shape: tuple[int, ...], rank: int) -> Int[np.ndarray, "2 k"]:
    """Each coordinate's row and column in C: the top rows, then the rest of the first columns."""
    rows, columns = shape
    top = np.indices((rank, columns)).reshape(2, -1)
    side = np.indices((rank, rows - rank)).reshape(2, -1)[::-1] + np.array([[rank], [0]])
    return np.hstack([top, side])


def tangent_coordinates(
    contexts: Float[AnyArray, "n rows columns"],
    left: Float[AnyArray, "rows rows"],
    right: Float[AnyArray, "columns columns"],
    rank: int,
) -> Float[Any, "n k"]:
    """The entries of left' X right at `tangent_places`, without forming the others."""
    count, rows, columns = contexts.shape
    top = (left[:, :rank].T @ contexts).reshape(count * rank, columns) @ right
    side = contexts.reshape(count * rows, columns) @ right[:, :rank]
    side = side.reshape(count, rows, rank).mT.reshape(count * rank, rows) @ left[:, rank:]
    parts = top.reshape(count, rank * columns), side.reshape(count, rank * (rows - rank))
    return namespace(parts).concatenate(parts, axis=1)
