"""How information, 1 / stderr^2, grows.

For most estimators it is proportional to the rounds. For `streaming` a round is worth 1 over its
squared residual, so after a cold start the early rounds are worth little and each new one more.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .._core.compilation import compiled
from .._numerics.linalg import divide
from .._numerics.summation import totals
from .._online.state import State
from .._online.value import value_estimate
from ..estimators._debiased.streaming import Streaming
from ..estimators._debiased.tracker import GAIN

SOLVER_STEPS = 30


class Growth(NamedTuple):
    """A round m from now is worth (age + m) / (age + m + handicap) of what one is in the end."""

    effective_rounds: Float[Array, ""]
    """How many rounds like the latest would give all the information so far."""
    age: Float[Array, ""]
    handicap: Float[Array, ""]
    """The age at which the learner's own error equals the noise."""

    def rounds_to_multiply(self, factor: Array) -> Array:
        """The further rounds after which the information is `factor` times today's."""
        scale = self.age + self.handicap
        missing = jnp.maximum(factor - 1, 0) * self.effective_rounds * divide(self.age, scale)

        def improve(_: int, rounds: Array) -> Array:  # the integral of the worth, solved for m
            return missing + self.handicap * jnp.log1p(divide(rounds, scale))

        return jax.lax.fori_loop(0, SOLVER_STEPS, improve, missing)


@compiled
def growth(state: State, arm: ArrayLike | None, baseline: ArrayLike | None) -> Growth:
    """For an arm, for its difference from a baseline, or with neither, for the value."""
    rounds = state.round.astype(state.dtype)
    _, _, weighted_rounds = value_estimate(totals(state.sums.value), state.memory.origin)
    if arm is None or not isinstance(state.estimator, Streaming):
        effective = weighted_rounds if arm is None else rounds
        return Growth(effective, effective, jnp.zeros_like(rounds))

    trackers, sums = state.learner.trackers, totals(state.sums.estimator)
    _, weight, squared_weight, _ = sums.moments.T
    squared_errors = sums.span[:, 0, -1, -1]
    pace = divide(rounds, trackers.pulls)
    # Each count of the rounds that carry weight is a lower bound: the arm's own is lowered by
    # propensity weights, and the value's by the slowest arm.
    carrying = jnp.maximum(pace * divide(weight**2, squared_weight), weighted_rounds)
    effective = carrying * trackers.mean_square * divide(squared_weight, squared_errors)
    # Steps of g / clock leave a squared error of k g^2 / (2 g - 1) / clock times the noise's.
    handicap = trackers.factors.parameters * GAIN**2 / (2 * GAIN - 1)

    asked = jnp.isin(
        jnp.arange(state.arms), jnp.array([arm, arm if baseline is None else baseline])
    )
    variances = asked * divide(squared_errors, weight**2)
    shares = divide(variances, jnp.sum(variances))
    return Growth(shares @ effective, shares @ (pace * trackers.clock), shares @ pace * handicap)


@compiled
def clock(state: State, arm: ArrayLike | None, baseline: ArrayLike | None) -> Float[Array, ""]:
    """The time in which a sequence's boundary is drawn, in rounds like the latest.

    For the value it is sum w^2 / w_latest^2, to which the variance of its weighted sum is
    proportional. While the weights still rise, the effective rounds run ahead of that.
    """
    if arm is not None:
        return growth(state, arm, baseline).effective_rounds
    latest = state.estimator.reliability(state.learner, jnp.zeros(state.arms, state.dtype)).weight
    return divide(totals(state.sums.value)[3], latest**2)
