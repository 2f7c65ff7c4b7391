"""A low-rank matrix as the product of two thin factors."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from .._core.arrays import namespace
from .._core.loops import repeat
from .lapack import inverse_root
from .linalg import (
    balancing_metric,
    divide,
    identity_like,
    inner,
    inverse_cholesky,
    long_sum,
    product,
    regularise,
    root,
    squared_norm,
)
from .spectral import Subspaces, decompose, leading_subspaces, tangent_dimension


class Factors(NamedTuple):
    """The matrix U V', held as U' and V' so that the long axis is the contiguous one."""

    left: Float[Array, "*arms rank rows"]
    right: Float[Array, "*arms rank columns"]

    @property
    def matrix(self) -> Float[Array, "*arms rows columns"]:
        """The product, in full."""
        return self.left.mT @ self.right

    @property
    def rank(self) -> int:
        return self.left.shape[-2]

    @property
    def parameters(self) -> int:
        """The dimension of the tangent space."""
        return tangent_dimension((self.left.shape[-1], self.right.shape[-1]), self.rank)

    def times_left(
        self, context: Float[Array, "rows columns"]
    ) -> Float[Array, "*arms rank columns"]:
        """U' X."""
        return self.left @ context

    def times_right(self, context: Float[Array, "rows columns"]) -> Float[Array, "*arms rank rows"]:
        """V' X'."""
        return (context @ self.right.T).T

    def score(self, context: Float[Array, "rows columns"]) -> Float[Array, "*arms"]:
        """<U V', X>, without forming the product."""
        return jnp.sum(long_sum(self.times_left(context) * self.right), axis=-1)

    def subspaces(self) -> Subspaces:
        """The projectors on one matrix's column and row spaces."""
        return Subspaces(*(part.T @ part for part in map(orthonormal, self)))

    def tangent_square(self, matrix: Float[Array, "rows columns"]) -> Float[Array, ""]:
        """About |tangent(A)|^2, if U is orthonormal."""
        rows, columns = self.left @ matrix, matrix @ orthonormal(self.right).T
        return squared_norm(rows) + squared_norm(columns)

    def following(self, matrix: Float[Array, "rows columns"], inertia: float) -> "Factors":
        """A matrix's leading part, by one sweep of subspace iteration from an orthonormal U."""
        left = turned_towards(matrix, self.left, inertia)
        return Factors(left, left @ matrix)


def gram(factor: Float[Array, "rank size"]) -> Float[Array, "rank rank"]:
    """The inner products of a factor's vectors."""
    return factor @ factor.T if isinstance(factor, np.ndarray) else inner(factor, factor)


def change_basis(factors: Factors, metric: Float[Array, "rank rank"]) -> Factors:
    """The same product from U L^-T and V L, where L L' = metric."""
    # A change of a few ulps rounds one way, which over a million rounds would shrink the product.
    # So it waits until it is worth making; its derivative does not.
    change = jax.lax.stop_gradient(metric) - identity_like(metric)
    metric -= jnp.where(jnp.abs(change) < 64 * jnp.finfo(metric.dtype).eps, change, 0)
    forward = inverse_cholesky(metric)
    return Factors(product(forward, factors.left), product(product(forward, metric), factors.right))


def unit_rows(vectors: Float[Array, "rank size"]) -> Float[Array, "rank size"]:
    """Each of length 1, or still 0."""
    return divide(vectors, root(long_sum(vectors**2))[:, None])


def orthonormal(vectors: Float[Array, "rank size"]) -> Float[Array, "rank size"]:
    """Gram and Schmidt's vectors, by Cholesky's method. One that adds nothing fades to 0."""
    vectors = unit_rows(vectors)
    return inverse_root(regularise(gram(vectors))) @ vectors


def turned_towards(
    matrix: Float[Array, "rows columns"], left: Float[Array, "rank rows"], inertia: float
) -> Float[Array, "rank rows"]:
    """Orthonormal rows, one step nearer to a matrix's leading directions."""
    return orthonormal(unit_rows(orthonormal(left @ matrix) @ matrix.T) + inertia * left)


def completed(directions: Float[Any, "side count"], rank: Any) -> Float[Any, "side side"]:
    """An orthogonal matrix whose first columns span the first directions, by reflections."""
    xp, (side, count) = namespace(directions), directions.shape
    if xp is np:  # These are the very reflections of LAPACK, which JAX cannot differentiate.
        return np.linalg.qr(directions[:, :rank], "complete").Q
    index = xp.arange(side)

    def reflect(place: Any, basis: Any) -> Any:
        column = xp.where(index >= place, directions[:, place] @ basis, 0)
        length = root(column @ column)
        normal = column + (index == place) * xp.where(column[place] < 0, -length, length)
        return basis - xp.outer(
            basis @ normal, divide(2 * normal * (place < rank), normal @ normal)
        )

    return repeat(count, reflect, xp.eye(side, dtype=directions.dtype))


def balance(factors: Factors) -> Factors:
    """The same product with U'U = V'V: up to a rotation, the factors W D^(1/2) of its SVD."""
    grams = regularise(jnp.stack([gram(factors.left), gram(factors.right)]))
    return change_basis(factors, balancing_metric(grams))


def factorise(matrix: Float[Array, "rows columns"], rank: int, key: PRNGKeyArray) -> Factors:
    """The best approximation of that rank, with U'U = I. Zero gets a random U.

    U comes from projecting random vectors, because singular vectors jump where their values tie.
    """
    rows = len(matrix)
    empty = jnp.all(matrix == 0)
    projector = leading_subspaces(matrix, decompose(matrix), rank).left
    projector = jnp.where(empty, jnp.eye(rows, dtype=matrix.dtype), projector)
    left = jax.random.normal(key, (rank, rows), jnp.float32).astype(matrix.dtype)

    # Each pass removes the rounding that the one before it left.
    left = jax.lax.fori_loop(0, 3, lambda _, left: orthonormal(left @ projector), left)
    return Factors(left, left @ matrix)
