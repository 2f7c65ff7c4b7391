"""Policies: pure functions from the arms' scores and the round t to the arms' probabilities.

A score is a predicted reward. Arms are sampled from exactly the probabilities returned, so the
propensities are always right. Any function `(scores, t) -> probabilities` can be passed to `init`.
The policies here are pytrees, so `vmap` and `grad` reach their settings. The first setting of each
may be a schedule, and `floor` is the least probability that any arm gets. Given `available`, each
acts as if there were no other arms. Arms with equal scores get equal probabilities.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from ._core.checks import check_positive, check_value
from ._core.pytree import pytree
from ._numerics.linalg import divide
from .schedules import Schedule, value_at

__all__ = [
    "EpsilonGreedy",
    "InverseGap",
    "Policy",
    "PosteriorSampling",
    "Softmax",
    "Thompson",
    "Uniform",
]

PerArm = Float[Array, " arms"]
Mask = Bool[Array, " arms"] | None
"""Which arms are on offer. None is all of them."""

Policy = Callable[[PerArm, Float[Array, ""]], PerArm]

QUADRATURE_NODES = 24

MAX_PAIRED_ARMS = 8
"""Comparing every pair of arms is precise, but its cost grows as their number squared."""


@pytree
class EpsilonGreedy:
    """With probability epsilon a uniformly drawn arm, and otherwise the best.

    Every arm but the best gets max(epsilon / arms, floor). Arms that tie for best share the rest.
    This is the policy of Han, Sun and Zhang, arXiv 2212.11385.

    Examples:
        >>> print(jb.policies.EpsilonGreedy(0.5)(jnp.array([0.0, 1.0]), jnp.float32(1)))
        [0.25 0.75]
    """

    epsilon: Schedule = 0.1
    floor: ArrayLike = 0.0

    def __call__(self, scores: PerArm, t: Float[Array, ""], *, available: Mask = None) -> PerArm:
        arms = _count(scores, available)
        epsilon = value_at(self.epsilon, t)
        share = jnp.where(epsilon / arms < self.floor, self.floor, epsilon / arms)
        greedy = greedy_shares(scores, available)
        probabilities = greedy * (1 - (arms - 1) * share) + (1 - greedy) * share
        return _if_valid((epsilon > 0) & (epsilon <= 1), only(available, probabilities), self.floor)


@pytree
class Uniform:
    """Every arm with probability 1 / arms, whatever the scores: a plain randomised experiment.

    Examples:
        >>> print(jb.policies.Uniform()(jnp.array([0.0, 1.0]), jnp.float32(1)))
        [0.5 0.5]
    """

    def __call__(self, scores: PerArm, t: Float[Array, ""], *, available: Mask = None) -> PerArm:
        return only(available, jnp.full_like(scores, 1 / _count(scores, available)))


@pytree
class Softmax:
    """Probabilities proportional to exp(score / temperature), also called Boltzmann exploration.

    The temperature is in the rewards' units. The lower it is, the greedier the policy.

    Examples:
        >>> policy = jb.policies.Softmax(temperature=1.0)
        >>> print(policy(jnp.log(jnp.array([1.0, 3.0])), jnp.float32(1)).round(2))
        [0.25 0.75]
    """

    temperature: Schedule = 1.0
    floor: ArrayLike = 0.01

    def __call__(self, scores: PerArm, t: Float[Array, ""], *, available: Mask = None) -> PerArm:
        temperature = value_at(self.temperature, t)
        shares = jax.nn.softmax(only(available, scores / temperature, -jnp.inf))
        return _if_valid(temperature > 0, _raise_to(self.floor, shares, available), self.floor)


@pytree
class InverseGap:
    """An arm that trails the best by `gap` gets 1 / (arms + strength * gap).

    The best arm gets what is left. The rule is Abe and Long's (ICML 1999), in the form that Foster
    and Rakhlin give it (ICML 2020).

    Examples:
        >>> policy = jb.policies.InverseGap(strength=2.0)
        >>> print(policy(jnp.array([0.0, 1.0]), jnp.float32(1)).round(2))
        [0.25 0.75]
    """

    strength: Schedule = 10.0
    floor: ArrayLike = 0.01

    def __call__(self, scores: PerArm, t: Float[Array, ""], *, available: Mask = None) -> PerArm:
        strength, greedy = value_at(self.strength, t), greedy_shares(scores, available)
        gaps = only(available, jnp.max(only(available, scores, -jnp.inf)) - scores)
        shares = only(available, 1 / (_count(scores, available) + strength * gaps))
        shares += greedy * (1 - jnp.sum(shares))
        return _if_valid(strength > 0, _raise_to(self.floor, shares, available), self.floor)


@pytree
class Thompson:
    """Each arm's chance of being the best, if the mean rewards are N(score, scale^2 / t).

    This is the rule of Thompson, Biometrika 25, 1933. The chances come from Gauss-Hermite
    quadrature and not from sampling, so that the propensities are known. To match the learner's own
    uncertainty, take `scale = noise * sqrt(arms * rank * (rows + columns))`.

    Examples:
        >>> policy = jb.policies.Thompson(scale=10.0)
        >>> print(policy(jnp.array([0.0, 1.0]), jnp.float32(200)).round(2))  # Phi(-1) and Phi(1)
        [0.16 0.84]
    """

    scale: Schedule = 10.0
    floor: ArrayLike = 0.05

    def __call__(self, scores: PerArm, t: Float[Array, ""], *, available: Mask = None) -> PerArm:
        scale = value_at(self.scale, t)
        leads = (scores[:, None] - scores[None, :]) * jnp.sqrt(t) / scale
        chances = _chances_of_winning(leads, jnp.ones((1, 1), scores.dtype), available)
        return _if_valid(scale > 0, _raise_to(self.floor, chances, available), self.floor)


@pytree
class PosteriorSampling:
    """Thompson sampling from the fit's own covariance, for `method="newton"`.

    Each arm gets its chance of being the best, if the scores are normal with the standard
    deviations that the fit gives them at this context. So there is no scale to set. By default the
    floor is 0.02, divided by the number of arms on offer.

    Examples:
        >>> policy, deviations = jb.policies.PosteriorSampling(), jnp.array([0.6, 0.8])
        >>> print(policy(jnp.array([0.0, 1.0]), jnp.float32(1), deviations).round(2))  # Phi(1)
        [0.16 0.84]
    """

    floor: ArrayLike | None = None

    def __call__(
        self, scores: PerArm, t: Array, deviations: ArrayLike = 1.0, *, available: Mask = None
    ) -> PerArm:
        # Before the first fit there are no deviations, and then no arm is preferred.
        deviations = only(available, jnp.asarray(deviations), 1)
        known = jnp.all(jnp.isfinite(deviations) & (deviations > 0))
        deviations = jnp.where(known, deviations, jnp.ones_like(scores))
        scores = jnp.where(known, scores, 0)
        if len(scores) > MAX_PAIRED_ARMS:
            chances = _chances_on_a_grid(scores, deviations, available)
        else:
            leads = (scores[:, None] - scores[None, :]) / deviations
            chances = _chances_of_winning(leads, deviations[:, None] / deviations, available)
        if self.floor is None:
            return _raise_to(0.02 / _count(scores, available), chances, available)
        return _if_valid(jnp.bool_(True), _raise_to(self.floor, chances, available), self.floor)


BUILT_IN = (EpsilonGreedy, InverseGap, PosteriorSampling, Softmax, Thompson, Uniform)


def among(policy: Any, available: Mask, scores: PerArm, t: Array, *deviations: PerArm) -> PerArm:
    """Any policy's probabilities, when only some arms are on offer. At least one must be.

    A user's own policy knows nothing of that. It sees the other arms as worse than any on offer,
    and what it gives them all the same is shared out among the rest.
    """
    if available is None:
        return policy(scores, t, *deviations)
    if type(policy) in BUILT_IN:
        return policy(scores, t, *deviations, available=available)
    least, most = (
        jnp.min(only(available, scores, jnp.inf)),
        jnp.max(only(available, scores, -jnp.inf)),
    )
    lowered = only(available, scores, least - (most - least) - jnp.abs(least) - 1)
    given = jnp.asarray(policy(lowered, t, *deviations), scores.dtype)
    kept = only(available, given)
    kept = jnp.where(jnp.any(kept != 0), kept, available)
    return kept * divide(jnp.sum(given), jnp.sum(kept))


def only(available: Mask, values: Array, otherwise: ArrayLike = 0) -> Array:
    """The values of the arms on offer, and `otherwise` for the rest."""
    return values if available is None else jnp.where(available, values, otherwise)


def _count(scores: PerArm, available: Mask) -> Any:
    return len(scores) if available is None else jnp.sum(available, dtype=scores.dtype)


def _chances_of_winning(
    leads: Float[Array, "arms arms"], ratios: Float[Array, "arms arms"], available: Mask
) -> PerArm:
    """From each arm's lead over each rival, and its deviation, both in the rival's deviations."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(QUADRATURE_NODES)
    leads = jnp.clip(leads, -12 * jnp.maximum(ratios, 1), 12 * jnp.maximum(ratios, 1))
    beats = log_ndtr(leads[..., None] + ratios[..., None] * nodes.astype(leads.dtype))
    rivals = only(available, ~jnp.eye(len(leads), dtype=bool), False)[..., None]
    wins = jnp.exp(jnp.sum(beats, axis=1, where=rivals)) @ weights.astype(leads.dtype)
    return only(available, wins) / jnp.sum(only(available, wins))


def _chances_on_a_grid(scores: PerArm, deviations: PerArm, available: Mask) -> PerArm:
    """The same for many arms, from the law of the highest score.

    The log of its distribution function is a sum over the arms. The chance that it falls in a cell
    of the grid is shared among them, in proportion to what each adds to that log there.
    """
    low, high = (jnp.max(only(available, scores + z * deviations, -jnp.inf)) for z in (-3, 4))
    grid = low + (high - low) * np.linspace(0, 1, QUADRATURE_NODES, dtype=scores.dtype)[:, None]
    logs = only(available, log_ndtr(jnp.clip((grid - scores) / deviations, -12, 12)))
    gains, cells = jnp.diff(logs, axis=0), jnp.diff(jnp.exp(jnp.sum(logs, axis=1)))
    wins = divide(cells, jnp.sum(gains, axis=1)) @ gains
    return wins / jnp.sum(wins)


def greedy_shares(scores: PerArm, available: Mask) -> PerArm:
    """1 for the best arm on offer, shared equally if several tie, and 0 for the rest."""
    scores = only(available, scores, -jnp.inf)
    best = jnp.asarray(scores == jnp.max(scores), scores.dtype)
    return divide(best, jnp.sum(best))


def _raise_to(floor: ArrayLike, probabilities: PerArm, available: Mask) -> PerArm:
    """Raise every probability to the floor. The others pay in proportion to their excess."""
    excess = only(available, jnp.maximum(probabilities - floor, 0))
    spare = 1 - _count(probabilities, available) * floor
    return only(available, divide(excess, jnp.sum(excess)) * spare + floor)


def _if_valid(valid: Array, probabilities: Array, floor: ArrayLike) -> PerArm:
    """The probabilities, or NaN if a setting is out of range.

    A traced setting cannot raise an error. NaN makes the driver skip the round and set the status.
    """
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
        case PosteriorSampling(floor) if floor is not None:
            pass
        case _:
            return
    check_value("floor", policy.floor, lambda x: (x >= 0) & (x * arms <= 1), f"in [0, 1/{arms}]")
