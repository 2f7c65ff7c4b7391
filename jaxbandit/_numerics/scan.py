"""Loops whose reverse mode needs memory only for the square root of their length."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax

from .._core.pytree import Tree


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
    group = jax.checkpoint(partial(jax.lax.scan, step), prevent_cse=False)
    return jax.lax.scan(group, carry, inputs)
