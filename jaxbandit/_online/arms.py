"""Add an arm to an experiment that is under way."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .._core.checks import check_finite
from .._core.compilation import compiled
from .._core.pytree import copied_into, take
from ..estimators._base import Setup
from ..estimators._least_squares.gram import Gram
from ..estimators._newton.newton import Newton
from ..policies import check_policy
from .init import assemble
from .inputs import floats
from .state import State


def add_arm(state: State, *, start: Float[ArrayLike, "rows columns"] | None = None) -> State:
    """The state with one more arm, the last, which has seen nothing.

    The answers about the other arms do not change. The optimal value is that of another set of
    arms, so its estimate begins afresh. With `shared=True` nothing changes but the number of arms.

    Args:
        state: The experiment so far.
        start: The matrix that the new arm starts from. `"paper"` learns little without one.

    Examples:
        >>> jb.add_arm(jb.init((8, 6), 2))
        State(Streaming, shape=(8, 6), rank=2, arms=3)
    """
    arms = state.arms + 1
    check_policy(state.policy, arms)
    if state.shared:
        if start is not None:
            raise ValueError(
                "With shared=True a new arm has no matrix of its own: leave start out."
            )
        return replace(state, arms=arms)
    if isinstance(state.estimator, Gram | Newton):  # These refuse sums that are too large.
        state.estimator.configured(Setup(state.shape, state.rank, arms, state.dtype, "self", False))
    start = floats("start", np.zeros(state.shape) if start is None else start, state.shape, state)
    check_finite("start", start)
    return _with_arm(state, start)


@compiled
def _with_arm(state: State, start: Float[Array, "rows columns"]) -> State:
    estimator, arms = state.estimator, state.arms + 1
    starts, key = jnp.broadcast_to(start, (arms, *state.shape)), jax.random.key(arms)
    blank = assemble(estimator, state.policy, starts, key, state.rank, arms, state.logged_by)

    def grown(part: int) -> tuple[object, object]:
        """Each sum has two parts: its rounded value, and what rounding has lost."""
        old, new = ((x.learner, take(x.sums.estimator, part)) for x in (state, blank))
        return estimator.with_arm(old, new, state.round)

    (learner, rounded), (_, lost) = grown(0), grown(1)
    sums = jax.tree.map(lambda *parts: jnp.stack(parts), rounded, lost)
    memory = jax.tree.map(copied_into, state.memory, blank.memory)
    if offers := memory.offers:  # The new arm was withheld in every round so far.
        rounds, moments = (x.at[-1].set(x[0]) for x in offers[:2])
        memory = memory._replace(offers=offers._replace(rounds=rounds, moments=moments))
    watched = jax.tree.map(copied_into, state.sums.watched, blank.sums.watched)
    # The mean over the arms is now that of other arms.
    watched = watched._replace(level=watched.level.at[:, :, 0].set(0))
    sums = state.sums._replace(estimator=sums, value=blank.sums.value, watched=watched)
    return replace(state, learner=learner, sums=sums, memory=memory, arms=arms)
