"""A fit's design matrix: the features f with which, near the fit, it is a linear regression."""

from functools import cached_property

import numpy as np
from jaxtyping import Float, Int

from .rounds import Blocks

MIN_EIGENVALUE = 1e-11
"""Of the information, scaled to a unit diagonal. Less could come from rounding the contexts."""


class Design:
    """One arm's features, and each round's weight w times the link's slope at its score."""

    def __init__(
        self, features: Blocks, weights: Float[np.ndarray, " n"], floors: np.ndarray | float = 0.0
    ) -> None:
        """A feature is measured against its own mean square, or its floor if that is larger."""
        self.features, self.weights, self._floors = features, weights, floors

    @cached_property
    def information(self) -> Float[np.ndarray, "k k"]:
        """H, the sum of weight f f'."""
        roots = np.sqrt(self.weights)[:, None]
        scaled = (block * roots[rows] for rows, block in self.features)
        return sum(block.T @ block for block in scaled)  # pyright: ignore[reportReturnType]

    @cached_property
    def basis(self) -> Float[np.ndarray, "k seen"]:
        """The directions along which the features vary, such that H^-1 = basis basis'."""
        diagonal = np.maximum(np.diag(self.information), self._floors * self.weights.sum())
        scales = np.where(diagonal > 0, diagonal, 1) ** -0.5
        values, vectors = np.linalg.eigh(self.information * np.outer(scales, scales))
        seen = values > MIN_EIGENVALUE
        return scales[:, None] * vectors[:, seen] / np.sqrt(values[seen])

    @cached_property
    def leverages(self) -> Float[np.ndarray, " n"]:
        """h = weight f' H^-1 f: the share of a round's own reward in its prediction."""
        rotated = (block @ self.basis for _, block in self.features)
        return self.weights * np.concatenate([np.einsum("nk,nk->n", x, x) for x in rotated])

    def correlate(self, columns: Float[np.ndarray, "n ..."]) -> Float[np.ndarray, "k ..."]:
        """The sum over the rounds of f times each column."""
        return sum(block.T @ columns[rows] for rows, block in self.features)  # pyright: ignore[reportReturnType]

    def solve(self, sums: Float[np.ndarray, "k ..."]) -> Float[np.ndarray, "k ..."]:
        """H^-1 times the sums."""
        return self.basis @ (self.basis.T @ sums)

    def standardised(self, rounds: Int[np.ndarray, " m"]) -> Float[np.ndarray, "m seen"]:
        """Rows g for some rounds, in increasing order, whose products g_i' g_j are leverages."""
        picked = [
            block[rounds[slice(*np.searchsorted(rounds, (rows.start, rows.stop)))] - rows.start]
            for rows, block in self.features
        ]
        roots = np.sqrt(self.weights[rounds, None])
        return roots * np.concatenate(picked) @ self.basis
