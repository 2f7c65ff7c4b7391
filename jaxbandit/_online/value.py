"""The optimal value: a doubly robust mean of the greedy arm's reward."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._numerics.linalg import divide, root
from .._numerics.normal import expected_maximum, expected_positive_part
from ..estimators._base import Reliability, Round
from ..policies import Mask, PerArm, only

TERMS = 6


def doubly_robust(predicted: Any, importance: Any, residual: Any) -> Any:
    """A policy's predicted reward, plus the played arm's residual times its importance weight.

    Its mean is the policy's value if either the predictions or the propensities are right (Dudik,
    Langford and Li, 2011). It takes NumPy's arrays or JAX's.
    """
    return predicted + importance * residual


def value_terms(
    observed: Round, reliability: Reliability, available: Mask, origin: Float[Array, ""]
) -> Float[Array, " terms"]:
    """What one round adds to the sums. Measuring from `origin` keeps the squares small."""
    scores = only(available, observed.scores, jnp.min(observed.scores))
    best = jnp.argmax(only(available, scores, -jnp.inf))
    greedy = observed.action == best
    psi = doubly_robust(jnp.max(scores) - origin, greedy / observed.propensity, observed.residual)
    weight = reliability.weight
    shortfall = jnp.sum(only(available, _shortfalls(scores, best, reliability.squared_errors)))
    weighted = weight * psi
    return jnp.stack(
        [weight, weighted, weight * shortfall, weight**2, weight * weighted, weighted**2]
    )


def _shortfalls(scores: PerArm, best: Array, squared_errors: Array) -> PerArm:
    """What the greedy arm may lose to each other, if the scores are off by normal errors."""
    greedy = jax.nn.one_hot(best, len(scores), dtype=scores.dtype)
    deviations = root(squared_errors + jnp.sum(greedy * squared_errors))
    return (1 - greedy) * expected_positive_part(scores - jnp.max(scores), deviations)


def value_estimate(
    sums: Float[Array, " terms"], origin: Float[Array, ""]
) -> tuple[Float[Array, ""], Float[Array, ""], Float[Array, ""]]:
    """The value, its variance and the effective number of rounds.

    The mean of psi measures the rule being learnt, which falls short of V* by something between
    nothing (equal arms) and the expected shortfall. Moving up by half of that, and adding the same
    half to the standard error in quadrature, covers at either end.
    """
    weight, weighted, shortfall, squared_weight, cross, square = sums
    mean, half = divide(weighted, weight), divide(shortfall, 2 * weight)
    deviations = square - 2 * mean * cross + mean**2 * squared_weight
    variance = divide(deviations, weight**2 - squared_weight)
    return origin + mean + half, variance + half**2, divide(weight**2, squared_weight)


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
    arms = len(fitted)
    rule, gaps = (matrices - jnp.mean(matrices, axis=0) for matrices in (learnt, fitted))
    best = root(jnp.sum(gaps**2) * signal_share(fitted, noise))
    gained = divide(jnp.sum(gaps * rule), root(jnp.sum(rule**2)))
    return (best - jnp.maximum(gained, 0)) * expected_maximum(arms) / (arms - 1) ** 0.5


def signal_share(
    fitted: Float[Array, "arms rows columns"], noise: Float[Array, " arms"]
) -> Float[Array, ""]:
    """The share of the squared differences between the arms' fits that is more than noise."""
    spread = jnp.sum(jnp.var(fitted, axis=0, ddof=1))
    return jnp.maximum(1 - divide(jnp.mean(noise), spread), 0)
