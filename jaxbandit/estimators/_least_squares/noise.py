"""A running check on `gram`'s assumption that an arm's noise is the same at every context."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ..._numerics.linalg import divide, root

MAX_RATIO = 1.4
"""Of an entry's true variance to the one reported. At this ratio a 95% interval covers 90%."""

MARGIN = 1.2
"""Standard errors by which a ratio must also pass the largest that chance would give."""

MAX_SURPRISE = 4.0
"""No round counts for more, or the fit's own error at one wild context would raise the alarm."""

MIN_ROUNDS = 100


def noise_terms(
    entries: Float[Array, "block entries"],
    surprises: Float[Array, " block"],
    counted: Float[Array, "block arms"],
) -> Float[Array, "arms 3 5 entries"]:
    """The sums of u^i x^j, for each entry x and u = e^2 over the noise that was expected."""
    entries, surprises = jax.lax.stop_gradient((jnp.clip(entries, -1e7, 1e7), surprises))
    u_powers = jnp.stack([jnp.minimum(surprises, MAX_SURPRISE) ** i for i in range(3)])
    x_powers = jnp.stack([entries**j for j in range(5)])
    return jnp.einsum("ta,it,jtn->aijn", counted, u_powers, x_powers)


def is_unequal(sums: Float[Array, "3 5 entries"]) -> Bool[Array, ""]:
    """Whether the noise is larger where some entry is far from its mean.

    An entry's variance is then too small by about E[u q] / (E[u] E[q]), for q = (x - E x)^2.
    """
    rounds = sums[0, 0, 0]
    means = divide(sums, rounds)

    def central(i: int, j: int) -> Float[Array, " entries"]:
        """The mean of u^i (x - E x)^j."""
        terms = (math.comb(j, k) * means[i, k] * (-means[0, 1]) ** (j - k) for k in range(j + 1))
        return jnp.asarray(sum(terms))

    ratios = divide(central(1, 2), means[1, 0] * central(0, 2))
    kurtoses = divide(means[2, 0], means[1, 0] ** 2), divide(central(0, 4), central(0, 2) ** 2)
    errors = root(divide((kurtoses[0] - 1) * (kurtoses[1] - 1), rounds))
    # The ratio is a mean of squares, whose cube root is nearly normal (Wilson and Hilferty, 1931).
    limit = math.sqrt(2 * math.log(2 * len(ratios))) + MARGIN
    real = (errors > 0) & (3 * (jnp.cbrt(ratios) - 1) > limit * errors)
    return (rounds >= MIN_ROUNDS) & jnp.any(real & (ratios > MAX_RATIO))
