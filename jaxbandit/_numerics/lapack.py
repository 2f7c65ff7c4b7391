"""The guard around every call of LAPACK inside a compiled program."""

from collections.abc import Callable
from typing import Any

import jax

from .._core.pytree import Tree


def unbatched(function: Callable[..., Tree], *arguments: Any) -> Tree:
    """Call a function without a derivative, and on a CPU for one member of a `vmap` at a time."""
    # Two batched LAPACK calls in one program can deadlock a CPU under jaxlib 0.10.0 to 0.11.0.
    function = jax.jit(function)
    sequential = jax.custom_batching.sequential_vmap(function)
    fixed = jax.lax.stop_gradient(arguments)
    return jax.lax.platform_dependent(*fixed, cpu=sequential, default=function)
