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
from ..estimators._base import BLOCK, join_inputs
from .block import (
    Decision,
    Info,
    Logged,
    Simulated,
    advance,
    beliefs_at,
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

ARRAYS = (np.ndarray, np.generic, int, float, jax.Array, type(None))

Covariates = Float[ArrayLike, "*batch count"] | None
"""The numbers that come with each context, for a state that `init` gave `covariates`."""


def predict(
    state: State, X: Float[ArrayLike, "*batch rows columns"], *, covariates: Covariates = None
) -> Float[Array, "*batch arms"]:
    """Each arm's predicted reward, for one context or a stack of them: <Mhat, X> + intercept.

    With covariates, their terms are added. Under a link, this is the mean that the sum gives.

    Examples:
        >>> jb.predict(jb.init((8, 6), 2), np.ones((5, 8, 6))).shape
        (5, 2)
    """
    return _predict(state, _array(X), _array(covariates))


def learner_estimate(state: State) -> Float[Array, "arms rows columns"]:
    """The learner's own matrices, before debiasing.

    Examples:
        >>> jb.learner_estimate(jb.init((8, 6), 2)).shape
        (2, 8, 6)
    """
    return _learner_estimate(state)


def act(
    state: State,
    X: Float[ArrayLike, "*batch rows columns"],
    key: PRNGKeyArray,
    *,
    covariates: Covariates = None,
) -> Decision:
    """Choose an arm for a context, or for each of a stack. The state is unchanged.

    The draw depends on the key and on how many rounds the state has seen, and the i-th context of
    a stack gets the draw of i rounds later. Calls with no rounds learnt between them therefore
    need different keys. Give a stack's outcomes to `replay`.

    Examples:
        >>> decision = jb.act(jb.init((8, 6), 2), np.ones((8, 6)), jax.random.key(0))
        >>> print(decision.probabilities)
        [0.95 0.05]
    """
    return _act(state, _array(X), _array(covariates), key)[1]


def observe(
    state: State,
    X: Float[ArrayLike, "rows columns"],
    action: ArrayLike,
    reward: ArrayLike,
    propensity: ArrayLike,
    *,
    covariates: Covariates = None,
) -> tuple[State, Info]:
    """Learn from one round, in which `action` was played with probability `propensity`.

    The reward may come late, if the delay depends on neither the context nor the reward.
    A round with a bad value is skipped, counted in `state.skipped` and flagged in `info.skipped`.

    Examples:
        >>> state, info = jb.observe(jb.init((8, 6), 2), np.ones((8, 6)), 1, 0.7, 0.05)
        >>> print(state.round, info.residual)
        1 0.7
    """
    return _observe(state, *map(_array, (X, covariates, action, reward, propensity)))


def update(
    state: State,
    X: Float[ArrayLike, "rows columns"],
    y: Float[ArrayLike, " arms"],
    key: PRNGKeyArray,
    *,
    covariates: Covariates = None,
) -> tuple[State, Info]:
    """One simulated round: `act`, then `observe`. Only the played arm's entry of `y` is read.

    Examples:
        >>> state, info = jb.update(jb.init((8, 6), 2), np.ones((8, 6)), [0, 1], jax.random.key(0))
        >>> print(state.round, info.skipped)
        1 False
    """
    if eager_on_cpu() and is_tiny(state):  # Through `rollout`'s program, so that one serves both.
        one = _inputs("X", X, covariates, (), state), _floats("y", y, (state.arms,), state)
        contexts, rewards = take(jax.tree.map(np.asarray, one), None)
        state, _, info = play_chunk(state, contexts, rewards, key)
        return state, info
    return _update(state, _array(X), _array(covariates), _array(y), key)


def rollout(
    state: State,
    Xs: Float[ArrayLike, "n rows columns"],
    ys: Float[ArrayLike, "n arms"],
    key: PRNGKeyArray,
    *,
    covariates: Covariates = None,
) -> tuple[State, Info]:
    """`update` over a leading time axis, with the same key in every round, but faster.

    Examples:
        >>> Xs, _, ys = jb.environments.low_rank((8, 6), (1.0, 1.0)).sample(jax.random.key(0), 2000)
        >>> state, _ = jb.rollout(jb.init((8, 6), 2), Xs, ys, jax.random.key(1))
        >>> print(state.round)
        2000
    """
    Xs = _inputs("Xs", Xs, covariates, (None,), state)
    return play_rounds(state, Xs, _floats("ys", ys, (len(Xs), state.arms), state), key)


def replay(
    state: State,
    Xs: Float[ArrayLike, "n rows columns"],
    actions: ArrayLike,
    rewards: ArrayLike,
    propensities: ArrayLike,
    *,
    covariates: Covariates = None,
) -> tuple[State, Info]:
    """`observe` over a leading time axis, but faster.

    Examples:
        >>> state, _ = jb.replay(jb.init((8, 6), 2), np.ones((2, 8, 6)), [0, 5], [1, 1], [0.5, 0.5])
        >>> print(state.round, state.skipped)  # there is no arm 5
        1 1
    """
    Xs = _inputs("Xs", Xs, covariates, (None,), state)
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


def _inputs(name: str, X: Any, covariates: Any, stack: tuple[Any, ...], state: State) -> Array:
    """Contexts as the driver takes them: checked, and joined to their covariates."""
    X, count = _floats(name, X, (*stack, *state.shape), state), state.estimator.covariate_count
    if (covariates is None) != (count == 0):
        raise ValueError(
            f"This state takes {count} covariates with each context: pass them as covariates=."
            if count
            else 'This state takes no covariates. Give init their number, and method="newton".'
        )
    if count:
        return join_inputs(X, _floats("covariates", covariates, (*X.shape[:-2], count), state))
    return X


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
def _predict(state: State, X: Array, covariates: Any) -> Array:
    X = _inputs("X", X, covariates, (...,), state)
    contexts = state.estimator.prepare(X.reshape(-1, *X.shape[-2:]))
    scores = jax.vmap(state.estimator.predict, (None, 0))(state.learner, contexts)
    return scores.reshape(*X.shape[:-2], state.arms)


@compiled
def _learner_estimate(state: State) -> Array:
    return state.estimator.matrices(state.learner)


@live
def _act(state: State, X: Array, covariates: Any, key: PRNGKeyArray) -> tuple[None, Decision]:
    X = _inputs("X", X, covariates, (...,), state)
    contexts = X.reshape(-1, *X.shape[-2:])
    draws = uniforms(key, rounds_seen(state) + jnp.arange(len(contexts), dtype=jnp.int32))

    def score(context: Array) -> tuple[Array, ...]:
        return beliefs_at(state, state.learner, clean(state, context[None])[0][0])

    def choose(beliefs: tuple[Array, ...], uniform: Array) -> Decision:
        return decide(probabilities_for(state, state.round, *beliefs), uniform)

    if X.ndim == 2:
        return None, choose(score(X), draws[0])
    # A block of contexts stays in the cache from the check on its values to its scores.
    decisions = jax.vmap(choose)(jax.lax.map(score, contexts, batch_size=BLOCK), draws)
    return None, jax.tree.map(lambda x: x.reshape(*X.shape[:-2], *x.shape[1:]), decisions)


@live
def _observe(state: State, X: Array, covariates: Any, *outcome: Array) -> tuple[State, Info]:
    logged = _logged("action reward propensity", outcome, (), state)
    return _advance_one(state, _inputs("X", X, covariates, (), state), logged)


@live
def _update(
    state: State, X: Array, covariates: Any, y: Array, key: PRNGKeyArray
) -> tuple[State, Info]:
    uniform = uniforms(key, rounds_seen(state)[None])[0]
    simulated = Simulated(_floats("y", y, (state.arms,), state), uniform)
    return _advance_one(state, _inputs("X", X, covariates, (), state), simulated)


def _advance_one(state: State, context: Array, outcome: Logged | Simulated) -> tuple[State, Info]:
    state, infos = advance(state, context[None], take(outcome, None), jnp.ones(1, bool))
    return state, take(infos, 0)
