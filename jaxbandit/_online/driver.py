"""Running an experiment: one round at a time, or many."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from .._core.compilation import always, compiled, is_eager
from .._core.pytree import as_array, take
from ..estimators._base import BLOCK
from ..estimators._newton.shared import Outer
from .block import Info, Simulated, advance, clean, rounds_seen
from .choice import Decision, beliefs_at, decide, probabilities_for, uniforms
from .inputs import contexts_of, logged, observed_rounds, offers_of, simulated
from .pending import ahead_of, waiting
from .rounds import play_chunks, play_rounds
from .state import State

ARRAYS = (np.ndarray, np.generic, int, float, jax.Array, type(None))

Context = Float[ArrayLike, "*batch rows columns"] | Outer
"""With `shared=True` there is one for each arm: `(*batch, arms, rows, columns)`, or an `Outer`."""

Covariates = Float[ArrayLike, "*batch count"] | None
"""The numbers that come with each context. With `shared=True`, each arm may have its own."""

Available = Bool[ArrayLike, "*batch arms"] | None
"""Which arms are on offer: the same in every round, or in each its own. None is all of them."""


def predict(
    state: State, X: Context, *, covariates: Covariates = None
) -> Float[Array, "*batch arms"]:
    """Each arm's predicted reward, for one context or a stack of them: <Mhat, X> + intercept.

    With covariates, their terms are added. Under a link, this is the mean that the sum gives.

    Examples:
        >>> jb.predict(jb.init((8, 6), 2), np.ones((5, 8, 6))).shape
        (5, 2)
    """
    return _predict(ahead_of(state)[0], _array(X), _array(covariates))


def learner_estimate(state: State) -> Float[Array, "arms rows columns"]:
    """The learner's own matrices, before debiasing. With `shared=True`, the stack holds one.

    Examples:
        >>> jb.learner_estimate(jb.init((8, 6), 2)).shape
        (2, 8, 6)
    """
    return _learner_estimate(state)


def act(
    state: State,
    X: Context,
    key: PRNGKeyArray,
    *,
    covariates: Covariates = None,
    available: Available = None,
) -> Decision:
    """Choose an arm for a context, or for each of a stack. The state is unchanged.

    The draw depends on the key and on how many rounds the state has seen, and the i-th context of
    a stack gets the draw of i rounds later. Calls with no rounds learnt between them therefore
    need different keys. Give a stack's outcomes to `replay`. Only arms that are `available` are
    chosen: pass the same mask to `observe`.

    Examples:
        >>> decision = jb.act(jb.init((8, 6), 2), np.ones((8, 6)), jax.random.key(0))
        >>> print(decision.probabilities)
        [0.5 0.5]
    """
    return _act(*ahead_of(state), _array(X), _array(covariates), _array(available), key)


def observe(
    state: State,
    X: Context,
    action: ArrayLike,
    reward: ArrayLike,
    propensity: ArrayLike,
    *,
    covariates: Covariates = None,
    available: Available = None,
) -> tuple[State, Info]:
    """Learn from one round, in which `action` was played with probability `propensity`.

    The reward may come late, if the delay depends on neither the context nor the reward.
    A round with a bad value is skipped, counted in `state.skipped` and flagged in `info.skipped`.

    Examples:
        >>> state, info = jb.observe(jb.init((8, 6), 2), np.ones((8, 6)), 1, 0.7, 0.05)
        >>> print(state.round, info.residual)
        1 0.7
    """
    given = tuple(map(_array, (X, covariates, action, reward, propensity, available)))
    return (waiting if is_eager() else _observe)(state, given)


def update(
    state: State,
    X: Context,
    y: Float[ArrayLike, " arms"],
    key: PRNGKeyArray,
    *,
    covariates: Covariates = None,
    available: Available = None,
) -> tuple[State, Info]:
    """One simulated round: `act`, then `observe`. Only the played arm's entry of `y` is read.

    Examples:
        >>> state, info = jb.update(jb.init((8, 6), 2), np.ones((8, 6)), [0, 1], jax.random.key(0))
        >>> print(state.round, info.skipped)
        1 False
    """
    contexts, _ = contexts_of("X", X, covariates, (), state)
    contexts, outcomes = take((contexts, simulated("y", y, available, (), state)), None)
    if not is_eager():
        return _update(state, contexts, outcomes, key)
    # Through `rollout`'s program, so that one serves both.
    state, infos = play_chunks(state, contexts, outcomes, key)
    return state, jax.device_put(take(infos, 0))


def rollout(
    state: State,
    Xs: Context,
    ys: Float[ArrayLike, "n arms"],
    key: PRNGKeyArray,
    *,
    covariates: Covariates = None,
    available: Available = None,
) -> tuple[State, Info]:
    """`update` over a leading time axis, with the same key in every round, but faster.

    Examples:
        >>> Xs, _, ys = jb.environments.low_rank((8, 6), (1.0, 1.0)).sample(jax.random.key(0), 2000)
        >>> state, _ = jb.rollout(jb.init((8, 6), 2), Xs, ys, jax.random.key(1))
        >>> print(state.round)
        2000
    """
    contexts, stack = contexts_of("Xs", Xs, covariates, (None,), state)
    return play_rounds(state, contexts, simulated("ys", ys, available, stack, state), key)


def replay(
    state: State,
    Xs: Context,
    actions: ArrayLike,
    rewards: ArrayLike,
    propensities: ArrayLike,
    *,
    covariates: Covariates = None,
    available: Available = None,
) -> tuple[State, Info]:
    """`observe` over a leading time axis, but faster.

    Examples:
        >>> state, _ = jb.replay(jb.init((8, 6), 2), np.ones((2, 8, 6)), [0, 5], [1, 1], [0.5, 0.5])
        >>> print(state.round, state.skipped)  # there is no arm 5
        1 1
    """
    contexts, stack = contexts_of("Xs", Xs, covariates, (None,), state)
    columns = actions, rewards, propensities, available
    return play_rounds(
        state, contexts, logged("actions rewards propensities", columns, stack, state), None
    )


def _array(values: Any) -> Any:
    """Lists and table columns as arrays. The rest goes to `jit` as it is, which is quickest."""
    if isinstance(values, ARRAYS) and not isinstance(values, np.ma.MaskedArray):
        return values
    return Outer(*map(_array, values)) if isinstance(values, Outer) else as_array(values)


def _flat(tree: Any, stack: tuple[int, ...]) -> Any:
    """With one leading axis in the place of the stack's."""
    return jax.tree.map(lambda x: x.reshape(math.prod(stack), *x.shape[len(stack) :]), tree)


@compiled
def _predict(state: State, X: Any, covariates: Any) -> Array:
    contexts, stack = contexts_of("X", X, covariates, (...,), state)
    contexts = state.estimator.prepare(_flat(contexts, stack))
    scores = jax.vmap(state.estimator.predict, (None, 0))(state.learner, contexts)
    return scores.reshape(*stack, state.arms)


@compiled
def _learner_estimate(state: State) -> Array:
    return state.estimator.matrices(state.learner)


@partial(compiled, optimise=always)
def _act(state: State, ahead: Any, X: Any, covariates: Any, available: Any, key: Any) -> Decision:
    contexts, stack = contexts_of("X", X, covariates, (...,), state)
    rounds, seen = (contexts, offers_of(available, stack, state)), rounds_seen(state) + ahead
    draws = uniforms(key, seen + jnp.arange(math.prod(stack), dtype=jnp.int32))

    def score(one: tuple[Any, Any]) -> tuple[Array, ...]:
        context = take(clean(state, *take(one, None))[0], 0)
        return beliefs_at(state, state.learner, context, one[1])

    def choose(beliefs: tuple[Array, ...], offered: Any, uniform: Array) -> Decision:
        probabilities = probabilities_for(state, seen, offered, *beliefs)
        return decide(probabilities, uniform, offered)

    if not stack:
        return choose(score(rounds), rounds[1], draws[0])
    # A block of contexts stays in the cache from the check on its values to its scores.
    rounds = _flat(rounds, stack)
    decisions = jax.vmap(choose)(jax.lax.map(score, rounds, batch_size=BLOCK), rounds[1], draws)
    return jax.tree.map(lambda x: x.reshape(*stack, *x.shape[1:]), decisions)


@compiled
def _observe(state: State, given: tuple[Any, ...]) -> tuple[State, Info]:
    state, infos = advance(state, *take(observed_rounds(given, (), state), None), jnp.ones(1, bool))
    return state, take(infos, 0)


@compiled
def _update(state: State, contexts: Any, outcomes: Simulated, key: Any) -> tuple[State, Info]:
    drawn = outcomes._replace(uniform=uniforms(key, rounds_seen(state)[None]))
    state, infos = advance(state, contexts, drawn, jnp.ones(1, bool))
    return state, take(infos, 0)
