"""Two chi-squared tests on least-squares problems. Both call LAPACK: run them inside `in_turn`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import gammaincc
from jaxtyping import Array, Float, Int32

from .._linalg import divide, regularise
from ._gram_moments import Problem
from ._gram_solver import (
    Directions,
    Minimum,
    alternate,
    eigenvalue_rounding,
    examine,
    first_directions,
    solve_positive,
)


def rank_p_value(
    problem: Problem,
    minimum: Minimum,
    everything: Directions,
    covariance: Float[Array, "entries entries"],
) -> Float[Array, ""]:
    """The p-value of a minimum's rank, against a matrix of any rank.

    If the rank is right, the score is noise of this covariance. Whiten it and take out what a step
    along the tangent space could explain: its squared length is chi-squared on what is left.
    """
    seen = everything.seen
    factor = jnp.linalg.cholesky(regularise(seen @ covariance @ seen.T))
    whitening = solve_triangular(factor, seen, lower=True)
    score = whitening @ problem.score(minimum.matrix).ravel()
    effects = whitening @ (problem.gram @ minimum.tangent.seen.T)
    unexplained = score - effects @ solve_positive(effects.T @ effects, effects.T @ score)
    degrees = (everything.count - minimum.tangent.count).astype(score.dtype)
    return jnp.where(degrees > 0, gammaincc(degrees / 2, jnp.sum(unexplained**2) / 2), 1)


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
    matrix, _ = alternate(pooled, first_directions(pooled)[:, :bound], rank)
    seen = examine(pooled, matrix, rank, bound).tangent.seen

    # In this basis the arms' shares of the pooled Hessian are diagonal, and sum to 1.
    held, vectors = jnp.linalg.eigh(share * seen @ first.problem.gram @ seen.T)
    basis = vectors.T @ seen
    lengths = jnp.sum((basis * pooled.sizes.ravel()) ** 2, axis=1)
    both = jnp.minimum(held, 1 - held) > 4 * eigenvalue_rounding(pooled, 0) * lengths
    both &= lengths > 1 / (2 * matrix.size)  # not one of the zero rows
    # Each arm's step from the pooled fit is its score over its Hessian. These clear the fractions.
    one, other = (both * x for x in (share * (1 - held), (1 - share) * held))
    one, other = one[:, None] * basis, other[:, None] * basis
    gap = one @ first.problem.score(matrix).ravel() - other @ second.problem.score(matrix).ravel()
    covariance = one @ first.covariance @ one.T + other @ second.covariance @ other.T
    return gap @ solve_positive(covariance, gap), jnp.sum(both, dtype=gap.dtype)
