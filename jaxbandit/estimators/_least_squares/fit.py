"""From an arm's moments to its estimate, its sandwich variance and a test of its rank."""

from dataclasses import field, replace
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.scipy.linalg import block_diag
from jaxtyping import Array, Bool, Float, Int32

from ..._core.pytree import STATIC, pytree
from ..._core.status import Status
from ..._numerics.lapack import inverse, unbatched
from ..._numerics.leftover import posterior
from ..._numerics.linalg import divide, identity_like, root
from ..._numerics.spectral import decompose, leading_subspaces
from .._base import MIN_PULLS, Evidence
from .doubts import TEST_LEVEL, doubts
from .moments import Frame, Moments, Problem, least_squares_problem
from .solver import (
    Directions,
    Minimum,
    alternating_least_squares,
    first_directions,
    kronecker_factors,
    local_geometry,
    split_directions,
    whitened_svd,
    with_derivatives,
)
from .statistics import Sample, discrepancy, rank_p_value


@pytree
class GramFit:
    """The `Fit` of `gram`. All but `matrix` and `targets` is in the frame's coordinates."""

    matrix: Float[Array, "rows columns"]
    evidence: Evidence
    frame: Frame
    basis: Float[Array, "parameters+1 entries+2"]
    """For rows z = (vec X, y, 1), the inverse Hessian is basis' basis. The intercept comes last."""
    covariance: Float[Array, "parameters+1 parameters+1"]
    """Of the estimate's coordinates in that basis. Infinite with no rounds to spare for it."""
    tangent: Directions
    weight: Float[Array, ""]
    """The sum of the weights."""
    sample: Sample
    bound: int = field(metadata=STATIC)
    leftover: Float[Array, "2"]
    softness: Float[Array, "entries entries"] | None = None
    """The covariance that a soft estimate's part beyond the rank adds."""
    targets: Float[Array, "targets rows columns"] | None = None

    def softened(self) -> Self:
        """With what the data support of the part beyond the rank, in whitened rows and columns."""
        problem, matrix = self.sample.problem, self.matrix * self.frame.scales
        rows, columns = unbatched(kronecker_factors, problem)
        white = rows.T @ matrix @ columns
        left, right = leading_subspaces(white, decompose(white), self.evidence.rank)
        sides = (inverse(x).T @ (identity_like(p) - p) for x, p in ((rows, left), (columns, right)))
        # Each direction that was cut, with the step along the tangent that best makes up for it.
        moves, basis = jnp.kron(*sides), self.basis[:, :-2]
        moves -= basis.T @ (basis @ problem.gram @ moves)
        information, meat = (moves.T @ x @ moves for x in (problem.gram, self.sample.covariance))
        beyond = problem.score(matrix).ravel() @ moves
        step, spread = posterior(beyond, information, meat, inverse)
        matrix += (moves @ step).reshape(matrix.shape)
        return replace(self, matrix=matrix / self.frame.scales, softness=moves @ spread @ moves.T)

    def intercept(self) -> tuple[Float[Array, ""], Float[Array, ""]]:
        return self.frame.intercept(self.matrix), self.score_variance(jnp.zeros_like(self.matrix))

    def score_variance(self, context: Float[Array, "rows columns"]) -> Float[Array, ""]:
        """The variance of <matrix, context> plus the intercept."""
        return self._variance(context - self.frame.mean, 1)

    def variance(self, target: Float[Array, "rows columns"], form: str) -> Float[Array, ""]:
        if form != "tangent":
            raise ValueError(f'method="gram" has no variance={form!r}: leave that argument out.')
        return self._variance(target, 0)

    def declared_variances(self, form: str) -> Float[Array, " targets"]:
        return jax.vmap(partial(self.variance, form=form))(self.targets)  # pyright: ignore[reportArgumentType]

    def entry_variances(self) -> Float[Array, "rows columns"]:
        unreachable = self._unreachable().ravel()
        variances = self._combine(self.basis[:, :-2], self.tangent, unreachable)
        variances += 0 if self.softness is None else jnp.diag(self.softness)
        return variances.reshape(self.matrix.shape) / self.frame.scales**2

    def discrepancy(self, other: Self) -> tuple[Float[Array, ""], Float[Array, ""]]:
        rank = jnp.maximum(self.evidence.rank, other.evidence.rank)
        return unbatched(partial(discrepancy, bound=self.bound), self.sample, other.sample, rank)

    def residuals_and_features(
        self, contexts: Float[Array, "block rows columns"], rewards: Float[Array, " block"]
    ) -> tuple[Float[Array, " block"], Float[Array, "block parameters+1"]]:
        """For rounds in the fit: e, and features f in which a round's leverage is w |f|^2."""
        rows = self.frame.rows(contexts, rewards)
        residuals = rows[:, -2] - rows[:, :-2] @ (self.matrix * self.frame.scales).ravel()
        return residuals, rows @ self.basis.T / (self.weight + (self.weight == 0)) ** 0.5

    def _variance(self, target: Float[Array, "rows columns"], intercept: int) -> Float[Array, ""]:
        scaled = jnp.ravel(target / self.frame.scales)
        along = self.basis[:, :-2] @ scaled + intercept * self.basis[:, -1]
        tangent = Directions(*(part @ scaled for part in self.tangent))
        variance = self._combine(along, tangent, jnp.any(self._unreachable() & (target != 0)))
        return variance if self.softness is None else variance + scaled @ self.softness @ scaled

    def _combine(self, along: Array, tangent: Directions, unreachable: Array) -> Array:
        """The variances of targets, from their coordinates on the leading axis."""
        seen, unseen = (jnp.sum(part**2, axis=0) for part in tangent)
        finite = jnp.isfinite(self.covariance)
        variances = jnp.sum(along * (jnp.where(finite, self.covariance, 0) @ along), axis=0)
        return jnp.where((unseen > seen) | unreachable | ~jnp.all(finite), jnp.inf, variances)

    def _unreachable(self) -> Bool[Array, "rows columns"]:
        """The entries whose whole row and whole column are constant.

        No tangent direction moves such an entry, so its variance would come out as 0, although
        the data say nothing about it.
        """
        varying = self.frame.varying
        return ~jnp.any(varying, axis=1, keepdims=True) & ~jnp.any(varying, axis=0)


class Meat(NamedTuple):
    """The covariance of the weighted mean of e z, in the frame's coordinates."""

    per_noise: Float[Array, "entries+2 entries+2"]
    """For noise of variance 1."""
    measured: Float[Array, "entries+2 entries+2"] | None
    """From the rounds' own residuals, if they are at hand."""

    def at(self, problem: Problem, matrix: Array, basis: Float[Array, "size entries+2"]) -> Array:
        """The covariance at a fit, plus that of the rounding in the moments."""
        rounding = jnp.finfo(matrix.dtype).eps ** 2 * jnp.sum((matrix * problem.sizes) ** 2)
        floor = jnp.diag(jnp.pad(problem.sizes.ravel() ** 2, (0, 2)) * rounding)
        if self.measured is not None:
            return self.measured + floor
        # Fitting takes this share of the noise out of the residuals: k / n with equal weights.
        absorbed = jnp.sum(basis @ self.per_noise * basis)
        spare = jnp.maximum(1 - absorbed, divide(1, problem.pulls))
        return divide(problem.loss(matrix), spare) * self.per_noise + floor


class Candidate(NamedTuple):
    """The fit at one rank."""

    rank: Int32[Array, ""]
    minimum: Minimum
    converged: Bool[Array, ""]
    p_value: Float[Array, ""]
    leftover: Float[Array, "2"]


def fit_moments(
    moments: Moments,
    origin: Float[Array, " entries+1"],
    rank: Int32[Array, ""] | int | None,
    *,
    shape: tuple[int, int],
    bound: int,
    intercept: bool,
    arms: int,
    meat: Float[Array, "entries+2 entries+2"] | None = None,
) -> GramFit:
    """One arm's estimate at a rank up to `bound`, or at the first that fits if `rank` is None.

    `meat` is the sum of (w e)^2 z z' over the shifted rows, for noise that varies with the
    context. Without it the noise is taken to be the same in every round.
    """
    problem, frame = least_squares_problem(moments, origin, shape, intercept)
    weight = moments.weighted[-1, -1]
    sandwich_meat = jax.tree.map(
        lambda sums: frame.second_moments(divide(divide(sums, weight), weight)),
        Meat(moments.squared, meat),
    )
    ranks = jnp.asarray([1, bound] if rank is None else [rank, rank], jnp.int32)
    search = partial(_search, bound=bound, intercept=intercept)
    found, weakest = unbatched(search, problem, sandwich_meat, ranks)
    rank, minimum, converged, p_value, leftover = found
    matrix, basis = with_derivatives(problem, minimum, rank)
    basis = _with_intercept(basis, intercept)
    score_covariance = sandwich_meat.at(problem, matrix, basis)
    covariance = basis @ score_covariance @ basis.T

    # The weakest direction's standard error over its strength, on the other methods' scale.
    along = basis[:, :-2] @ weakest.ravel()
    noise_to_signal = divide(
        root(sum(shape) * along @ covariance @ along), jnp.sum(weakest * matrix)
    )
    noise_to_signal = jnp.where(rank < min(shape), noise_to_signal, 0)
    parameters = minimum.tangent.dimension + intercept
    effective = divide(1, sandwich_meat.per_noise[-1, -1])
    findings = doubts(effective, parameters, noise_to_signal, p_value, converged, arms)
    uninformed = (moments.pulls < MIN_PULLS) | ~(problem.square > 0)
    status = jnp.where(uninformed, jnp.int32(Status.NO_INFORMATION), findings)
    return GramFit(
        matrix / frame.scales,
        Evidence(status, rank, effective, noise_to_signal, p_value),
        frame,
        basis,
        jnp.where(moments.pulls >= parameters + MIN_PULLS, covariance, jnp.inf),
        minimum.tangent,
        weight,
        Sample(problem, score_covariance[:-2, :-2], frame.scales),
        bound,
        leftover,
    )


def _with_intercept(basis: Float[Array, "size entries"], intercept: bool) -> Array:
    """Centring has made the intercept's direction orthonormal to the others."""
    return block_diag(basis, jnp.array([[0, intercept]], basis.dtype))


def _search(
    problem: Problem, meat: Meat, ranks: Int32[Array, "2"], bound: int, intercept: bool
) -> tuple[Candidate, Float[Array, "rows columns"]]:
    """The first rank in a range that fits, or else the last; and its weakest direction's target."""
    directions = first_directions(problem)[:, :bound]
    everything = split_directions(problem, identity_like(problem.gram))

    def attempt(rank: Int32[Array, ""]) -> Candidate:
        matrix, converged = alternating_least_squares(problem, directions, rank)
        minimum = local_geometry(problem, matrix, rank, bound)
        covariance = meat.at(problem, matrix, _with_intercept(minimum.tangent.seen, intercept))
        test = rank_p_value(problem, minimum, rank, everything, covariance[:-2, :-2])
        return Candidate(rank, minimum, converged, *test)

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(attempt, ranks[0]))
    found = jax.lax.while_loop(
        lambda last: (last.p_value < TEST_LEVEL) & (last.rank < ranks[1]),
        lambda last: attempt(last.rank + 1),
        blank._replace(rank=ranks[0] - 1),
    )
    left, _, right = whitened_svd(problem, found.minimum.matrix)
    return found, jnp.outer(left[:, found.rank - 1], right[:, found.rank - 1])
