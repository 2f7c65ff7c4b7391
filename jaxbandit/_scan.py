"""Loops whose reverse mode needs memory only for the square root of their length."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ._pytree import Tree, take


def grouping(steps: int) -> tuple[int, int]:
    """How many groups, and of what size, hold so many steps with the least padding.

    Groups are well under sqrt(steps) long, because a step's intermediates outweigh its carry.
    """
    longest = max(1, math.isqrt(steps) // 2)
    size = min(range(longest, longest // 2, -1), key=lambda size: -steps % size)
    return -(-steps // size), size


def recomputed(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """Have reverse mode keep only a function's inputs and its slow results, and redo the rest.

    In a loop, storing each of a hundred tiny intermediates costs more than computing it again.
    """
    policies = jax.checkpoint_policies
    slow = policies.save_from_both_policies(
        policies.dots_saveable, policies.save_only_these_names("slow")
    )
    return jax.checkpoint(function, prevent_cse=False, policy=slow)


def checkpointed_scan(
    step: Callable[[Tree, Any], tuple[Tree, Any]], carry: Tree, inputs: Any
) -> tuple[Tree, Any]:
    """`lax.scan` over the two leading axes (groups, size).

    Reverse mode keeps one carry for each group, and runs a group again when it gets there.
    """
    groups, size = jax.tree.leaves(inputs)[0].shape[:2]
    whole = jax.lax.stop_gradient(jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), inputs))

    def read_and_step(carry: Tree, slices: tuple[Array, Any]) -> tuple[Tree, Any]:
        # Reading a step straight from the whole spares a copy of its group. Derivatives must go
        # through the group, or each step would add to a gradient as large as the whole.
        index, grouped = slices
        return step(carry, jax.tree.map(_with_derivative_of, take(whole, index), grouped))

    group = jax.checkpoint(partial(jax.lax.scan, read_and_step), prevent_cse=False)
    indices = jnp.arange(groups * size, dtype=jnp.int32).reshape(groups, size)
    return jax.lax.scan(group, carry, (indices, inputs))


@jax.custom_jvp
def _with_derivative_of(value: Array, equal: Array) -> Array:
    return value


@_with_derivative_of.defjvp
def _with_derivative_of_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> Any:
    return _with_derivative_of(*primals), tangents[1]
