"""Loops that are traced for JAX's arrays, and are plain Python for NumPy's."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from .arrays import namespace
from .pytree import Tree, take


def repeat(count: int, step: Callable[[Any, Tree], Tree], carry: Tree) -> Tree:
    """`lax.fori_loop` from 0."""
    if namespace(carry) is not np:
        return jax.lax.fori_loop(0, count, step, carry) if count else carry
    for place in range(count):
        carry = step(place, carry)
    return carry


def repeat_while(test: Callable[[Tree], Any], step: Callable[[Tree], Tree], carry: Tree) -> Tree:
    """`lax.while_loop`."""
    if namespace(carry) is not np:
        return jax.lax.while_loop(test, step, carry)
    while test(carry):
        carry = step(carry)
    return carry


def in_turn(function: Callable[[Any], Any], items: Any) -> Any:
    """`lax.map`."""
    return for_each(function, items) if namespace(items) is np else jax.lax.map(function, items)


def for_each(function: Callable[..., Any], *stacks: Any) -> Any:
    """`vmap` over the first axis of every leaf."""
    if namespace(stacks) is not np:
        return jax.vmap(function)(*stacks)
    count = len(jax.tree.leaves(stacks)[0])
    results = (function(*take(stacks, place)) for place in range(count))
    return jax.tree.map(lambda *parts: np.stack(parts), *results)


def when(condition: Any, compute: Callable[[], Tree], otherwise: Tree) -> Tree:
    """`lax.cond`, which under `vmap` too skips the work if no member needs it."""
    if namespace(condition, otherwise) is np:
        return compute() if condition else otherwise
    # Under `vmap` the inner branch is a mask, so the outer one skips what no member needs.
    own = partial(jax.lax.cond, condition, compute, lambda: otherwise)
    return jax.lax.cond(highest(condition), own, lambda: otherwise)


def fixed(tree: Tree) -> Tree:
    """`lax.stop_gradient`, without which no derivative passes `repeat_while`."""
    return tree if namespace(tree) is np else jax.lax.stop_gradient(tree)


@jax.custom_batching.custom_vmap
def highest(choice: jax.Array) -> jax.Array:
    """The maximum across `vmap`, where a choice of each member's own would run every branch."""
    return choice.max()


@highest.def_vmap
def _highest_in_batch(size: int, batched: Any, choice: jax.Array) -> tuple[jax.Array, bool]:
    return highest(choice), False
