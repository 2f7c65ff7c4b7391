"""From a context to an arm: the scores, the policy's probabilities, and a draw from them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int32, PRNGKeyArray

from .._core.keys import batchable
from .._core.pytree import take_arm
from ..policies import Mask, PerArm, PosteriorSampling, among
from .state import State

NO_ARM = -1
"""The action of a round in which no arm was on offer."""

MAX_FEW_ARMS = 32
"""Up to here a masked sum is quicker than a cumulative one, and rounds every sum alike."""


class Decision(NamedTuple):
    """The arm chosen, the probability that it had, and every arm's probability.

    With no arm on offer the action is -1, and all probabilities are 0.
    """

    action: Int32[Array, ""]
    propensity: Float[Array, ""]
    probabilities: Float[Array, " arms"]


def uniforms(key: PRNGKeyArray, rounds: Int32[Array, " block"]) -> Float[Array, " block"]:
    """One draw for each numbered round, so that how rounds are grouped changes nothing."""
    key = batchable(key)
    return jax.vmap(lambda t: jax.random.uniform(jax.random.fold_in(key, t), (), "float32"))(rounds)


def beliefs_at(state: State, learner: Any, context: Any, available: Mask) -> tuple[PerArm, ...]:
    """What the policy chooses by: the predictions, or the scores and their deviations."""
    if not isinstance(state.policy, PosteriorSampling):
        return (state.estimator.predict(learner, context),)
    if (posterior := state.estimator.posterior(learner, context, available)) is None:
        raise ValueError(
            'PosteriorSampling needs a covariance: give it to init, with method="newton". '
            "With other methods, use policies.Thompson."
        )
    return posterior


def probabilities_for(
    state: State, seen: Array, available: Mask, scores: PerArm, *deviations: PerArm
) -> PerArm:
    """The policy's probabilities after so many rounds, or NaN if they are not probabilities."""
    t = seen.astype(state.dtype) + 1
    # A diverged learner still has to choose, or its rounds would be reported as bad data.
    scores = jnp.where(jnp.isfinite(scores), scores, 0)
    # An empty offer is worked out as a full one, so that no NaN reaches a gradient.
    offered = None if available is None else available | ~jnp.any(available)
    probabilities = jnp.asarray(among(state.policy, offered, scores, t, *deviations), state.dtype)
    valid = jnp.all(probabilities >= 0) & (jnp.abs(jnp.sum(probabilities) - 1) < 1e-4)
    probabilities = jnp.where(valid, probabilities, jnp.nan)
    return probabilities if available is None else probabilities * jnp.any(available)


def decide(probabilities: PerArm, uniform: Float[Array, ""], available: Mask) -> Decision:
    """Sample an arm by inverting the distribution function."""
    arms = jnp.arange(len(probabilities), dtype=jnp.int32)
    if available is None and len(arms) <= MAX_FEW_ARMS:
        below = jnp.sum(jnp.where(arms[None, :] <= arms[:-1, None], probabilities, 0), axis=1)
        action = jnp.sum(below <= uniform, dtype=jnp.int32)
        return Decision(action, take_arm(probabilities, action), probabilities)
    # Rounding may leave the sum short of the draw, or move it where an arm has no chance.
    possible = probabilities > 0
    reached = possible & (jax.lax.associative_scan(jnp.add, probabilities) > uniform)
    action = jnp.min(jnp.where(reached, arms, jnp.max(jnp.where(possible, arms, NO_ARM))))
    return Decision(action, take_arm(probabilities, jnp.maximum(action, 0)), probabilities)
