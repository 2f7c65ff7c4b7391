"""The optimal value: a doubly robust mean of the greedy arm's reward."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .._core.arrays import namespace
from .._core.pytree import take_arm
from .._numerics.linalg import divide, root
from .._numerics.normal import expected_maximum, expected_positive_part
from ..estimators._base import Reliability, Round
from ..policies import Mask, PerArm, greedy_shares, only
from .watch import neighbours

POWERS = np.array([1, 1, 1, 2, 2, 2], np.int32)
"""Of the weight, in each of the `value_terms`."""

TERMS = len(POWERS)


def value_terms(
    observed: Round, reliability: Reliability, available: Mask, origin: Float[Array, ""]
) -> Float[Array, " terms"]:
    """What one round adds to the sums. Measuring from `origin` keeps the squares small."""
    scores = only(available, observed.scores, jnp.min(observed.scores))
    greedy = greedy_shares(scores, available)
    importance = take_arm(greedy, observed.action) / observed.propensity
    psi = jnp.max(scores) - origin + importance * observed.residual
    weight, shortfall = (
        reliability.weight * observed.weight,
        _shortfall(scores, reliability.squared_errors, available),
    )
    weighted = weight * psi
    return jnp.stack(
        [weight, weighted, weight * shortfall, weight**2, weight * weighted, weighted**2]
    )


def _shortfall(scores: PerArm, squared_errors: PerArm, available: Mask) -> Float[Array, ""]:
    """A bound on what the greedy arm loses to the best, if the scores are off by normal errors.

    It is the sum of what it loses to each rival. Among many close rivals that is far too much,
    and the highest of so many errors bounds it better.
    """
    greedy = jnp.arange(len(scores)) == jnp.argmax(only(available, scores, -jnp.inf))
    deviations = root(squared_errors + jnp.sum(greedy * squared_errors))
    losses = ~greedy * expected_positive_part(scores - jnp.max(scores), deviations)
    count = jnp.maximum(jnp.sum(only(available, jnp.ones_like(scores))), 1)
    highest = root(2 * jnp.log(count) * jnp.max(only(available, squared_errors)))
    return jnp.minimum(jnp.sum(only(available, losses)), highest)


def neighbour_terms(
    fading: Float[Array, "2"], terms: Float[Array, "block terms"], times: Float[Array, " block+1"]
) -> tuple[Float[Array, "3"], Float[Array, "2"]]:
    """The last three sums again, over pairs of `neighbours`; and the fading sum of (w, w psi)."""
    sums = neighbours(fading, terms[:, :2], times)
    (weights, cross), (other, square) = terms[:, :2].T @ sums[:-1]
    return jnp.stack([2 * weights, cross + other, 2 * square]), sums[-1]


def value_estimate(
    sums: Float[Array, " terms"], origin: Float[Array, ""], pairs: Any = 0.0
) -> tuple[Float[Array, ""], Float[Array, ""], Float[Array, ""]]:
    """The value, its variance and the effective number of rounds.

    The mean of psi measures the rule being learnt, which falls short of V* by something between
    nothing (equal arms) and the expected shortfall. Moving up by half of that, and adding the same
    half to the standard error in quadrature, covers at either end. `pairs` can only widen it.
    """
    xp, (weight, weighted, shortfall) = namespace(sums), sums[:3]
    mean, half = divide(weighted, weight), divide(shortfall, 2 * weight)
    squared_weights, cross, square = xp.stack([sums[3:], sums[3:] + pairs], axis=1)
    deviations = square - 2 * mean * cross + mean**2 * squared_weights
    variance = xp.max(divide(deviations, weight**2 - squared_weights))
    return origin + mean + half, variance + half**2, divide(weight**2, sums[3])


def allows_for_mistakes(sums: Float[Array, " terms"]) -> Bool[Array, ""]:
    """Whether the estimator reported errors in its scores, which the interval then allows for.

    The third sum is the weighted expected shortfall. It stays 0 if those errors are all given as 0.
    """
    return sums[2] > 0


def measured_shortfall(
    learnt: Float[Array, "arms rows columns"],
    fitted: Float[Array, "arms rows columns"],
    noise: Float[Array, " arms"],
) -> Float[Array, ""]:
    """What the learner's rule loses to the best one, on standard normal contexts.

    If the arms' scores have the spread s about their mean, the best rule gains s times the mean of
    the highest of so many normal draws. Another gains only by the truth's component along its own
    matrices. This is exact for two arms, and for any number that are all equally far apart.
    `noise` bounds each fit's squared error, which would inflate s.
    """
    xp, arms = namespace(fitted), len(fitted)
    rule, gaps = (matrices - xp.mean(matrices, axis=0) for matrices in (learnt, fitted))
    best = root(xp.sum(gaps**2) * signal_share(fitted, noise))
    gained = divide(xp.sum(gaps * rule), root(xp.sum(rule**2)))
    return (best - xp.maximum(gained, 0)) * expected_maximum(arms) / (arms - 1) ** 0.5


def signal_share(
    fitted: Float[Array, "arms rows columns"], noise: Float[Array, " arms"]
) -> Float[Array, ""]:
    """The share of the squared differences between the arms' fits that is more than noise."""
    xp = namespace(fitted)
    spread = xp.sum(xp.var(fitted, axis=0, ddof=1))
    return xp.maximum(1 - divide(xp.mean(noise), spread), 0)
