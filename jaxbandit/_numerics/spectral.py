"""Projection on the leading singular directions, differentiable where singular values tie."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .._core.arrays import namespace
from .._core.compilation import precisely
from .lapack import unbatched
from .linalg import divide, identity_like


class Decomposition(NamedTuple):
    """A full SVD, cut off from differentiation: its vectors have no derivative at ties."""

    left: Float[Array, "rows rows"]
    values: Float[Array, " smaller"]
    right: Float[Array, "columns columns"]


class Subspaces(NamedTuple):
    """The projectors P_U and P_V on a matrix's column and row spaces."""

    left: Float[Array, "rows rows"]
    right: Float[Array, "columns columns"]

    def core(self, matrix: Float[Array, "... rows columns"]) -> Float[Array, "... rows columns"]:
        """P_U A P_V."""
        return self.left @ matrix @ self.right

    def tangent(
        self, matrix: Float[Array, "... rows columns"], form: str = "tangent"
    ) -> Float[Array, "... rows columns"]:
        """P_U A + A P_V - P_U A P_V. The `"published"` form leaves P_U A P_V out altogether."""
        overlap = 2 if form == "published" else 1
        return self.left @ matrix + matrix @ self.right - overlap * self.core(matrix)

    def outside(self) -> Float[Array, "rows columns"]:
        """The share of each entry that is not in the tangent space."""
        return (1 - self.left.diagonal())[:, None] * (1 - self.right.diagonal())


def _svd(matrix: Array, full: bool) -> Decomposition:
    left, values, right = namespace(matrix).linalg.svd(matrix, full_matrices=full)
    return Decomposition(left, values, right.T)


def decompose(matrix: Float[Array, "rows columns"], full: bool = True) -> Decomposition:
    """The SVD of a matrix, or of zero if it is not finite."""
    xp = namespace(matrix)
    finite = xp.where(xp.all(xp.isfinite(matrix)), matrix, 0)
    return _svd(finite, full) if xp is np else unbatched(partial(_svd, full=full), finite)


def tangent_dimension(shape: Sequence[int], rank: Any) -> Any:
    """k = r (d1 + d2 - r): the free parameters of a matrix of this shape and rank.

    A tensor has a rank for each side, and k is their product plus each side's r (d - r).

    Examples:
        >>> jb.estimators.tangent_dimension((8, 6), 2)
        24
        >>> jb.estimators.tangent_dimension((6, 5, 4), (2, 2, 2))
        26
    """
    if not np.ndim(rank):
        return rank * (shape[-2] + shape[-1] - rank)
    return math.prod(rank) + sum(
        r * (d - r) for r, d in zip(rank, shape[-len(rank) :], strict=True)
    )


def leading_subspaces(
    matrix: Float[Array, "rows columns"], decomposition: Decomposition, rank: ArrayLike
) -> Subspaces:
    """The projectors on the first `rank` singular vectors, with first and second derivatives."""
    if namespace(matrix) is np:
        return Subspaces(*(x[:, :rank] @ x[:, :rank].T for x in decomposition[::2]))
    largest = decomposition.values[0]
    unit, values = divide(matrix, largest), divide(decomposition.values, largest)

    def projector(tall: Array, vectors: Array) -> Array:
        size = len(vectors)
        squares = jnp.pad(values**2, (0, size - len(values)))
        kept = (jnp.arange(size) < rank).astype(matrix.dtype)
        return _spectral_projector(tall @ tall.T, vectors, squares, kept)

    return Subspaces(projector(unit, decomposition.left), projector(unit.T, decomposition.right))


@jax.custom_jvp
def _spectral_projector(symmetric: Array, vectors: Array, values: Array, kept: Array) -> Array:
    """The projector on the kept eigenvectors, as a function of `symmetric` alone.

    Reverse mode through a scan drops custom rules from the values that it computes, and a second
    derivative then goes through this body, to which `_rotation` gives the right slope.
    """
    rotation = _rotation(symmetric, vectors, values, kept)
    return vectors @ (jnp.diag(kept) + rotation + rotation.T) @ vectors.T


def _rotation(symmetric: Array, vectors: Array, values: Array, kept: Array) -> Array:
    """Zero, with the derivative by which kept eigenvectors turn towards dropped ones."""
    change = jnp.where(jnp.isfinite(symmetric), symmetric - jax.lax.stop_gradient(symmetric), 0)
    return vectors.T @ change @ vectors * _reciprocal_gaps(values, kept, otherwise=0)


def _reciprocal_gaps(values: Array, kept: Array, otherwise: int) -> Array:
    """1 / (values[j] - values[i]) where j is kept and i is dropped."""
    across = kept[None, :] > kept[:, None]
    return jnp.where(across, divide(1, values[None, :] - values[:, None]), otherwise)


@_spectral_projector.defjvp
@precisely
def _spectral_projector_jvp(
    primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Array, Array]:
    """dP = Y + Y', where Y S - S Y = (I - P) dS P and Y = (I - P) Y P.

    Only gaps between a kept and a dropped eigenvalue enter. Stating the equation in S and P, and
    using the eigenvectors only to solve it, keeps higher derivatives right.
    """
    symmetric, vectors, values, kept = primals
    projector = _spectral_projector(*primals)

    def block(matrix: Array) -> Array:
        return (identity_like(projector) - projector) @ matrix @ projector

    def sylvester(unknown: Array) -> Array:  # the identity outside the block, so it is invertible
        inside = block(unknown)
        return inside @ symmetric - symmetric @ inside + unknown - inside

    reciprocals = _reciprocal_gaps(values, kept, otherwise=1)

    def solve(_: object, known: Array) -> Array:
        return vectors @ (vectors.T @ known @ vectors * reciprocals) @ vectors.T

    rotation = jax.lax.custom_linear_solve(sylvester, block(tangents[0]), solve, symmetric=True)
    return projector, rotation + rotation.T
