"""The row and column patterns behind a matrix or a difference: its singular vectors.

Those of one side of a tensor are the singular vectors of its unfolding.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from .._core.status import Status, flag
from .._numerics.sides import folded, unfolded
from .estimate import Estimate
from .joint import Arms, Functional, JointFit, contrasted, signed

MAX_TURN, MAX_SWAP = 0.35, 0.15
"""A pattern is too vague for its intervals if noise turns it by more than this, in radians: in all,
or towards any one other pattern, as it does when their values are close."""


class Patterns(NamedTuple):
    """M = the sum over i of values[i] rows[i] columns[i]', the strongest pattern first.

    Each of `rows` and `columns` has length 1, and the largest entry of `rows[i]` is positive. For
    one side of a tensor, `rows[i]` runs along that side, and `columns[i]` over all the others.
    """

    values: Estimate
    rows: Estimate
    columns: Estimate


def leading_patterns(fit: JointFit, arms: Arms, count: int, side: int) -> Patterns:
    """The strongest patterns, stacked: that many, or all that the shape allows."""
    found = islice(patterns(fit, arms, side), count)
    return jax.tree.map(lambda *leaves: np.stack(leaves), *found)


def patterns(fit: JointFit, arms: Arms, side: int) -> Iterator[Patterns]:
    """Each singular value with its vectors, and standard errors by the delta method.

    The symmetric matrix [[0, M], [M', 0]] has the eigenvalues +-values, and the eigenvectors
    (u, +-v) / sqrt(2). An error E turns eigenvector i towards j by w_j' E w_i over their gap.
    """
    matrix = unfolded(np.nan_to_num(contrasted(np.asarray(fit.matrices[arms], float))), side)
    rows, columns = matrix.shape
    joined = np.block([[np.zeros((rows, rows)), matrix], [matrix.T, np.zeros((columns, columns))]])
    values, vectors = (part[..., ::-1] for part in np.linalg.eigh(joined))
    for place in range(min(rows, columns)):
        yield _pattern(fit, arms, values, vectors, place, side)


def _pattern(
    fit: JointFit, arms: Arms, values: np.ndarray, vectors: np.ndarray, place: int, side: int
) -> Patterns:
    shape = fit.matrices.shape[1:]
    rows, rest = shape[side], shape[:side] + shape[side + 1 :]
    own = vectors[:, place] * np.sign(max(vectors[:rows, place], key=abs) or 1)

    def variances(others: Float[np.ndarray, "m size"]) -> np.ndarray:
        """Of other' E own, for each of the others."""
        targets = others[:, :rows, None] * own[rows:] + own[:rows, None] * others[:, None, rows:]
        return np.asarray(
            fit.variance(Functional(arms, signed(arms, folded(targets, side, shape))))
        )

    gaps = values[place] - values
    # Equal values leave their vectors undetermined, which a gap of one rounding error expresses.
    gaps = np.where(gaps == 0, np.finfo(float).eps * (abs(values[0]) or 1), gaps)
    reciprocals = np.where(np.arange(len(values)) == place, 0, 1 / gaps)
    couplings = variances(vectors.T)
    spreads = 2 * variances(vectors * reciprocals @ vectors.T)
    turn, swap = np.sqrt([spreads.sum() / 2, np.max(np.delete(couplings / gaps**2, place))])
    status = flag(Status.WEAK_SIGNAL, not (turn <= MAX_TURN and swap <= MAX_SWAP))

    def estimate(value: Any, variance: Any) -> Estimate:
        # An arm's weak signal concerns its last direction, and this pattern has a check of its own.
        found = fit.estimate(arms, value, variance)
        return replace(found, status=found.status & ~int(Status.WEAK_SIGNAL) | status)

    # Noise pushes any two values apart: it adds four times their coupling to their squared gap.
    pushes = 4 * np.nan_to_num(couplings, posinf=0)
    narrower = np.sqrt(np.maximum(gaps**2 - pushes, 0))
    bias = np.delete(gaps - np.sign(gaps) * narrower, place).sum() / 2
    # A vector with one entry is known exactly, which must not be taken for no information.
    pattern, spreads = 2**0.5 * own, np.maximum(spreads, np.finfo(float).eps ** 2)
    for part in (slice(None, rows), slice(rows, None)):  # Noise shortens a unit vector too.
        spreads[part] += 0 if status else (pattern[part] * spreads[part].sum() / 2) ** 2
    # A vague pattern's bias is only a guess, and noise alone can make a value up to this edge.
    value, edge = max(values[place] - bias, 0.0), pushes.sum() ** 0.5 + 2 * couplings[place] ** 0.5
    doubt = max(bias, value) if values[place] < edge else bias
    return Patterns(
        estimate(value, couplings[place] + doubt**2 * bool(status)),
        estimate(pattern[:rows], spreads[:rows]),
        estimate(pattern[rows:].reshape(rest), spreads[rows:].reshape(rest)),
    )
