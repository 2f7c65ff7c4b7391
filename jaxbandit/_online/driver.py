"""Running an experiment: one round at a time, or many."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, PRNGKeyArray

from .._core.checks import check_shape
from .._core.compilation import compiled, eager_on_cpu
from .._core.pytree import as_array, take
from ..estimators._base import BLOCK
from .block import (
    Decision,
    Info,
    Logged,
    Simulated,
    advance,
    clean,
    decide,
    probabilities_for,
    rounds_seen,
    uniforms,
)
from .kernel import is_tiny
from .packed import live
from .rounds import play_chunk, play_rounds
from .state import State

ARRAYS = (np.ndarray, np.generic, int, float, jax.Array)


def predict(
    state: State, X: Float[ArrayLike, "*batch rows columns"]
) -> Float[Array, "*batch arms"]:
    """Each arm's predicted reward, for one context or a stack of them: <Mhat, X> + intercept.

    Examples:
        >>> jb.predict(jb.init((8, 6), 2), np.ones((5, 8, 6))).shape
        (5, 2)
    """
    return _predict(state, _array(X))


def learner_estimate(state: State) -> Float[Array, "arms rows columns"]:
    """The learner's own matrices, before debiasing.

    Examples:
        >>> jb.learner_estimate(jb.init((8, 6), 2)).shape
        (2, 8, 6)
    """
    return _learner_estimate(state)


def act(state: State, X: Float[ArrayLike, "*batch rows columns"], key: PRNGKeyArray) -> Decision:
    """Choose an arm for a context, or for each of a stack. The state is unchanged.

    The draw depends on the key and on how many rounds the state has seen, and the i-th context of
    a stack gets the draw of i rounds later. Calls with no rounds learnt between them therefore
    need different keys. Give a stack's outcomes to `replay`.

    Examples:
        >>> decision = jb.act(jb.init((8, 6), 2), np.ones((8, 6)), jax.random.key(0))
        >>> print(decision.probabilities)
        [0.95 0.05]
    """
    return _act(state, _array(X), key)[1]


def observe(
    state: State,
    X: Float[ArrayLike, "rows columns"],
    action: ArrayLike,
    reward: ArrayLike,
    propensity: ArrayLike,
) -> tuple[State, Info]:
    """Learn from one round, in which `action` was played with probability `propensity`.

    The reward may come late, if the delay depends on neither the context nor the reward.
    A round with a bad value is skipped, counted in `state.skipped` and flagged in `info.skipped`.

    Examples:
        >>> state, info = jb.observe(jb.init((8, 6), 2), np.ones((8, 6)), 1, 0.7, 0.05)
        >>> print(state.round, info.residual)
        1 0.7
    """
    return _observe(state, _array(X), _array(action), _array(reward), _array(propensity))


def update(
    state: State,
    X: Float[ArrayLike, "rows columns"],
    y: Float[ArrayLike, " arms"],
    key: PRNGKeyArray,
) -> tuple[State, Info]:
    """One simulated round: `act`, then `observe`. Only the played arm's entry of `y` is read.

    Examples:
        >>> state, info = jb.update(jb.init((8, 6), 2), np.ones((8, 6)), [0, 1], jax.random.key(0))
        >>> print(state.round, info.skipped)
        1 False
    """
    if eager_on_cpu() and is_tiny(state):  # Through `rollout`'s program, so that one serves both.
        one = _floats("X", X, state.shape, state), _floats("y", y, (state.arms,), state)
        contexts, rewards = take(jax.tree.map(np.asarray, one), None)
        state, _, info = play_chunk(state, contexts, rewards, key)
        return state, info
    return _update(state, _array(X), _array(y), key)


def rollout(
    state: State,
    Xs: Float[ArrayLike, "n rows columns"],
    ys: Float[ArrayLike, "n arms"],
    key: PRNGKeyArray,
) -> tuple[State, Info]:
    """`update` over a leading time axis, with the same key in every round, but faster.

    Examples:
        >>> Xs, _, ys = jb.environments.low_rank((8, 6), (1.0, 1.0)).sample(jax.random.key(0), 2000)
        >>> state, _ = jb.rollout(jb.init((8, 6), 2), Xs, ys, jax.random.key(1))
        >>> print(state.round)
        2000
    """
    Xs = _floats("Xs", Xs, (None, *state.shape), state)
    return play_rounds(state, Xs, _floats("ys", ys, (len(Xs), state.arms), state), key)


def replay(
    state: State,
    Xs: Float[ArrayLike, "n rows columns"],
    actions: ArrayLike,
    rewards: ArrayLike,
    propensities: ArrayLike,
) -> tuple[State, Info]:
    """`observe` over a leading time axis, but faster.

    Examples:
        >>> state, _ = jb.replay(jb.init((8, 6), 2), np.ones((2, 8, 6)), [0, 5], [1, 1], [0.5, 0.5])
        >>> print(state.round, state.skipped)  # there is no arm 5
        1 1
    """
    Xs = _floats("Xs", Xs, (None, *state.shape), state)
    logged = _logged(
        "actions rewards propensities", (actions, rewards, propensities), (len(Xs),), state
    )
    return play_rounds(state, Xs, logged, None)


def _array(values: Any) -> Any:
    """Lists and table columns as arrays. The rest goes to `jit` as it is, which is quickest."""
    return values if isinstance(values, ARRAYS) else as_array(values)


def _floats(name: str, values: Any, shape: tuple[Any, ...], state: State) -> Array:
    values = as_array(values, state.dtype)
    check_shape(name, values, shape)
    return values


def _logged(names: str, values: tuple[Any, ...], shape: tuple[int, ...], state: State) -> Logged:
    """A log's columns. Actions keep their type, so that arm 0.5 is skipped and not rounded."""
    action, reward, propensity = names.split()
    check_shape(action, actions := as_array(values[0]), shape)
    return Logged(
        as_array(actions, jnp.result_type(actions, np.int32)),
        _floats(reward, values[1], shape, state),
        _floats(propensity, values[2], shape, state),
    )


@compiled
def _predict(state: State, X: Array) -> Array:
    X = _floats("X", X, (..., *state.shape), state)
    contexts = state.estimator.prepare(X.reshape(-1, *state.shape))
    scores = jax.vmap(state.estimator.predict, (None, 0))(state.learner, contexts)
    return scores.reshape(*X.shape[:-2], state.arms)


@compiled
def _learner_estimate(state: State) -> Array:
    return state.estimator.matrices(state.learner)


@live
def _act(state: State, X: Array, key: PRNGKeyArray) -> tuple[None, Decision]:
    X = _floats("X", X, (..., *state.shape), state)
    contexts = X.reshape(-1, *state.shape)
    draws = uniforms(key, rounds_seen(state) + jnp.arange(len(contexts), dtype=jnp.int32))

    def score(context: Array) -> Array:
        return state.estimator.predict(state.learner, clean(state, context[None])[0][0])

    def choose(scores: Array, uniform: Array) -> Decision:
        return decide(probabilities_for(state, scores, state.round), uniform)

    if X.ndim == 2:
        return None, choose(score(X), draws[0])
    # A block of contexts stays in the cache from the check on its values to its scores.
    decisions = jax.vmap(choose)(jax.lax.map(score, contexts, batch_size=BLOCK), draws)
    return None, jax.tree.map(lambda x: x.reshape(*X.shape[:-2], *x.shape[1:]), decisions)


@live
def _observe(state: State, X: Array, *outcome: Array) -> tuple[State, Info]:
    logged = _logged("action reward propensity", outcome, (), state)
    return _advance_one(state, _floats("X", X, state.shape, state), logged)


@live
def _update(state: State, X: Array, y: Array, key: PRNGKeyArray) -> tuple[State, Info]:
    uniform = uniforms(key, rounds_seen(state)[None])[0]
    simulated = Simulated(_floats("y", y, (state.arms,), state), uniform)
    return _advance_one(state, _floats("X", X, state.shape, state), simulated)


def _advance_one(state: State, context: Array, outcome: Logged | Simulated) -> tuple[State, Info]:
    state, infos = advance(state, context[None], take(outcome, None), jnp.ones(1, bool))
    return state, take(infos, 0)
