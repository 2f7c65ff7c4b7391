"""How fast information, 1 / stderr^2, is growing. After a cold start it outruns the rounds."""

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from ._linalg import divide
from ._pytree import compiled
from ._state import State
from .estimators._streaming import Streaming


@compiled
def effective_rounds(
    state: State, arm: ArrayLike | None, baseline: ArrayLike | None
) -> Float[Array, ""]:
    """How many rounds like the latest would give all the information so far about these arms."""
    rounds = state.round.astype(state.dtype)
    if not isinstance(state.estimator, Streaming):
        return rounds
    trackers = state.learner.trackers
    shares = jnp.minimum(divide(trackers.clock, trackers.pulls), 1)
    variances = divide(trackers.mean_square, trackers.clock)
    if arm is not None:
        arms = jnp.arange(state.arms)
        variances *= (arms == arm) | (arms == (arm if baseline is None else baseline))
    return rounds * divide(jnp.sum(variances * shares), jnp.sum(variances))
