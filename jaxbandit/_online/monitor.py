"""Running checks on what the estimators assume of the contexts and of the propensities."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .._core.arrays import namespace
from .._core.pytree import take_arm
from .._numerics.linalg import divide, long_sum, root, squared_norm

CONTEXT_TERMS = 7

TOLERATED = (0.02, 0.05, 0.05)
"""Departures too small to matter: of |mean|^2, of the mean variance, and of |S - I|^2 / size."""

STANDARD_ERRORS = 4.5
"""How far beyond chance a departure must be, as well."""

MAX_TAILS = 3.0
"""The variance of the squared overlaps, in multiples of that for normal contexts."""

PROPENSITY_TOLERANCE = 0.04
MAX_FOREIGN_SHARE = 0.3
"""Late rewards meet a policy that has moved on, so some propensities always differ."""


def squared_norms(contexts: Float[Array, "block rows columns"]) -> Float[Array, " block"]:
    return jax.vmap(squared_norm)(jax.lax.stop_gradient(contexts))


def context_terms(
    previous: Float[Array, "rows columns"],
    contexts: Float[Array, "block rows columns"],
    norms: Float[Array, " block"],
    accepted: Bool[Array, " block"],
    present: Bool[Array, " block"],
) -> tuple[Float[Array, " terms"], Float[Array, "rows columns"]]:
    """Sums of three statistics that have mean 0 for isotropic contexts, and of their squares; and
    the last context, or zeros if its round was skipped.

    With S = E[vec(X) vec(X)'], the inner products of successive contexts have the mean |E X|^2 and
    the mean square tr S^2, which with E|X|^2 = tr S gives |S - I|^2.
    """
    flat, size, places = contexts.reshape(len(contexts), -1), previous.size, np.arange(len(norms))
    first, last = jnp.argmax(present), jnp.max(present * places)
    overlaps = jnp.pad(long_sum(flat[1:] * flat[:-1]), (1, 0))
    overlaps = jnp.where(places == first, take_arm(flat, first) @ previous.ravel(), overlaps)
    follows = jnp.pad((accepted & (norms > 0))[:-1], (1, 0))
    paired = accepted & jnp.where(places == first, jnp.any(previous != 0), follows)
    previous = jnp.where(jnp.any(present), take_arm(contexts, last) * accepted[last], previous)
    variance = norms / size
    statistics = jnp.stack([overlaps, variance - 1, overlaps**2 / size - 2 * variance + 1])
    # Clipping keeps the squares finite, and lets a single wild context count for no more.
    statistics = jnp.where(paired, jnp.clip(statistics, -1e6, 1e6), 0)
    return jnp.sum(jnp.concatenate([paired[None], statistics, statistics**2]), axis=1), previous


def anisotropy(sums: Float[Array, " terms"]) -> tuple[Float[Array, ""], Bool[Array, ""]]:
    """|S - I|_F^2 per entry, and whether any departure is both real and large enough to matter."""
    pairs, means, squares = sums[0], divide(sums[1:4], sums[0]), divide(sums[4:], sums[0])
    errors = root(divide(squares - means**2, pairs - 1))
    xp = namespace(sums)
    limits = xp.maximum(xp.asarray(TOLERATED, sums.dtype), STANDARD_ERRORS * errors)
    departures = xp.where(np.arange(3) == 1, abs(means), means)
    return xp.maximum(means[2], 0), (pairs >= 30) & xp.any(departures > limits)


def far_from_normal(sums: Float[Array, " terms"], size: int) -> Bool[Array, ""]:
    """Whether successive contexts' overlaps have far heavier tails than normal ones would."""
    pairs, spread = sums[0], divide(sums[6], sums[0])
    return (pairs >= 100) & (spread > MAX_TAILS * (2 + 8 / size) * (1 + 100 / pairs))


def propensity_differs(
    propensity: Float[Array, "..."], own: Float[Array, "..."]
) -> Bool[Array, "..."]:
    """Whether a logged propensity is not the one that the state's policy gives."""
    return jax.lax.stop_gradient(jnp.abs(propensity - own) > PROPENSITY_TOLERANCE * own)
