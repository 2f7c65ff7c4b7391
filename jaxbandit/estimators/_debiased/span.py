"""Undo a policy's distortion of the contexts, inside the span of the arms' estimates.

A policy sees a context only through the arms' scores, so only that part of it is distorted.
"""

import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from ..._numerics.factors import gram
from ..._numerics.lapack import inverse_root
from ..._numerics.linalg import divide, identity_like, inverse, root

PRIOR_PULLS = 10
"""H starts as the identity, with the weight of so many pulls for each of its rows."""


def span_basis(
    matrices: Float[Array, "arms rows columns"], dtype: DTypeLike
) -> Float[Array, "arms arms"]:
    """The combinations of the arms' estimates that are orthonormal: B, as coefficients."""
    overlaps = gram(matrices.reshape(len(matrices), -1))
    scales = divide(1, root(overlaps.diagonal()))
    # The ridge fades a direction out where two estimates agree to within rounding.
    ridge = 100 * float(jnp.finfo(dtype).eps) * identity_like(overlaps)
    return inverse_root(overlaps * scales[:, None] * scales + ridge) * scales


def unspanned(basis: Float[Array, "arms arms"]) -> Float[Array, "span span"]:
    """The variance 1 for each arm that has no estimate yet, whose coordinate is 0 until then."""
    return jnp.diag(jnp.pad(basis.diagonal() == 0, (0, 1))).astype(basis.dtype)


def nothing_seen(arms: int, dtype: DTypeLike) -> Float[Array, "arms span span"]:
    """Each arm's H before its first pull."""
    return jnp.tile(PRIOR_PULLS * (arms + 1) * jnp.eye(arms + 1, dtype=dtype), (arms, 1, 1))


def widened(moments: Float[Array, "... span span"]) -> Float[Array, "... span+1 span+1"]:
    """Sums of z1 z1' with a new arm's coordinate, along which no policy has distorted anything."""
    place = moments.shape[-1] - 1
    wider = jnp.insert(jnp.insert(moments, place, 0, axis=-1), place, 0, axis=-2)
    return wider.at[..., place, place].set(moments[..., -1, -1])


def undistorted(
    seen: Float[Array, "arms span span"],
    plain: Float[Array, "block span"],
    played: Float[Array, "block arms"],
    has_intercept: bool,
) -> Float[Array, "block span"]:
    """Each round's u = q H^-1 z1, for its coordinates z1 = (B vec(X), 1) and the played arm's H.

    This makes E[u z1'] the identity over an arm's weighted pulls, as if no policy had chosen them.
    """
    size = plain.shape[1] - (not has_intercept)
    moments = seen[:, :size, :size] / seen[:, -1:, -1:]
    # The ridge matters only along a direction that has faded out.
    undo = inverse(moments + 1e-3 * identity_like(moments))
    corrected = jnp.einsum("ta,aij,tj->ti", played, undo, plain[:, :size])
    return jnp.concatenate([corrected, plain[:, size:]], axis=1)


def recency(pulls: Float[Array, " arms"]) -> Float[Array, " arms"]:
    """Weights that grow as a cube make H a mean over about the last quarter of the pulls."""
    return (1 + pulls / (4 * PRIOR_PULLS * (len(pulls) + 1))) ** 3
