"""Two chi-squared tests on least-squares problems. They call LAPACK: run them in `unbatched`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import gammaincc
from jaxtyping import Array, Float, Int32

from ..._numerics.linalg import divide, identity_like, regularise, root
from .doubts import norm_p_value
from .moments import Problem
from .solver import (
    Directions,
    Minimum,
    alternating_least_squares,
    eigenvalue_rounding,
    first_directions,
    kronecker_factors,
    local_geometry,
    solve_positive,
)


def rank_p_value(
    problem: Problem,
    minimum: Minimum,
    rank: Int32[Array, ""],
    everything: Directions,
    covariance: Float[Array, "entries entries"],
) -> tuple[Float[Array, ""], Float[Array, "2"]]:
    """The p-value of a minimum's rank against any other, and the chi-squared with its degrees.

    If the rank is right, the score is noise of this covariance. Whiten it and take out what a step
    along the tangent space could explain: its squared length is chi-squared on what is left.
    """
    seen, score = everything.seen, problem.score(minimum.matrix)
    factor = jnp.linalg.cholesky(regularise(seen @ covariance @ seen.T))
    whitening = solve_triangular(factor, seen, lower=True)
    effects = whitening @ (problem.gram @ minimum.tangent.seen.T)
    both = jnp.stack([score.ravel(), problem.gram @ _next_direction(problem, score).ravel()], 1)
    both = whitening @ both
    unexplained, towards = (
        both - effects @ solve_positive(effects.T @ effects, effects.T @ both)
    ).T
    degrees = (everything.dimension - minimum.tangent.dimension).astype(score.dtype)
    overall = gammaincc(degrees / 2, unexplained @ unexplained / 2)

    # That test has no power until pulls outnumber entries, so look along one more direction too.
    # Its bound is so generous that taking the smaller p-value leaves the level as it was.
    strength = divide(jnp.abs(towards @ unexplained), root(towards @ towards))
    directional = norm_p_value(strength, score.shape, rank)
    leftover = (degrees > 0) * jnp.stack([unexplained @ unexplained, degrees])
    return jnp.where(degrees > 0, jnp.minimum(overall, directional), 1), leftover


def _next_direction(problem: Problem, score: Float[Array, "rows columns"]) -> Array:
    """The rank-one step that gains most, if the covariance is a Kronecker product."""
    rows, columns = (
        solve_triangular(factor, identity_like(factor), lower=True)
        for factor in kronecker_factors(problem)
    )
    left, _, right = jnp.linalg.svd(rows @ score @ columns.T, full_matrices=False)
    return jnp.outer(left[:, 0] @ rows, right[0] @ columns)


class Sample(NamedTuple):
    """An arm's problem and the covariance of its score, for contexts divided by `scales`."""

    problem: Problem
    covariance: Float[Array, "entries entries"]
    scales: Float[Array, "rows columns"]

    def in_units_of(self, scales: Float[Array, "rows columns"]) -> "Sample":
        """The same sample with other scales."""
        factors = self.scales / scales
        covariance = self.covariance * jnp.outer(factors, factors)
        return Sample(self.problem.rescaled(factors), covariance, scales)


def discrepancy(
    first: Sample, second: Sample, rank: Int32[Array, ""], bound: int
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """Wald's statistic for two arms' difference, and its degrees of freedom.

    Both arms are fitted in the tangent space of their pooled fit, which for equal arms is nearly
    independent of the difference. Their own tangent spaces would chase their own noise.
    """
    scales = jnp.sqrt(first.scales) * jnp.sqrt(second.scales)
    first, second = first.in_units_of(scales), second.in_units_of(scales)
    errors = [divide(jnp.trace(x.covariance), jnp.trace(x.problem.gram)) for x in (first, second)]
    share = divide(errors[1], sum(errors))
    pooled = jax.tree.map(lambda a, b: share * a + (1 - share) * b, first.problem, second.problem)
    pooled = pooled._replace(sizes=jnp.maximum(first.problem.sizes, second.problem.sizes))
    matrix, _ = alternating_least_squares(pooled, first_directions(pooled)[:, :bound], rank)
    seen = local_geometry(pooled, matrix, rank, bound).tangent.seen

    # In this basis the arms' shares of the pooled Hessian are diagonal, and sum to 1.
    held, vectors = jnp.linalg.eigh(share * seen @ first.problem.gram @ seen.T)
    basis = vectors.T @ seen
    lengths = jnp.sum((basis * pooled.sizes.ravel()) ** 2, axis=1)
    both = jnp.minimum(held, 1 - held) > 4 * eigenvalue_rounding(pooled, 0) * lengths
    both &= lengths > 1 / (2 * matrix.size)  # not one of the zero rows
    # An arm's step from the pooled fit is its score divided by its Hessian. Multiplying both steps
    # by the product of the two Hessians leaves the statistic as it is, and avoids dividing by 0.
    one, other = (both * x for x in (share * (1 - held), (1 - share) * held))
    one, other = one[:, None] * basis, other[:, None] * basis
    gap = one @ first.problem.score(matrix).ravel() - other @ second.problem.score(matrix).ravel()
    covariance = one @ first.covariance @ one.T + other @ second.covariance @ other.T
    return gap @ solve_positive(covariance, gap), jnp.sum(both, dtype=gap.dtype)
