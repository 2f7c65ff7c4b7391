"""Least squares over the matrices of one rank, and the shape of the loss at its minimum.

The rank may be traced: arrays are sized for `bound`, and what lies beyond the rank is masked.
Functions that call LAPACK have no derivative and must run inside `unbatched`.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_factor, cho_solve
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from ..._numerics.lapack import unbatched
from ..._numerics.linalg import divide, identity_like, regularise, root
from ..._numerics.spectral import Decomposition, Subspaces, leading_subspaces
from .moments import Problem

MAX_SWEEPS = 200

MIN_CURVATURE = 0.05
"""The manifold's bend may take the loss's curvature down to this share of itself, and no lower."""


def solve_positive(matrix: Float[Array, "size size"], known: Float[Array, "size ..."]) -> Array:
    """Solve a positive semidefinite system, taking no step where rounding has the last word."""
    diagonal = jnp.diagonal(matrix)
    damping = jnp.where(diagonal > 0, 16 * jnp.finfo(matrix.dtype).eps * diagonal, 1)
    solution = cho_solve(cho_factor(matrix + jnp.diag(damping), lower=True), known)
    return jnp.where(jnp.isfinite(solution), solution, 0)


class Whitened(NamedTuple):
    """A matrix's SVD once the contexts' rows and columns are whitened, as targets.

    The matrix's inner product with left[:, i] right[:, i]' is values[i].
    """

    left: Float[Array, "rows smaller"]
    values: Float[Array, " smaller"]
    right: Float[Array, "columns smaller"]


def kronecker_factors(
    problem: Problem,
) -> tuple[Float[Array, "rows rows"], Float[Array, "columns columns"]]:
    """The Cholesky factors of the contexts' second moments between rows and between columns."""
    gram = problem.gram.reshape(2 * problem.cross.shape)
    rows, columns = (
        jnp.linalg.cholesky(regularise(part, 1e-4 * jnp.trace(part)))
        for part in (jnp.trace(gram, axis1=1, axis2=3), jnp.trace(gram, axis1=0, axis2=2))
    )
    return rows, columns


def whitened_svd(problem: Problem, matrix: Float[Array, "rows columns"]) -> Whitened:
    """A matrix's directions, in the order of how much of the reward they explain."""
    rows, columns = kronecker_factors(problem)
    left, values, right = jnp.linalg.svd(rows.T @ matrix @ columns, full_matrices=False)
    return Whitened(rows @ left, values, columns @ right.T)


def first_directions(problem: Problem) -> Float[Array, "rows smaller"]:
    """The ridge solution's column directions, the strongest first: a start for every rank."""
    size = problem.cross.size
    ridge = divide(size, problem.pulls**2) + size * jnp.finfo(problem.gram.dtype).eps
    solution = solve_positive(problem.with_ridge(ridge).gram, problem.cross.ravel())
    solution = solution.reshape(problem.cross.shape)
    return solution @ whitened_svd(problem, solution).right


def alternating_least_squares(
    problem: Problem, directions: Float[Array, "rows bound"], rank: ArrayLike
) -> tuple[Float[Array, "rows columns"], Bool[Array, ""]]:
    """The minimum by alternating least squares, and whether the sweeps converged."""
    shape, rounding = problem.cross.shape, jnp.finfo(problem.gram.dtype).eps
    kept = jnp.arange(directions.shape[1]) < rank
    # Without a ridge, rounding would push the solution for ever along what is not identified.
    ridged = problem.with_ridge(4 * rounding * problem.cross.size**0.5)
    gram = ridged.gram.reshape(*shape, *shape)
    transposed = gram.transpose(1, 0, 3, 2)

    def half_sweep(gram: Array, matrix: Array, score: Array, span: Array) -> tuple[Array, ...]:
        """The best matrix with this column space, transposed and so ready for the other half."""
        basis = jnp.linalg.qr(span).Q * kept
        reach = jnp.tensordot(basis.T, gram, axes=1)
        system = jnp.einsum("ajkl,kb->ajbl", reach, basis)
        known = basis.T @ score
        step = solve_positive(system.reshape(known.size, -1), known.ravel()).reshape(known.shape)
        matrix, score = matrix + basis @ step, score - jnp.tensordot(step, reach)
        return matrix.T, score.T, matrix.T @ basis, jnp.sum(step * known)

    def sweep(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        matrix, score, span, _, sweeps = carry
        matrix, score, span, first = half_sweep(gram, matrix, score, span)
        matrix, score, span, second = half_sweep(transposed, matrix, score, span)
        # A move of one standard error gains about loss / pulls.
        loss = problem.square - jnp.sum(matrix * (problem.cross + score))
        enough = rounding**0.5 * jnp.maximum(loss, rounding * problem.square)
        return matrix, score, span, (first + second) * problem.pulls <= enough, sweeps + 1

    start = (
        jnp.zeros_like(problem.cross),
        problem.cross,
        directions,
        jnp.bool_(False),
        jnp.int32(0),
    )
    matrix, _, _, converged, _ = jax.lax.while_loop(
        lambda carry: ~carry[3] & (carry[4] < MAX_SWEEPS), sweep, start
    )
    return matrix, converged


class Directions(NamedTuple):
    """A space of matrices, as rows, split by whether the contexts vary along them."""

    seen: Float[Array, "size entries"]
    """Orthonormal in the contexts' second moment, and zero in the places of the unseen."""
    unseen: Float[Array, "size entries"]
    """Scaled as if the contexts varied along them by one rounding error."""

    @property
    def dimension(self) -> Array:
        """How many directions are seen."""
        return jnp.sum(jnp.any(self.seen != 0, axis=1))


def eigenvalue_rounding(problem: Problem, largest: ArrayLike) -> Float[Array, ""]:
    """How far rounding may move an eigenvalue of the Gram matrix, in the entries' units."""
    return jnp.asarray(jnp.finfo(problem.gram.dtype).eps * (largest + 4 * problem.cross.size**0.5))


def split_directions(problem: Problem, basis: Float[Array, "size entries"]) -> Directions:
    """Split the span of rows that are orthonormal in the entries' units, or zero."""
    basis = basis / problem.sizes.ravel()
    values, vectors = jnp.linalg.eigh(basis @ problem.gram @ basis.T)
    rounding = eigenvalue_rounding(problem, values[-1])
    seen = (values > 4 * rounding)[:, None]
    rotated = vectors.T @ basis / jnp.sqrt(jnp.where(seen, values[:, None], rounding))
    return Directions(rotated * seen, rotated * ~seen)


class Minimum(NamedTuple):
    """The loss around a minimum, along the matrices of its rank."""

    matrix: Float[Array, "rows columns"]
    decomposition: Decomposition
    pseudoinverse: Float[Array, "columns rows"]
    tangent: Directions
    basis: Float[Array, "parameters entries"]
    """The seen directions, orthonormal in the Hessian: its inverse is basis' basis."""

    def newton_step(self, score: Float[Array, "rows columns"]) -> Float[Array, "rows columns"]:
        """How far a score moves the minimum."""
        return (self.basis @ score.ravel() @ self.basis).reshape(score.shape)


def local_geometry(
    problem: Problem, matrix: Float[Array, "rows columns"], rank: ArrayLike, bound: int
) -> Minimum:
    """The tangent space at a minimum, and the Hessian on the part of it that the data identify."""
    left, values, right = jnp.linalg.svd(matrix)
    decomposition, right = Decomposition(left, values, right.T), right.T
    inverses = divide(jnp.arange(bound) < rank, values[:bound])
    pseudoinverse = right[:, :bound] * inverses @ left[:, :bound].T

    # u_i v_j' is tangent from rank min(i, j) + 1 on. In that order, QR leaves the masked ones last.
    joins = np.minimum.outer(*map(np.arange, matrix.shape))
    order = np.argsort(joins, axis=None, kind="stable")[: np.sum(joins < bound)]
    i, j = np.unravel_index(order, matrix.shape)
    products = left[:, None, i] * right[None, :, j] * problem.sizes[..., None]
    orthonormal = jnp.linalg.qr(products.reshape(matrix.size, -1)).Q * (joins[i, j] < rank)
    tangent = split_directions(problem, orthonormal.T)

    subspaces = leading_subspaces(matrix, decomposition, rank)
    bend = _bend(tangent.seen, problem.score(matrix), subspaces, pseudoinverse)
    curvatures, vectors = jnp.linalg.eigh(identity_like(bend) - bend)
    basis = (vectors / root(jnp.maximum(curvatures, MIN_CURVATURE))).T @ tangent.seen
    return Minimum(matrix, decomposition, pseudoinverse, tangent, basis)


def _bend(
    basis: Float[Array, "size entries"], score: Array, subspaces: Subspaces, pseudoinverse: Array
) -> Float[Array, "size size"]:
    """What the manifold's curvature takes from the Hessian: a step A leaves the tangent space by
    the normal part of A M^+ A, along which the loss still slopes if the model is wrong."""
    steps = basis.reshape(-1, *score.shape)
    normal = score - subspaces.tangent(score)
    half = (normal @ steps.mT @ pseudoinverse.T).reshape(basis.shape) @ basis.T
    return half + half.T


def with_derivatives(problem: Problem, minimum: Minimum, rank: ArrayLike) -> tuple[Array, Array]:
    """A minimum's matrix and basis, with the first derivatives that the problem gives them.

    One Newton step does this for the matrix, and removes what the sweeps and their ridge left.
    """

    def change(value: Array) -> Array:  # zero, with the value's derivative
        return value - jax.lax.stop_gradient(value)

    matrix = minimum.matrix + minimum.newton_step(problem.score(minimum.matrix))
    subspaces = leading_subspaces(matrix, minimum.decomposition, rank)
    inverse = minimum.pseudoinverse
    inverse -= inverse @ change(matrix) @ inverse
    turned = subspaces.tangent(minimum.basis.reshape(-1, *matrix.shape))
    basis = minimum.basis + change(turned).reshape(minimum.basis.shape)
    hessian = basis @ problem.gram @ basis.T
    hessian -= _bend(basis, problem.score(matrix), subspaces, inverse)
    return matrix, basis - change(hessian) @ basis / 2


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def minimiser(rank: int, problem: Problem, wanted: Bool[Array, ""]) -> Float[Array, "rows columns"]:
    """The minimum alone, or zero at no cost if it is not wanted."""

    def search(problem: Problem) -> Array:
        return alternating_least_squares(problem, first_directions(problem)[:, :rank], rank)[0]

    def if_wanted(problem: Problem, wanted: Array) -> Array:
        return jax.lax.cond(wanted, search, lambda _: jnp.zeros_like(problem.cross), problem)

    return unbatched(if_wanted, problem, wanted)


@minimiser.defjvp
def _minimiser_jvp(rank: int, primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> Any:
    matrix = minimiser(rank, *primals)
    minimum = unbatched(partial(local_geometry, rank=rank, bound=rank), primals[0], matrix)
    # The score is linear in the problem, so the problem's tangent gives the score's.
    return matrix, minimum.newton_step(tangents[0].score(matrix))
