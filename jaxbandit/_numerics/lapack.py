"""The guard around every call of LAPACK inside a compiled program."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._core.compilation import precisely
from .._core.pytree import Tree


def unbatched(function: Callable[..., Tree], *arguments: Any) -> Tree:
    """Call a function without a derivative, and on a CPU for one member of a `vmap` at a time."""
    # Two batched LAPACK calls in one program can deadlock a CPU under jaxlib 0.10.0 to 0.11.0.
    function = jax.jit(function)
    sequential = jax.custom_batching.sequential_vmap(function)
    fixed = jax.lax.stop_gradient(arguments)
    return jax.lax.platform_dependent(*fixed, cpu=sequential, default=function)


@jax.custom_jvp
def inverse(matrix: Float[Array, "size size"]) -> Float[Array, "size size"]:
    """The inverse of any square matrix, with a derivative. `linalg.inverse` is for small ones."""
    return unbatched(jnp.linalg.inv, matrix)


@inverse.defjvp
@precisely
def _inverse_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    result = inverse(*primals)
    return result, -result @ tangents[0] @ result
