"""How many more rounds a question needs: from the rounds so far, or from an assumed world."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from .._core.checks import check_positive, check_probability, check_shape, check_value
from .._core.compilation import always, compiled
from .._core.status import Status, flag
from .._inference.estimate import Estimate, critical_value, miss_rate
from .._inference.fits import Rank, checked_ranks
from .._inference.information import Growth, growth
from .._inference.named import answer, subject, trusted
from .._inference.sequence import boundary
from .._numerics.spectral import tangent_dimension
from .._online.driver import rollout
from .._online.state import State, matrix_count
from ..environments import Environment, check_environment
from ..estimators._base import BLOCK
from .replication import check_suits

PULLS_TO_MATURE = 50
"""Pulls for each free parameter, after which a weak signal no longer means a lost learner."""

PILOTS = 5


def rounds_needed(
    state: State,
    T: ArrayLike | str,
    *,
    arm: ArrayLike | None = None,
    baseline: ArrayLike | None = None,
    length: ArrayLike | None = None,
    effect: ArrayLike | None = None,
    power: ArrayLike = 0.8,
    level: ArrayLike = 0.95,
    joint: bool = False,
    sequential: bool = False,
    rank: Rank = None,
    environment: Environment | None = None,
    key: PRNGKeyArray | None = None,
) -> Float[Array, "..."]:
    """How many more rounds until an interval has a given `length`, or finds a given `effect`.

    The answers are whole numbers, shaped like the estimate. One is 0 if the goal is met, and
    infinite if the state cannot tell yet: while the estimate carries a warning.

    Args:
        state: The experiment so far, or with `environment`, a new state.
        T: A target as in `infer`, or `"entries"`, `"intercept"` or `"value"`.
        arm: The arm. The value needs none.
        baseline: Another arm, for the difference from it.
        length: The distance between the interval's ends.
        effect: In place of `length`: the size of a true value that the interval is to tell from 0.
        power: The probability with which it does.
        level: The interval's level.
        joint: Whether all the intervals are to hold together.
        sequential: Plan for a `confidence_sequence` that is tuned for the answer.
        rank: As in `infer`.
        environment: To plan before the experiment: a world of the assumed sizes, such as
            `environments.low_rank(shape, singular_values, sigma=...)`. The answer is the median
            of five short simulations in it, so it allows for the start and the policy. A state's
            start must be one for this world, such as `explored_start(environment)`.
        key: Draws those simulations. The default is `jax.random.key(0)`.

    Examples:
        >>> Xs, _, ys = jb.environments.low_rank((8, 6), (1.0, 1.0)).sample(jax.random.key(0), 2000)
        >>> state, _ = jb.rollout(jb.init((8, 6), 2), Xs, ys, jax.random.key(1))
        >>> print(jb.rounds_needed(state, "value", length=1.0))  # the goal is met already
        0.0
    """
    if (length is None) == (effect is None):
        raise ValueError("Give either length or effect, and not both.")
    check_probability("power", power)
    estimate = answer(state, T, arm, baseline, rank)
    miss, arm = miss_rate(estimate, level, joint), subject(state, T, arm)
    multiple = boundary(1, miss) if sequential else critical_value(miss)
    if effect is None:
        check_positive("length", length)
        goal = jnp.asarray(length) / (2 * multiple)
    else:
        check_positive("effect", effect)
        # A traced power out of range gives no goal, and so no answer.
        margin = jnp.where(jnp.asarray(power) > 0, multiple + ndtri(power), jnp.nan)
        goal = jnp.asarray(effect) / jnp.maximum(margin, 0)
    if environment is None:
        return extrapolate(estimate, growth(state, arm, baseline), goal, is_mature(state))

    check_environment(environment)
    check_shape("environment.matrices", environment.matrices, (matrix_count(state), *state.shape))
    check_suits(state, environment)
    expected = "0 to plan in an environment (leave it out to plan from the rounds so far)"
    check_value("state.round", state.round, lambda x: x == 0, expected)
    name, target = (T, None) if isinstance(T, str) else (None, jnp.asarray(T))
    question = _Question(target, arm, baseline, checked_ranks(rank, state))
    key = jax.random.key(0) if key is None else key
    return _rehearse(state, environment, name, question, goal, key)


@compiled
def extrapolate(estimate: Estimate, trend: Growth, goal: Array, mature: ArrayLike) -> Array:
    """The rounds until the standard error is `goal`, or infinity if the estimate cannot tell."""
    known = trusted(estimate, flag(Status.WEAK_SIGNAL, mature)) & (goal > 0)
    rounds = trend.rounds_to_multiply((estimate.stderr / goal) ** 2)
    return jnp.where(known & jnp.isfinite(rounds), jnp.ceil(rounds), jnp.inf)


def is_mature(state: State) -> Bool[Array, ""]:
    """Whether the learner has had time enough to converge, if the signal lets it."""
    return state.round >= PULLS_TO_MATURE * _parameters(state)


class _Question(NamedTuple):
    target: Array | None
    arm: ArrayLike | None
    baseline: ArrayLike | None
    ranks: Array | None


def _parameters(state: State) -> int:
    return matrix_count(state) * tangent_dimension(state.shape, state.rank)


@partial(compiled, optimise=always, static_argnums=2)
def _rehearse(
    state: State,
    environment: Environment,
    name: str | None,
    question: _Question,
    goal: Array,
    key: PRNGKeyArray,
) -> Array:
    """Simulate until the goal is met, or else until the state is mature, and extrapolate."""
    target, arm, baseline, ranks = question
    T: Any = target if name is None else name
    blocks = -(-_parameters(state) // BLOCK)

    def remaining(state: State) -> Array:
        estimate = answer(state, T, arm, baseline, "auto" if ranks is None else ranks)
        return extrapolate(estimate, growth(state, arm, baseline), goal, is_mature(state))

    def pilot(key: PRNGKeyArray) -> Array:
        def play(block: Array, state: State) -> State:
            world, policy = jax.random.split(jax.random.fold_in(key, block))
            draws = environment.sample(world, BLOCK)
            available = draws.available if environment.available else None
            return rollout(state, draws.context, draws.rewards, policy, available=available)[0]

        def unfinished(carry: tuple[Array, State, Array]) -> Array:
            looks, state, total = carry
            return (looks < PULLS_TO_MATURE) & jnp.any(total > state.round)

        def look(carry: tuple[Array, State, Array]) -> tuple[Array, State, Array]:
            looks, state, total = carry
            met = total <= state.round
            state = jax.lax.fori_loop(looks * blocks, (looks + 1) * blocks, play, state)
            more = remaining(state)
            # A goal that was met between two looks keeps the earlier look's forecast.
            forecast = jnp.where(more == 0, jnp.minimum(total, state.round), state.round + more)
            return looks + 1, state, jnp.where(met, total, forecast)

        unknown = jnp.full_like(jax.eval_shape(remaining, state), jnp.inf)
        return jax.lax.while_loop(unfinished, look, (jnp.int32(0), state, unknown))[2]

    return jnp.sort(jax.lax.map(pilot, jax.random.split(key, PILOTS)), axis=0)[PILOTS // 2]
