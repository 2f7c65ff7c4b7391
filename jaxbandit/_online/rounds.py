"""Many rounds, block by block: in one scan under a trace, and otherwise in chunks of one size."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from .._core.arrays import on_host
from .._core.compilation import compiled, is_eager, is_large
from .._core.pytree import take
from .._numerics.scan import checkpointed_scan, grouping
from .block import (
    Contexts,
    Info,
    Logged,
    Simulated,
    add_block,
    advance,
    block_length,
    is_due,
    renewed,
    rounds_seen,
)
from .choice import uniforms
from .state import State

CHUNK_BYTES = 2**18
MAX_CHUNK_BLOCKS = 10
"""A chunk is long enough to hide the cost of a call, and short enough to be cheap to pad."""

FEW_ROUNDS, FEW_NUMBERS = 20_000, 60
"""On so many rounds, with so many numbers in each, the optimiser takes longer than it saves."""

Outcomes = Logged | Simulated
"""Rounds that were played, or rounds that a key is to play."""


def play_rounds(
    state: State, contexts: Contexts, outcomes: Outcomes, key: PRNGKeyArray | None
) -> tuple[State, Info]:
    """Learn from any number of rounds. Eager calls share one program for all lengths."""
    if not is_eager():
        return _scan_rounds(state, contexts, outcomes, key)
    state, infos = play_chunks(state, contexts, outcomes, key)
    return state, jax.device_put(infos)


def play_chunks(state: State, contexts: Any, outcomes: Any, key: Any) -> tuple[State, Info]:
    """The same with NumPy's arrays, which are padded to chunks of one size."""
    contexts, outcomes = jax.tree.map(np.asarray, (contexts, outcomes))
    block = block_length(state)
    blocks = CHUNK_BYTES // (block * math.prod(state.shape) * state.dtype.itemsize)
    size, rounds, parts = block * min(max(blocks, 1), MAX_CHUNK_BLOCKS), len(outcomes[0]), []
    numbers = sum(math.prod(x.shape[1:]) for x in jax.tree.leaves(contexts))
    optimised = rounds > FEW_ROUNDS or numbers > FEW_NUMBERS or is_large(state)
    for first in range(-_lead(state, np.asarray), max(rounds, 1), size):
        start, stop = max(-first, 0), min(size, rounds - first)
        chunk = take((contexts, outcomes), slice(first + start, first + stop))
        inputs, played = jax.tree.map(partial(_padded, start=start, size=size), chunk)
        while start < stop or not parts:
            ends = np.array([start, stop], np.int32)
            state, infos, reached, due = _play(state, inputs, played, key, ends, optimised)
            reached = stop if due is None else int(reached)
            parts.append((infos, slice(start, reached)))
            state, start = _renewed_on_host(state) if due else state, reached
    pieces = (take(jax.tree.map(np.asarray, infos), span) for infos, span in parts)
    return state, jax.tree.map(lambda *x: np.concatenate(x), *pieces)


def _lead(state: State, fetch: Any = lambda counts: counts) -> Any:
    """The padding before the first round that makes blocks end where a learner is renewed."""
    if state.estimator.refresh_every is None:
        return 0
    return fetch(state.memory.counts)[:2].sum() % block_length(state)


def _padded(column: np.ndarray, start: int, size: int) -> np.ndarray:
    if len(column) == size:
        return column
    padded = np.zeros((size, *column.shape[1:]), column.dtype)
    padded[start : start + len(column)] = column
    return padded


def _with_draws(outcomes: Outcomes, key: Any, first: Array) -> Outcomes:
    if isinstance(outcomes, Logged):
        return outcomes
    rounds = first + jnp.arange(len(outcomes.rewards), dtype=jnp.int32)
    return outcomes._replace(uniform=uniforms(key, rounds))


@partial(compiled, optimise=lambda *arguments: arguments[-1], static_argnums=5)
def _play(
    state: State, contexts: Contexts, outcomes: Outcomes, key: Any, ends: Any, optimised: bool
) -> tuple[State, Info, Array, Array | None]:
    """Play the rounds between two places of a chunk, or until the host is due to renew the learner.

    Gives the place that was reached too, and whether that is why.
    """
    (start, stop), seen, on_host = ends, rounds_seen(state), state.estimator.renews_on_host
    block = block_length(state)

    def play(carry: tuple[State, Info, Array, Array]) -> tuple[State, Info, Array, Array]:
        state, infos, first, due = carry
        inputs = jax.tree.map(
            lambda x: jax.lax.dynamic_slice_in_dim(x, first, block), (contexts, outcomes)
        )
        places, drawn = first + jnp.arange(block), _with_draws(inputs[1], key, seen - start + first)
        present = (places >= start) & (places < stop)
        state, info = (add_block if on_host else advance)(state, inputs[0], drawn, present)
        write = partial(jax.lax.dynamic_update_slice_in_dim, start_index=first, axis=0)
        due = is_due(state) if on_host else due
        return state, jax.tree.map(write, infos, info), first + block, due

    blank = Info(*(jnp.zeros(len(outcomes[0]), x) for x in ("int32", *[state.dtype] * 4, bool)))
    carry = state, blank, start - start % block, jnp.bool_(False)
    state, infos, reached, due = jax.lax.while_loop(
        lambda carry: (jnp.maximum(carry[2], start) < stop) & ~carry[3], play, carry
    )
    return state, infos, jnp.clip(reached, start, stop), due if on_host else None


def _renewed_on_host(state: State) -> State:
    """A step that is large and rare costs NumPy less to take than JAX to compile."""

    def renew(learner: Any, sums: Any, rounds: Any) -> Any:
        with np.errstate(all="ignore"):
            new = on_host(state.estimator).renew(*on_host((learner, sums)), rounds)
        return jax.tree.map(lambda x, y: np.asarray(x, y.dtype), new, (learner, sums))

    pairs, counts = jax.tree.map(np.asarray, (state.sums.estimator, state.memory.counts))
    learner, sums = jax.device_put(renewed(renew, state.learner, pairs, counts[0]))
    return replace(state, learner=learner, sums=state.sums._replace(estimator=sums))


@compiled
def _scan_rounds(
    state: State, contexts: Contexts, outcomes: Outcomes, key: Any
) -> tuple[State, Info]:
    """One scan over all the blocks, which reverse mode can differentiate in little memory."""
    rounds, lead, block = len(outcomes[0]), _lead(state), block_length(state)
    aligned = state.estimator.refresh_every is not None
    groups, size = grouping(max(1, -(-rounds // block)) + aligned)

    def to_blocks(leaf: Array) -> Array:
        padded = jnp.zeros((groups * size * block, *leaf.shape[1:]), leaf.dtype)
        if padded.shape != leaf.shape:
            leaf = jax.lax.dynamic_update_slice_in_dim(padded, leaf, lead, axis=0)
        return leaf.reshape(groups, size, block, *leaf.shape[1:])

    inputs = contexts, _with_draws(outcomes, key, rounds_seen(state)), jnp.ones(rounds, bool)
    blocks = jax.tree.map(to_blocks, inputs)
    state, infos = checkpointed_scan(lambda state, some: advance(state, *some), state, blocks)
    return state, jax.tree.map(
        lambda x: jax.lax.dynamic_slice_in_dim(x.ravel(), lead, rounds), infos
    )
