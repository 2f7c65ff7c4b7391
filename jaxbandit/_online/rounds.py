"""Many rounds, block by block: in one scan under a trace, and otherwise in chunks of one size."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from .._core.compilation import always, compiled, compiled_as_one_kernel, eager_on_cpu, is_eager
from .._core.pytree import take
from .._numerics.scan import checkpointed_scan, grouping
from ..estimators._base import BLOCK
from .block import Contexts, Info, Logged, Simulated, advance, rounds_seen
from .choice import uniforms
from .kernel import is_tiny
from .state import State

CHUNK_BYTES = 2**22
MAX_CHUNK_BLOCKS = 10
"""A chunk is long enough to hide the cost of a call, and short enough to be cheap to pad."""

Outcomes = Logged | Simulated
"""Rounds that were played, or rounds that a key is to play."""


def play_rounds(
    state: State, contexts: Contexts, outcomes: Outcomes, key: PRNGKeyArray | None
) -> tuple[State, Info]:
    """Learn from any number of rounds. Eager calls share one program for all lengths."""
    if not is_eager():
        return _scan_rounds(state, contexts, outcomes, key)
    columns, rounds = jax.tree.map(np.asarray, (contexts, outcomes)), len(outcomes[0])
    size, parts = _chunk_length(state), []
    for first in range(-_lead(state, jax.device_get), max(rounds, 1), size):
        start, stop = max(-first, 0), min(size, rounds - first)
        chunk, results = take(columns, slice(first + start, first + stop))
        state, infos, _ = play_chunk(state, chunk, results, key, start)
        parts.append((infos, slice(start, stop)))
    pieces = [take(jax.device_get(infos), played) for infos, played in parts]
    return state, jax.device_put(jax.tree.map(lambda *x: np.concatenate(x), *pieces))


def play_chunk(
    state: State, contexts: Any, outcomes: Any, key: Any, start: int = 0
) -> tuple[State, Info, Info]:
    """Pad NumPy's rounds to a chunk, and play them. Gives every place's `Info`, and the first's."""
    pad = partial(_padded, start=start, size=_chunk_length(state))
    ends = np.array([start, start + len(outcomes[0])], np.int32)
    program: Any = _play_singly if eager_on_cpu() and is_tiny(state) else _play_blocks
    return program(state, *jax.tree.map(pad, (contexts, outcomes)), key, ends)


def _chunk_length(state: State) -> int:
    blocks = CHUNK_BYTES // (BLOCK * math.prod(state.shape) * state.dtype.itemsize)
    return BLOCK * min(max(blocks, 1), MAX_CHUNK_BLOCKS)


def _lead(state: State, fetch: Any = lambda memory: memory) -> Any:
    """The padding before the first round that makes blocks end where an estimator refreshes."""
    if state.estimator.refresh_every is None:
        return 0
    return fetch(state.memory.counts)[:2].sum() % BLOCK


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


def _play(
    state: State, contexts: Contexts, outcomes: Outcomes, key: Any, ends: Array, block: int
) -> tuple[State, Info, Info]:
    """Play the rounds between two places of a chunk. The blocks after them are never touched."""
    (start, stop), seen = ends, rounds_seen(state)

    def play(index: Array, carry: tuple[State, Info]) -> tuple[State, Info]:
        first = index * block
        inputs = jax.tree.map(
            lambda x: jax.lax.dynamic_slice_in_dim(x, first, block), (contexts, outcomes)
        )
        places = first + jnp.arange(block)
        drawn = _with_draws(inputs[1], key, seen - start + first)
        state, info = advance(carry[0], inputs[0], drawn, (places >= start) & (places < stop))
        write = partial(jax.lax.dynamic_update_slice_in_dim, start_index=first, axis=0)
        return state, jax.tree.map(write, carry[1], info)

    blank = Info(*(jnp.zeros(len(outcomes[0]), x) for x in ("int32", *[state.dtype] * 4, bool)))
    state, infos = jax.lax.fori_loop(jnp.int32(0), -(-stop // block), play, (state, blank))
    return state, infos, take(infos, 0)


_play_blocks = compiled(partial(_play, block=BLOCK), always)
_play_singly = compiled_as_one_kernel(partial(_play, block=1))


@compiled
def _scan_rounds(
    state: State, contexts: Contexts, outcomes: Outcomes, key: Any
) -> tuple[State, Info]:
    """One scan over all the blocks, which reverse mode can differentiate in little memory."""
    rounds, lead = len(outcomes[0]), _lead(state)
    aligned = state.estimator.refresh_every is not None
    groups, size = grouping(max(1, -(-rounds // BLOCK)) + aligned)

    def to_blocks(leaf: Array) -> Array:
        padded = jnp.zeros((groups * size * BLOCK, *leaf.shape[1:]), leaf.dtype)
        if padded.shape != leaf.shape:
            leaf = jax.lax.dynamic_update_slice_in_dim(padded, leaf, lead, axis=0)
        return leaf.reshape(groups, size, BLOCK, *leaf.shape[1:])

    inputs = contexts, _with_draws(outcomes, key, rounds_seen(state)), jnp.ones(rounds, bool)
    blocks = jax.tree.map(to_blocks, inputs)
    state, infos = checkpointed_scan(lambda state, block: advance(state, *block), state, blocks)
    return state, jax.tree.map(
        lambda x: jax.lax.dynamic_slice_in_dim(x.ravel(), lead, rounds), infos
    )
