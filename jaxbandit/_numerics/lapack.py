"""The guard around every call of LAPACK inside a compiled program."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._core.arrays import namespace
from .._core.compilation import precisely
from .._core.pytree import Tree
from .linalg import inverse_cholesky


def unbatched(function: Callable[..., Tree], *arguments: Any) -> Tree:
    """Call a function without a derivative, and on a CPU for one member of a `vmap` at a time."""
    # Two batched LAPACK calls in one program can deadlock a CPU under jaxlib 0.10.0 to 0.11.0.
    function = jax.jit(function)
    sequential = jax.custom_batching.sequential_vmap(function)
    fixed = jax.lax.stop_gradient(arguments)
    return jax.lax.platform_dependent(*fixed, cpu=sequential, default=function)


def inverse(matrix: Float[Any, "size size"]) -> Float[Any, "size size"]:
    """The inverse of any square matrix, with a derivative. `linalg.inverse` is for small ones."""
    if not isinstance(matrix, np.ndarray):
        return _inverse(matrix)
    try:
        return np.linalg.inv(matrix)
    except np.linalg.LinAlgError:
        return np.full_like(matrix, np.nan)


def inverse_on(matrix: Float[Any, "size size"], free: Any = True) -> Float[Any, "size size"]:
    """The inverse of a symmetric matrix's `free` rows and columns, in any units; 0 elsewhere."""
    xp, diagonal = namespace(matrix), matrix.diagonal()
    free = free & (diagonal > 0)
    scales = free * xp.where(free, diagonal, 1) ** -0.5
    rounding = xp.where(free, 4 * xp.finfo(matrix.dtype).eps, 1).astype(matrix.dtype)
    return inverse(scales[:, None] * matrix * scales + xp.diag(rounding)) * scales * scales[:, None]


def inverse_root(matrix: Float[Any, "size size"]) -> Float[Any, "size size"]:
    """L^-1 for a matrix L L'. It is not finite unless the matrix is positive definite."""
    if not isinstance(matrix, np.ndarray):
        return inverse_cholesky(matrix)
    try:
        return np.tril(np.linalg.inv(np.linalg.cholesky(matrix)))
    except np.linalg.LinAlgError:
        return np.full_like(matrix, np.nan)


@jax.custom_jvp
def _inverse(matrix: Float[Array, "size size"]) -> Float[Array, "size size"]:
    return unbatched(jnp.linalg.inv, matrix)


@_inverse.defjvp
@precisely
def _inverse_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    result = _inverse(*primals)
    return result, -result @ tangents[0] @ result
