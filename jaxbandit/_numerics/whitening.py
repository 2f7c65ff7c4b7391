"""Contexts with a known mean and known row and column covariances, made isotropic."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Float

from .._core.arrays import namespace
from .._core.checks import check_finite, check_shape, is_traced
from .linalg import inverse_cholesky
from .sides import Shape, multiplied, transposed


class Whitening(NamedTuple):
    """For covariances A A' and B B', the map from X to A^-1 (X - mean) B^-T.

    The reward's matrix becomes A' M B, of the same rank, and <M, mean> joins the intercept. A
    tensor's further sides are left as they are.
    """

    mean: Float[Array, "rows columns"]
    rows: Float[Array, "rows rows"]
    columns: Float[Array, "columns columns"]

    def context(self, context: Float[Array, "... rows columns"]) -> Array:
        """A context in whitened coordinates."""
        return self.target(context - self.mean)

    def target(self, target: Float[Array, "... rows columns"]) -> Array:
        """The target that asks of A' M B what `target` asks of M."""
        return self._times(target, (self.rows, self.columns))

    def restore(self, matrix: Float[Array, "... rows columns"]) -> Array:
        """M from A' M B."""
        return self._times(matrix, transposed(self[1:]))

    def whiten(self, matrix: Float[Array, "... rows columns"]) -> Array:
        """A' M B from M."""
        return self._times(matrix, transposed(map(jnp.linalg.inv, self[1:])))

    def _times(self, array: Array, pair: tuple[Any, ...]) -> Array:
        return multiplied(array, (*pair, *[None] * (self.mean.ndim - 2)))


def unchanged(like: Float[Array, "rows columns"]) -> Whitening:
    """The map for contexts that are isotropic already."""
    xp = namespace(like)
    return Whitening(xp.zeros_like(like), *(xp.eye(x, dtype=like.dtype) for x in like.shape[:2]))


def whitening(
    shape: Shape,
    dtype: DTypeLike,
    mean: ArrayLike | None = None,
    row_covariance: ArrayLike | None = None,
    column_covariance: ArrayLike | None = None,
) -> Whitening:
    """The map for these moments; what is not given is zero or the identity."""
    mean = jnp.asarray(0 if mean is None else mean, dtype)
    if mean.ndim:
        check_shape("context_mean", mean, shape)
    check_finite("context_mean", mean)
    return Whitening(
        jnp.broadcast_to(mean, shape),
        _inverse_root("row_covariance", row_covariance, shape[0], dtype),
        _inverse_root("column_covariance", column_covariance, shape[1], dtype),
    )


def _inverse_root(name: str, covariance: ArrayLike | None, size: int, dtype: DTypeLike) -> Array:
    if covariance is None:
        return jnp.eye(size, dtype=dtype)
    covariance = jnp.asarray(covariance, dtype)
    check_shape(name, covariance, (size, size))
    factor = inverse_cholesky(covariance)
    if not is_traced(factor):
        asymmetry = np.abs(covariance - covariance.T).max() / np.abs(covariance).max()
        if not (np.isfinite(factor).all() and asymmetry < 1e-4):
            raise ValueError(
                f"{name} must be symmetric and positive definite. "
                'For contexts with constant or repeated entries, use method="newton".'
            )
    return factor
