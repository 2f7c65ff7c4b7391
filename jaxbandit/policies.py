"""Policies: pure functions `(scores, t) -> probabilities`, one of each for every arm.

Arms are sampled from exactly the probabilities returned, so propensities are always right.
Any function of that form can be passed to `init`. These ones are pytrees: their numbers are leaves.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from ._core.checks import check_positive, check_value
from ._core.pytree import pytree
from ._numerics.linalg import divide
from .schedules import Schedule, value_at

__all__ = ["EpsilonGreedy", "InverseGap", "Policy", "Softmax", "Thompson", "Uniform"]

Policy = Callable[[Float[Array, " arms"], Float[Array, ""]], Float[Array, " arms"]]

QUADRATURE_NODES = 24


@pytree
class EpsilonGreedy:
    """With probability epsilon any arm, otherwise the best; the first of tied arms is the best."""

    epsilon: Schedule = 0.1
    floor: ArrayLike = 0.0

    def __call__(self, scores: Float[Array, " arms"], t: Float[Array, ""]) -> Float[Array, " arms"]:
        arms = len(scores)
        epsilon = value_at(self.epsilon, t)
        share = jnp.where(epsilon / arms < self.floor, self.floor, epsilon / arms)
        probabilities = jnp.where(_is_best(scores), 1 - (arms - 1) * share, share)
        return _if_valid((epsilon > 0) & (epsilon <= 1), probabilities, self.floor)


@pytree
class Uniform:
    """Every arm equally often, which is the highest floor there is."""

    def __call__(self, scores: Float[Array, " arms"], t: Float[Array, ""]) -> Float[Array, " arms"]:
        return jnp.full_like(scores, 1 / len(scores))


@pytree
class Softmax:
    """Probabilities proportional to exp(score / temperature), in the rewards' units."""

    temperature: Schedule = 1.0
    floor: ArrayLike = 0.01

    def __call__(self, scores: Float[Array, " arms"], t: Float[Array, ""]) -> Float[Array, " arms"]:
        temperature = value_at(self.temperature, t)
        probabilities = _raise_to(self.floor, jax.nn.softmax(scores / temperature))
        return _if_valid(temperature > 0, probabilities, self.floor)


@pytree
class InverseGap:
    """An arm that trails the best by `gap` gets 1 / (arms + strength * gap); the best, the rest."""

    strength: Schedule = 10.0
    floor: ArrayLike = 0.01

    def __call__(self, scores: Float[Array, " arms"], t: Float[Array, ""]) -> Float[Array, " arms"]:
        strength, best = value_at(self.strength, t), _is_best(scores)
        others = jnp.where(best, 0, 1 / (len(scores) + strength * (jnp.max(scores) - scores)))
        probabilities = _raise_to(self.floor, jnp.where(best, 1 - jnp.sum(others), others))
        return _if_valid(strength > 0, probabilities, self.floor)


@pytree
class Thompson:
    """Each arm as often as it is best when its reward is N(score, scale^2 / t), clipped at `floor`.

    A learner's own uncertainty is about `scale = noise * sqrt(arms * rank * (rows + columns))`.
    """

    scale: Schedule = 10.0
    floor: ArrayLike = 0.05

    def __call__(self, scores: Float[Array, " arms"], t: Float[Array, ""]) -> Float[Array, " arms"]:
        scale = value_at(self.scale, t)
        nodes, weights = np.polynomial.hermite_e.hermegauss(QUADRATURE_NODES)
        leads = (scores[:, None] - scores[None, :]) * jnp.sqrt(t) / scale
        beats = log_ndtr(jnp.clip(leads, -12, 12)[..., None] + nodes.astype(scores.dtype))
        rivals = ~jnp.eye(len(scores), dtype=bool)[..., None]
        wins = jnp.exp(jnp.sum(beats, axis=1, where=rivals)) @ weights.astype(scores.dtype)
        return _if_valid(scale > 0, _raise_to(self.floor, wins / jnp.sum(wins)), self.floor)


def _is_best(scores: Float[Array, " arms"]) -> Array:
    return jnp.arange(len(scores)) == jnp.argmax(scores)


def _raise_to(floor: ArrayLike, probabilities: Float[Array, " arms"]) -> Float[Array, " arms"]:
    """Lift what is under the floor, and take the cost from the others' excess over it."""
    excess = jnp.maximum(probabilities - floor, 0)
    return divide(excess, jnp.sum(excess)) * (1 - len(probabilities) * floor) + floor


def _if_valid(valid: Array, probabilities: Array, floor: ArrayLike) -> Float[Array, " arms"]:
    """NaN for a traced setting out of range: the round is then skipped and the status says so."""
    valid &= (jnp.asarray(floor) >= 0) & (jnp.asarray(floor) * len(probabilities) <= 1)
    return jnp.where(valid, probabilities, jnp.nan)


def check_policy(policy: Policy, arms: int) -> None:
    """Refuse a built-in policy whose concrete settings are out of range in the first round."""
    if not callable(policy) or isinstance(policy, type):
        raise ValueError(
            "policy must be a function (scores, t) -> probabilities, such as "
            f"jaxbandit.policies.Softmax(0.5), but is {policy!r}."
        )

    def first(schedule: Schedule) -> ArrayLike:
        return schedule(jnp.ones(())) if callable(schedule) else schedule

    match policy:
        case EpsilonGreedy(epsilon):
            check_value("epsilon", first(epsilon), lambda x: (x > 0) & (x <= 1), "in (0, 1]")
        case Softmax(temperature):
            check_positive("temperature", first(temperature))
        case InverseGap(strength):
            check_positive("strength", first(strength))
        case Thompson(scale):
            check_positive("scale", first(scale))
        case _:
            return
    check_value("floor", policy.floor, lambda x: (x >= 0) & (x * arms <= 1), f"in [0, 1/{arms}]")
