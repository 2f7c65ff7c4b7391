"""Undo a policy's distortion of the contexts, inside the span of the arms' estimates.

A policy sees a context only through the arms' scores, so only that part of it is distorted.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from ..._numerics.factors import Factors
from ..._numerics.linalg import divide, identity_like, inner, inverse, inverse_cholesky, root

PRIOR_PULLS = 10
"""H starts as the identity, with the weight of so many pulls for each of its rows."""


class Span(NamedTuple):
    """A block's contexts in an orthonormal basis of the span, with a 1 for the intercept."""

    plain: Float[Array, "block span"]
    """z1: the coordinates of the context as it was seen."""
    corrected: Float[Array, "block span"]
    """u: the coordinates with the policy's distortion undone."""
    shift: Float[Array, "block arms"]
    """The corrected context less the plain one, as a combination of the arms' estimates."""


def span_basis(factors: Factors) -> Float[Array, "arms arms"]:
    """The combinations of the arms' estimates that are orthonormal: B, as coefficients."""
    arms, rank, _ = factors.left.shape
    left, right = (part.reshape(arms * rank, -1) for part in factors)
    products = inner(left, left) * inner(right, right)
    overlaps = jnp.sum(products.reshape(arms, rank, arms, rank), axis=(1, 3))
    scales = divide(1, root(jnp.sum(overlaps * identity_like(overlaps), axis=1)))
    # The ridge fades a direction out where two estimates agree to within rounding.
    ridge = 100 * jnp.finfo(overlaps.dtype).eps * identity_like(overlaps)
    return inverse_cholesky(overlaps * jnp.outer(scales, scales) + ridge) * scales


def coordinates(
    basis: Float[Array, "arms arms"], scores: Float[Array, " arms"]
) -> Float[Array, " span"]:
    """z1 = (B vec(X), 1), from the scores alone."""
    return jnp.append(jnp.sum(basis * scores, axis=1), 1)


def nothing_seen(arms: int, dtype: DTypeLike) -> Float[Array, "arms span span"]:
    """Each arm's H before its first pull."""
    return jnp.tile(PRIOR_PULLS * (arms + 1) * jnp.eye(arms + 1, dtype=dtype), (arms, 1, 1))


def widened(moments: Float[Array, "... span span"]) -> Float[Array, "... span+1 span+1"]:
    """Sums of z1 z1' with a new arm's coordinate, along which no policy has distorted anything."""
    place = moments.shape[-1] - 1
    wider = jnp.insert(jnp.insert(moments, place, 0, axis=-1), place, 0, axis=-2)
    return wider.at[..., place, place].set(moments[..., -1, -1])


def undistort(
    seen: Float[Array, "arms span span"],
    plain: Float[Array, "block span"],
    importance: Float[Array, "block arms"],
    pulls: Float[Array, "block arms"],
    has_intercept: bool,
) -> tuple[Float[Array, "arms span span"], Float[Array, "block span"]]:
    """H after a block, and each round's u = q H^-1 z1, from the played arm's earlier pulls.

    This makes E[u z1'] the identity over an arm's weighted pulls, as if no policy had chosen them.
    """
    block, span = plain.shape
    # Weights that grow as a cube make H a mean over about the last quarter of the pulls.
    weights = importance * (1 + pulls / (4 * PRIOR_PULLS * span)) ** 3
    outer = plain[:, :, None] * plain[:, None, :]
    played = (importance > 0).astype(plain.dtype)
    earlier = jnp.tri(block, k=-1, dtype=plain.dtype) * (played @ weights.T)
    moments = jnp.tensordot(played, seen, axes=1) + jnp.tensordot(earlier, outer, axes=1)
    size = span if has_intercept else span - 1
    moments = divide(moments[:, :size, :size], moments[:, -1:, -1:])
    # The ridge matters only for a skipped round, or along a direction that has faded out.
    undo = inverse(moments + 1e-3 * identity_like(moments))
    corrected = jnp.sum(undo * plain[:, None, :size], axis=2)
    corrected = jnp.concatenate([corrected, plain[:, size:]], axis=1)
    return seen + jnp.tensordot(weights.T, outer, axes=1), corrected
