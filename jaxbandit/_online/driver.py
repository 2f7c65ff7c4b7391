"""Running an experiment: one round at a time, or many."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, PRNGKeyArray

from .._core.checks import check_shape
from .._core.pytree import compiled, take
from .._numerics.scan import checkpointed_scan, grouping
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
from .state import State


def predict(
    state: State, X: Float[ArrayLike, "*batch rows columns"]
) -> Float[Array, "*batch arms"]:
    """Each arm's predicted reward, for one context or a stack of them."""
    return _predict(state, _array(X))


def learner_estimate(state: State) -> Float[Array, "arms rows columns"]:
    """The learner's own matrices, before debiasing."""
    return _learner_estimate(state)


def act(state: State, X: Float[ArrayLike, "rows columns"], key: PRNGKeyArray) -> Decision:
    """Choose an arm for a context. The state is unchanged.

    The draw depends on the key and on how many rounds the state has seen. Decisions made with no
    `observe` between them therefore need different keys.
    """
    return _act(state, _array(X), key)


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
    """
    return _observe(state, _array(X), _array(action), _array(reward), _array(propensity))


def update(
    state: State,
    X: Float[ArrayLike, "rows columns"],
    y: Float[ArrayLike, " arms"],
    key: PRNGKeyArray,
) -> tuple[State, Info]:
    """One simulated round: `act`, then `observe`. Only the played arm's entry of `y` is read."""
    return _update(state, _array(X), _array(y), key)


def rollout(
    state: State,
    Xs: Float[ArrayLike, "n rows columns"],
    ys: Float[ArrayLike, "n arms"],
    key: PRNGKeyArray,
) -> tuple[State, Info]:
    """`update` over a leading time axis, with the same key in every round, but faster."""
    return _rollout(state, _array(Xs), _array(ys), key)


def replay(
    state: State,
    Xs: Float[ArrayLike, "n rows columns"],
    actions: ArrayLike,
    rewards: ArrayLike,
    propensities: ArrayLike,
) -> tuple[State, Info]:
    """`observe` over a leading time axis, but faster."""
    return _replay(state, _array(Xs), _array(actions), _array(rewards), _array(propensities))


def _array(values: Any) -> Any:
    """Lists and table columns as arrays. The rest goes to `jit` as it is, which is quickest."""
    return values if isinstance(values, ArrayLike) else jnp.asarray(values)


def _floats(name: str, values: Array, shape: tuple[Any, ...], state: State) -> Array:
    values = jnp.asarray(values, state.dtype)
    check_shape(name, values, shape)
    return values


def _logged(names: str, values: tuple[Array, ...], shape: tuple[int, ...], state: State) -> Logged:
    """A log's columns. Actions keep their type, so that arm 0.5 is skipped and not rounded."""
    action, reward, propensity = names.split()
    check_shape(action, jnp.asarray(values[0]), shape)
    return Logged(
        jnp.asarray(values[0]) + jnp.int32(0),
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


@compiled
def _act(state: State, X: Array, key: PRNGKeyArray) -> Decision:
    contexts, _, _ = clean(state, _floats("X", X, state.shape, state)[None])
    scores = state.estimator.predict(state.learner, contexts[0])
    uniform = uniforms(key, rounds_seen(state)[None])[0]
    return decide(probabilities_for(state, scores, state.round), uniform)


@compiled
def _observe(state: State, X: Array, *outcome: Array) -> tuple[State, Info]:
    logged = _logged("action reward propensity", outcome, (), state)
    return _one_round(state, _floats("X", X, state.shape, state), logged)


@compiled
def _update(state: State, X: Array, y: Array, key: PRNGKeyArray) -> tuple[State, Info]:
    uniform = uniforms(key, rounds_seen(state)[None])[0]
    simulated = Simulated(_floats("y", y, (state.arms,), state), uniform)
    return _one_round(state, _floats("X", X, state.shape, state), simulated)


@compiled
def _rollout(state: State, Xs: Array, ys: Array, key: PRNGKeyArray) -> tuple[State, Info]:
    Xs = _floats("Xs", Xs, (None, *state.shape), state)
    draws = uniforms(key, rounds_seen(state) + jnp.arange(len(Xs), dtype=jnp.int32))
    return _many_rounds(
        state, Xs, Simulated(_floats("ys", ys, (len(Xs), state.arms), state), draws)
    )


@compiled
def _replay(state: State, Xs: Array, *outcomes: Array) -> tuple[State, Info]:
    Xs = _floats("Xs", Xs, (None, *state.shape), state)
    logged = _logged("actions rewards propensities", outcomes, (len(Xs),), state)
    return _many_rounds(state, Xs, logged)


def _one_round(state: State, context: Array, outcome: Logged | Simulated) -> tuple[State, Info]:
    state, infos = advance(state, context[None], take(outcome, None), jnp.ones(1, bool))
    return state, take(infos, 0)


def _many_rounds(state: State, contexts: Array, outcomes: Logged | Simulated) -> tuple[State, Info]:
    """Scan over blocks, padded at the end, and at the start if they must align with refreshes."""
    rounds = len(contexts)
    aligned = state.estimator.refresh_every is not None
    lead = rounds_seen(state) % BLOCK if aligned else 0
    groups, size = grouping(max(1, -(-rounds // BLOCK)) + aligned)

    def to_blocks(leaf: Array) -> Array:
        padded = jnp.zeros((groups * size * BLOCK, *leaf.shape[1:]), leaf.dtype)
        if padded.shape != leaf.shape:
            leaf = jax.lax.dynamic_update_slice_in_dim(padded, leaf, lead, axis=0)
        return leaf.reshape(groups, size, BLOCK, *leaf.shape[1:])

    inputs = jax.tree.map(to_blocks, (contexts, outcomes, jnp.ones(rounds, bool)))
    state, infos = checkpointed_scan(lambda state, block: advance(state, *block), state, inputs)
    unblocked = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x.ravel(), lead, rounds), infos)
    return state, unblocked
