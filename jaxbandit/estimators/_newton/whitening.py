"""Bases that whiten the contexts' rows and columns, as far as the rounds so far can show them."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ..._numerics.lapack import inverse
from ..._numerics.linalg import divide, identity_like, inverse_cholesky
from .expansion import Expansion
from .frame import Frame, Layout

RIDGE = 2e-3
"""Added to the correlations, so that a direction in which nothing varies stays in bounds."""


def whiteners(
    layout: Layout, frame: Frame, sums: Expansion, pooled: Expansion
) -> tuple[Float[Array, "rows rows"], Float[Array, "columns columns"]]:
    """What to multiply each of an arm's bases by. The entries' sizes come from all arms' sums.

    The features in C's top rows are a sample of the contexts' columns, so the columns' covariance
    is a partial trace of H. Likewise for the rows. Whitening only guides the search.
    """
    _, variances, fourth = jnp.maximum(divide(pooled.moments, pooled.mass), 0)
    # A sparse context says less about a covariance than a normal one, by its kurtosis.
    worth = jnp.minimum(divide(3 * jnp.mean(variances) ** 2, jnp.mean(fourth)), 1)
    sample = worth * layout.width * sums.effective

    def sizes(variances: Float[Array, "side other"]) -> Float[Array, " side"]:
        """Each line's variance, steadied by the mean. One that never varies takes the mean."""
        lines = jnp.mean(variances, axis=1)
        mean = jnp.where(jnp.any(lines > 0), jnp.mean(lines), 1)
        return jnp.where(lines > 0, lines + mean * (2 / (1 + worth * pooled.pulls)) ** 2, mean)

    def whitener(basis: Array, lines: Int[np.ndarray, "width side"], squares: Array) -> Array:
        traced = jnp.sum(sums.information[lines[:, :, None], lines[:, None, :]], axis=0)
        standardising = inverse(basis) * squares**-0.5
        moments = standardising.T @ traced @ standardising
        doubt, identity = len(basis) / (len(basis) + sample), identity_like(basis)
        correlations = (1 - doubt) * divide(moments, jnp.mean(jnp.diag(moments)))
        factor = inverse_cholesky(correlations + (doubt + RIDGE) * identity)
        # If no context has varied, H holds only rounding errors, which may have no factor.
        return standardising @ jnp.where(jnp.all(jnp.isfinite(factor)), factor.T, identity)

    column_sizes = sizes(variances.T / sizes(variances))
    index = np.zeros(layout.shape, int)
    index[*layout.places] = np.arange(layout.entries)
    full = slice(layout.width if layout.has_probe else None)
    return (
        whitener(frame.left, index[:, full].T, sizes(variances / column_sizes)),
        whitener(frame.right, index[full], column_sizes),
    )
