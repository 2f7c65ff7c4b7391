"""A fit's design matrix: the features f with which, near the fit, it is a linear regression."""

from functools import cached_property

import numpy as np
from jaxtyping import Float, Int

from ..rounds import Blocks

MIN_EIGENVALUE = 1e-11
"""Of the information, scaled to a unit diagonal. Less could come from rounding the contexts."""

MAX_LEVERAGE = 0.99
"""A unit that alone identifies a direction has a leverage of 1, and a residual that says nothing
about its noise. Past this leverage, a residual of the usual size stands in for it."""

ROUNDS_AT_ONCE, ROWS_IN_A_PRODUCT = 100_000, 1024


class Design:
    """One arm's features, and each round's weight w times the link's slope at its score."""

    def __init__(
        self,
        features: Blocks,
        weights: Float[np.ndarray, " n"],
        floors: np.ndarray | float = 0.0,
        moves: Float[np.ndarray, "free k"] | None = None,
    ) -> None:
        """A feature is measured against its own mean square, or its floor if that is larger.

        A tensor's fit has fewer parameters than features: it makes only these `moves`.
        """
        self.features, self.weights, self._floors, self._moves = features, weights, floors, moves

    @cached_property
    def information(self) -> Float[np.ndarray, "k k"]:
        """H, the sum of weight f f'."""
        return self.outer(np.sqrt(self.weights))

    @cached_property
    def basis(self) -> Float[np.ndarray, "k seen"]:
        """The directions along which the features vary, such that H^-1 = basis basis'."""
        information, floors, moves = self.information, self._floors, self._moves
        if moves is not None:
            information, floors = moves @ information @ moves.T, (moves**2 * floors).sum(axis=1)
        diagonal = np.maximum(np.diag(information), floors * self.weights.sum())
        scales = np.where(diagonal > 0, diagonal, 1) ** -0.5
        values, vectors = np.linalg.eigh(information * np.outer(scales, scales))
        seen = values > MIN_EIGENVALUE
        basis = scales[:, None] * vectors[:, seen] / np.sqrt(values[seen])
        return basis if moves is None else moves.T @ basis

    @cached_property
    def leverages(self) -> Float[np.ndarray, " n"]:
        """h = weight f' H^-1 f: the share of a round's own reward in its prediction."""
        rotated = (x @ self.basis for _, x in self.features)
        return self.weights * np.concatenate([np.einsum("nk,nk->n", x, x) for x in rotated])

    def correlate(self, columns: Float[np.ndarray, "n ..."]) -> Float[np.ndarray, "k ..."]:
        """The sum over the rounds of f times each column."""
        return sum(block.T @ columns[rows] for rows, block in self.features)  # pyright: ignore[reportReturnType]

    def outer(self, factors: Float[np.ndarray, " n"]) -> Float[np.ndarray, "k k"]:
        """The sum over the rounds of factor^2 f f'."""
        # Each product is added to k^2 numbers, which only a long block repays.
        scaled = (x * factors[rows, None] for rows, x in self.features.joined(ROWS_IN_A_PRODUCT))
        return sum(block.T @ block for block in scaled)  # pyright: ignore[reportReturnType]

    def variances(self, meat: Float[np.ndarray, "k k"]) -> Float[np.ndarray, " n"]:
        """Of each round's predicted score, if this is the covariance of the loss's gradient."""
        covariance = self.basis @ (self.basis.T @ meat @ self.basis) @ self.basis.T
        return np.concatenate([np.einsum("nk,nk->n", x @ covariance, x) for _, x in self.features])

    def totals(
        self, factors: Float[np.ndarray, " n"], units: Int[np.ndarray, " n"]
    ) -> Float[np.ndarray, "units k"]:
        """The sum of factor f within each unit. They are numbered from 0."""
        totals = np.zeros((units.max() + 1, len(self.information)))
        for rows, block in self.features:
            order = np.argsort(units[rows])
            present, starts = np.unique(units[rows][order], return_index=True)
            totals[present] += np.add.reduceat((block * factors[rows, None])[order], starts)
        return totals

    def left_out(
        self, residuals: Float[np.ndarray, " n"], units: Int[np.ndarray, " n"] | None
    ) -> Float[np.ndarray, " n"]:
        """Each w e as it would be if its round, or its unit, had been left out of the fit.

        A fit follows its own rounds, so their residuals are too small. This jackknife multiplies a
        unit's by (I - G G')^-1, where G G' holds its leverages. For single rounds that is MacKinnon
        and White's HC3 (1985).
        """
        roots = np.sqrt(np.maximum(self.weights, 1e-30 * self.weights.max()))
        standard = residuals / roots
        # A round that was all but certain counts for little in the usual size.
        usual = float(np.average(standard**2, weights=self.weights) ** 0.5)
        if units is None:
            return roots * _inflated(standard, self.leverages, usual)
        sizes = np.bincount(units)
        lots = (np.cumsum(sizes) // ROUNDS_AT_ONCE)[units]
        for lot in np.unique(lots):
            inside = lots == lot
            rows = np.concatenate([block[inside[at]] for at, block in self.features])
            rounds, owners = np.flatnonzero(inside), units[inside]
            rows, order = (
                np.sqrt(self.weights[rounds, None]) * rows @ self.basis,
                np.argsort(owners),
            )
            for size in np.unique(sizes[owners]):
                alike = order[sizes[owners[order]] == size].reshape(-1, size)
                left, values, _ = np.linalg.svd(rows[alike], full_matrices=False)
                along = np.einsum("gnk,gn->gk", left, standard[rounds[alike]])
                along = _inflated(along, values**2, usual) - along
                standard[rounds[alike]] += np.einsum("gnk,gk->gn", left, along)
        return standard * roots


def _inflated(residuals: np.ndarray, leverages: np.ndarray, usual: float) -> np.ndarray:
    inflated = residuals / (1 - np.minimum(leverages, MAX_LEVERAGE))
    return np.where(leverages > MAX_LEVERAGE, usual, inflated)
