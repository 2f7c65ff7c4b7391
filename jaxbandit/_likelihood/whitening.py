"""Bases that whiten the contexts' rows, columns and further sides. They keep the rank."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from .._core.arrays import namespace
from .._numerics.lapack import inverse, inverse_root
from .._numerics.linalg import divide, identity_like
from .._numerics.sides import multiplied, outer, per_side, replaced, transposed, unfolded
from .frame import Bases, Frame, Layout

RIDGE = 2e-3
"""Added to the correlations, so that a direction in which nothing varies stays in bounds."""


def filled_in(sizes: Float[Any, " side"]) -> tuple[Float[Any, " side"], Float[Any, ""]]:
    """With the geometric mean of the others in the place of each 0, and that mean."""
    xp, known = namespace(sizes), sizes > 0
    logs = xp.sum(xp.log(xp.where(known, sizes, 1)))
    typical = xp.exp(divide(logs, xp.sum(known, dtype=sizes.dtype)))
    return xp.where(known, sizes, typical), typical


def line_variances(variances: Float[Any, "rows columns"], count: Any) -> tuple[Any, ...]:
    """A variance for each row and one for each column, whose products are near the entries' own.

    After few rounds a sparse line's may be far too small, so each is steadied by a typical one.
    """
    xp = namespace(variances)

    def of_rows(variances: Any) -> Float[Any, " side"]:
        lines = xp.sum(variances, axis=1) / max(variances.shape[1], 1)
        filled, typical = filled_in(lines)
        return filled + (lines > 0) * typical * (2 / (1 + count)) ** 4

    sizes = ones = tuple(xp.ones(side, variances.dtype) for side in variances.shape)
    for side in [*range(len(ones))] * 2:
        others = outer(replaced(sizes, side, ones[side]))
        sizes = replaced(sizes, side, of_rows(unfolded(variances / others, side)))
    return sizes


def whiteners(
    layout: Layout,
    frame: Frame,
    information: Float[Any, "size size"],
    variances: Float[Any, "rows columns"],
    count: Any,
    excess: Any = None,
) -> Bases:
    """What to multiply a frame's bases by, after rounds that are worth `count` normal ones.

    The features in each full row of C are a sample of the contexts' rows, so H holds their
    covariance, and likewise that of the columns. Both results are upper triangular, which leaves
    the span of the coordinates as it is. A line's variance is taken as larger by its `excess`.
    """
    xp = namespace(information)
    if not layout.entries:
        return tuple(map(identity_like, frame.bases))

    def whitener(basis: Any, lines: Int[np.ndarray, "width side"], squares: Any, more: Any) -> Any:
        blocks = information[lines[:, :, None], lines[:, None, :]]
        standard = basis * squares[:, None] ** 0.5
        back = inverse(standard)
        weights = divide(1, xp.tensordot(blocks, back @ back.T))
        moments = multiplied(xp.tensordot(weights, blocks, 1), (back.T, back.T))
        return _whitener(moments, standard, len(lines) * count, more)

    index = np.zeros(layout.shape, int)
    index[*layout.places] = np.arange(layout.entries)
    full = [slice(None if layout.whole else x) for x in per_side(layout.width, layout.shape)]
    lines = (unfolded(index[replaced(full, x, slice(None))], x).T for x in range(index.ndim))
    squares = line_variances(variances, count)
    return tuple(map(whitener, frame.bases, lines, squares, excess or [0] * index.ndim))


def sample_whiteners(centred: Float[np.ndarray, "n rows columns"]) -> Bases:
    """The bases themselves, from contexts at hand."""
    count, *shape = centred.shape
    if not centred.size:
        return tuple(map(np.eye, shape))
    sizes = line_variances(np.mean(centred**2, axis=0), count)
    bases = tuple(np.diag(size**-0.5) for size in sizes)
    for _ in range(2):
        bases = rewhitened(bases, lambda: [centred], sizes, count)
    return bases


def rewhitened(bases: Bases, blocks: Callable[[], Iterable[Any]], sizes: Any, count: Any) -> Bases:
    """Each side in turn with the others whitened, from centred contexts and `line_variances`."""
    for side, units in enumerate(map(np.sqrt, sizes)):
        moments, others = 0, transposed(replaced(bases, side, None))
        for block in blocks():
            own = [x if x is None else x.astype(block.dtype) for x in others]
            lines = unfolded(multiplied(block, own), side + 1) / units[:, None].astype(block.dtype)
            moments += lines @ lines.T
        sampled = count * math.prod(map(len, sizes)) / len(units)
        whitener = _whitener(np.asarray(moments, float), np.diag(units), sampled)
        bases = replaced(bases, side, whitener)
    return bases


def _whitener(
    moments: Float[Any, "side side"], standard: Float[Any, "side side"], count: Any, excess: Any = 0
) -> Any:
    """From the moments of so many standardised lines, which `standard` takes to the frame.

    Their correlations are shrunk while the lines are few.
    """
    xp, side, identity = namespace(moments), len(moments), identity_like(moments)
    doubt = side / (side + count)
    correlations = (1 - doubt) * divide(side * moments, moments.trace())
    correlations += (doubt + RIDGE + excess) * identity
    covariance = multiplied(correlations, (standard.T, standard.T))
    factor = inverse_root(covariance * (1 + 1e-5 * identity))
    # If no context has varied, the moments are only rounding errors, which may have no factor.
    return xp.where(xp.all(xp.isfinite(factor)), factor.T, identity)
