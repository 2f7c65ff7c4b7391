"""The model of one arm's score, <M, X - centre> + b'z, and its coordinates near a fit."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ..._numerics.spectral import tangent_dimension
from ..._numerics.tangent import tangent_coordinates, tangent_places

WHITENING_RIDGE = 1e-4
"""Added to the eigenvalues of the rows' and columns' correlations, which limits the whitening."""


class Model(NamedTuple):
    """M = left C right', where C is zero but for `values` at the start of its diagonal.

    The bases begin as the whitening of the contexts' rows and columns, and every step only turns
    them. So `values` are the whitened matrix's singular values, and the tangent space is the first
    `rank` rows and columns of C. Its entries, then b, are the model's coordinates.
    """

    centre: Float[np.ndarray, "rows columns"]
    left: Float[np.ndarray, "rows rows"]
    values: Float[np.ndarray, " rank"]
    right: Float[np.ndarray, "columns columns"]
    coefficients: Float[np.ndarray, " terms"]
    """b. Its first term is the score at the centre."""

    @property
    def rank(self) -> int:
        return len(self.values)

    @property
    def size(self) -> int:
        """How many coordinates there are."""
        return tangent_dimension(self.centre.shape, self.rank) + len(self.coefficients)

    @property
    def matrix(self) -> Float[np.ndarray, "rows columns"]:
        return self.left[:, : self.rank] * self.values @ self.right[:, : self.rank].T

    @property
    def plain_coefficients(self) -> Float[np.ndarray, " terms"]:
        """b for contexts that are not centred: its first term is the score at a context of 0."""
        return np.r_[
            self.coefficients[0] - np.sum(self.matrix * self.centre), self.coefficients[1:]
        ]

    @property
    def position(self) -> Float[np.ndarray, " size"]:
        """The model's own coordinates: features times these are scores."""
        position, diagonal = np.zeros(self.size), np.arange(self.rank)
        position[diagonal * (len(self.right) + 1)] = self.values
        position[-len(self.coefficients) :] = self.coefficients
        return position

    def centred(self, contexts: Float[np.ndarray, "n rows columns"]) -> np.ndarray:
        """X - centre, in double precision."""
        centred = contexts.astype(float)
        centred -= self.centre
        return centred

    def features(
        self, centred: Float[np.ndarray, "n rows columns"], covariates: Float[np.ndarray, "n terms"]
    ) -> Float[np.ndarray, "n size"]:
        """f: the derivative of each score in the coordinates."""
        tangent = tangent_coordinates(centred, self.left, self.right, self.rank)
        return np.concatenate([tangent, covariates], axis=1)

    def core(self, steps: Float[np.ndarray, "*m size"]) -> Float[np.ndarray, "*m rows columns"]:
        """Changes in the coordinates, as changes in C."""
        core = np.zeros((*steps.shape[:-1], *self.centre.shape))
        places = tangent_places(self.centre.shape, self.rank)
        core[..., *places] = steps[..., : -len(self.coefficients)]
        return core

    def tangents(self, steps: Float[np.ndarray, "m size"]) -> Float[np.ndarray, "m rows columns"]:
        """Changes in the coordinates, as changes in M."""
        return self.left @ self.core(steps) @ self.right.T

    def normal(self, sums: Float[np.ndarray, "... rows columns"]) -> np.ndarray:
        """The part of a weighted sum of contexts that no step in the coordinates can follow."""
        return self.left[:, self.rank :].T @ sums @ self.right[:, self.rank :]

    def bend(self, score: Float[np.ndarray, "rows columns"]) -> Float[np.ndarray, "size size"]:
        """What the curvature of the matrices of this rank takes from the Hessian.

        A step with side P and top Q leaves the tangent space by P diag(values)^-1 Q, and along
        that the loss still slopes, by the normal part of the score, the sum of w e X.
        """
        (rows, columns), rank = self.centre.shape, self.rank
        normal, half = self.normal(score), np.zeros((self.size, self.size))
        for place, value in enumerate(self.values):
            side, top = rank * columns + place * (rows - rank), place * columns + rank
            half[side : side + rows - rank, top : top + columns - rank] = normal / (value or np.inf)
        return half + half.T

    def at(self, core: Float[np.ndarray, "rows columns"], rank: int) -> "Model":
        """The model whose C is the nearest matrix of that rank to `core`."""
        left, values, right = np.linalg.svd(core)
        return self._replace(
            left=self.left @ left, values=values[:rank], right=self.right @ right.T
        )

    def with_matrix(self, matrix: Float[np.ndarray, "rows columns"], rank: int) -> "Model":
        """The model whose M is `matrix`, cut to that rank."""
        return self.at(np.linalg.solve(self.right, np.linalg.solve(self.left, matrix).T).T, rank)


def null_model(
    sample: Float[np.ndarray, "n rows columns"], coefficients: Float[np.ndarray, " terms"]
) -> Model:
    """The model of rank 0, in bases that whiten a sample of the contexts.

    Whitening keeps a matrix's rank. It only guides the search, so the contexts' covariance need
    not be the product of one for the rows and one for the columns.
    """
    # A constant entry must be centred to exactly 0, which subtracting its mean may not do.
    centre = sample[0] + np.mean(sample - sample[0], axis=0)
    centred, (_, rows, columns) = sample - centre, sample.shape
    left, right = np.eye(rows), np.eye(columns)
    for _ in range(2 * (centred.size > 0)):
        left = _whitener((centred @ right).mT.reshape(-1, rows))
        right = _whitener((left.T @ centred).reshape(-1, columns))
    return Model(centre, left, np.zeros(0), right, coefficients)


def _whitener(vectors: Float[np.ndarray, "n size"]) -> Float[np.ndarray, "size size"]:
    """A matrix that takes the vectors to uncorrelated ones of unit variance."""
    moments = vectors.T @ vectors / len(vectors)
    variances = np.diag(moments)
    scales = np.where(variances > 0, variances, variances.mean() or 1) ** -0.5
    correlations = moments * np.outer(scales, scales)
    np.fill_diagonal(correlations, 1)
    values, directions = np.linalg.eigh(correlations)
    # A direction that holds nothing but rounding errors is shrunk, so that no fit follows them.
    factors = np.where(values > 1e-11, (np.abs(values) + WHITENING_RIDGE) ** -0.5, 1e-3)
    return scales[:, None] * directions * factors
