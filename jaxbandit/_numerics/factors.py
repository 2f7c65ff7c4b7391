"""A low-rank matrix as the product of two thin factors."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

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
)
from .spectral import Subspaces, decompose, leading_subspaces


class Factors(NamedTuple):
    """The matrix U V', held as U' and V' so that the long axis is the contiguous one."""

    left: Float[Array, "*arms rank rows"]
    right: Float[Array, "*arms rank columns"]

    @property
    def matrix(self) -> Float[Array, "*arms rows columns"]:
        """The product, in full."""
        return self.left.mT @ self.right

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


def gram(factor: Float[Array, "rank size"]) -> Float[Array, "rank rank"]:
    """The inner products of a factor's vectors."""
    return inner(factor, factor)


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
    return inverse_cholesky(regularise(gram(vectors))) @ vectors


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
