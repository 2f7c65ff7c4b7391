"""A check that the contexts are isotropic in the rounds in which each arm is on offer.

Propensities can undo a policy's choices, but no weight can stand in for contexts at which an arm
had no chance. So a method that relies on isotropy is wrong if the offers follow the context.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int32

from .._core.arrays import namespace
from .._numerics.linalg import divide
from ..estimators._base import MIN_EFFECTIVE

STANDARD_ERRORS = 6.0
"""Squares are skewed, and every entry is tried, so this is more than a normal law would need."""

TOLERATED = 0.02
"""A shift of the contexts' mean, or of their variances, whose square is too small to matter."""


class Offers(NamedTuple):
    """Sums over the rounds that came with `available`: all, then those that withheld each arm."""

    rounds: Int32[Array, " 1+arms"]
    moments: Float[Array, "1+arms 2 entries"]
    """Of X and of X^2 - 1, entry by entry."""
    spread: Float[Array, ""]
    """Of the mean of (X^2 - 1)^2."""


def no_offers(arms: int, context: Float[Array, "rows columns"]) -> Offers:
    moments = jnp.zeros((1 + arms, 2, context.size), context.dtype)
    return Offers(jnp.zeros(1 + arms, jnp.int32), moments, moments[0, 0, 0])


def with_block(
    offers: Offers, contexts: Array, available: Bool[Array, "block arms"], accepted: Array
) -> Offers:
    """The sums after a block of rounds."""
    flat = jnp.clip(jax.lax.stop_gradient(contexts).reshape(len(contexts), -1), -1e3, 1e3)
    groups, excess = jnp.vstack([accepted, accepted & ~available.T]), flat**2 - 1
    members = groups.astype(flat.dtype)
    return Offers(
        offers.rounds + jnp.sum(groups, axis=1, dtype=jnp.int32),
        offers.moments + jnp.stack([members @ flat, members @ excess], axis=1),
        offers.spread + members[0] @ jnp.mean(excess**2, axis=1),
    )


def follow_the_context(offers: Offers, rounds: Int32[Array, ""]) -> Bool[Array, " arms"]:
    """For each arm, whether the rounds with it on offer, or those without, are not isotropic."""
    xp = namespace(offers)
    counts, sums = offers.rounds.astype(offers.spread.dtype), offers.moments
    variances = xp.stack([xp.ones_like(counts[0]), xp.maximum(divide(offers.spread, counts[0]), 2)])
    entries = sums.shape[-1]

    def unusual(count: Float[Array, " arms"], sums: Float[Array, "arms 2 entries"]) -> Array:
        z = sums / xp.sqrt(xp.maximum(count, 1)[:, None, None] * variances[:, None])
        together = (xp.sum(z**2, axis=2) - entries) / (2 * entries) ** 0.5 / 1.25
        level = xp.abs(xp.sum(z[:, 1], axis=1)) / entries**0.5
        strongest = xp.maximum(xp.max(xp.abs(z), axis=(1, 2)), xp.max(together, axis=1))
        return (xp.maximum(strongest, level) > STANDARD_ERRORS) & (count >= 3 * MIN_EFFECTIVE)

    withheld, offered = (counts[1:], sums[1:]), (counts[0] - counts[1:], sums[0] - sums[1:])
    # All rounds together are isotropic, so the arm's own are short of just what was withheld.
    shift = divide(xp.sum(sums[1:] ** 2, axis=(1, 2)), (rounds - counts[1:]) ** 2)
    return (unusual(*withheld) | unusual(*offered)) & (shift > TOLERATED)
