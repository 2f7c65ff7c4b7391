"""From a debiased mean to a low-rank estimate and its variance, for isotropic contexts."""

import math
from dataclasses import replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int32

from ..._core.arrays import namespace
from ..._core.loops import fixed, for_each
from ..._core.pytree import pytree, select
from ..._core.status import Status, flag
from ..._numerics.factors import Factors
from ..._numerics.linalg import divide, root
from ..._numerics.rank import TEST_LEVEL, Kept, kept_beyond, noise_to_signal, rank_p_value
from ..._numerics.sides import capped, is_tensor, raised, ranked_sides, unfolded
from ..._numerics.spectral import (
    Decomposition,
    Subspaces,
    decompose,
    leading_subspaces,
    tangent_dimension,
)
from ..._numerics.tucker import TangentSpace, Tucker, nearest
from ..._numerics.whitening import Whitening, unchanged
from .._base import MIN_EFFECTIVE, MIN_PULLS, Evidence, Fit

FORMS = ("tangent", "published")

MAX_NOISE_TO_SIGNAL = 0.35
"""Beyond this tau sqrt(d1 + d2) / (least singular value kept), the projection's bias shows."""

MAX_LEARNER_ERROR = 0.2
"""A learner this far from the estimate, relative to its size and beyond noise, is still lost."""

MAX_LAG = 0.1
"""Of the residuals' variance. Twice the learner's share along a target is missing from its own."""


class Debiased(NamedTuple):
    """An arm's unbiased mean, and the covariance of its error.

    The covariance is tau^2 I, plus `span_excess` in the coordinates (basis, intercept), plus
    `entry_excess` on the diagonal.
    """

    mean: Float[Array, "rows columns"]
    intercept: Float[Array, ""]
    tau_squared: Float[Array, ""]
    realised: Float[Array, ""]
    """The tau^2 of this very sample, which sets how large noise alone makes singular values."""
    basis: Float[Array, "span rows columns"]
    span_excess: Float[Array, "span+1 span+1"]
    entry_excess: Float[Array, "rows columns"]
    declared: Float[Array, "forms targets"]
    pulls: Float[Array, ""]
    effective_observations: Float[Array, ""]
    valid: Bool[Array, ""]


@pytree
class Projection:
    """The `Fit` of `paper` and `streaming`. It is held in whitened coordinates."""

    matrix: Float[Array, "rows columns"]
    evidence: Evidence
    debiased: Debiased
    subspaces: Subspaces | TangentSpace
    whitening: Whitening
    kept: Kept
    mean_square: Float[Array, ""]
    """Of the mean's part outside the tangent space, in units of its noise."""
    lag: Float[Array, "rows columns"]
    """The learner's error, over the residuals' standard deviation."""
    targets: Float[Array, "targets rows columns"] | None

    def keeping(self, kept: Kept) -> Self:
        """The fit that keeps so much of what lies beyond the rank."""
        mean = self.debiased.mean
        cut = self.subspaces.core(mean)
        matrix = self.whitening.restore(cut + kept.share * (mean - cut))
        return replace(self, matrix=matrix, kept=kept)

    def doubts(self, targets: Float[Array, "*stack rows columns"]) -> Int32[Array, "*stack"]:
        """The finding about each target along which the learner is far enough off to matter."""
        xp, tangents = namespace(self), self.subspaces.tangent(self.whitening.target(targets))
        squares = xp.sum(tangents**2, axis=tuple(range(-self.lag.ndim, 0)))
        share = divide(xp.tensordot(tangents, self.lag, self.lag.ndim) ** 2, squares)
        return flag(Status.NOT_CONVERGED, share > MAX_LAG)

    def softened(self) -> Self:
        """With the share of the part outside the tangent space that is not noise."""
        kept = select(self.evidence.status & Status.RANK_TOO_LOW, Kept(0.0, 0.0, 0.0), self.kept)
        return self.keeping(kept.softened(self.mean_square))

    def unassuming(self) -> Self:
        """With all of that part."""
        one = 0 * self.kept.share + 1
        return self.keeping(Kept(one, one, 0 * one))

    def intercept(self) -> tuple[Float[Array, ""], Float[Array, ""]]:
        value = self.debiased.intercept - (self.matrix * self.whitening.mean).sum()
        return value, self.score_variance(0 * self.whitening.mean)

    def score_variance(self, context: Float[Array, "rows columns"]) -> Float[Array, ""]:
        """The variance of <matrix, context> plus the intercept."""
        return self._variance(context - self.whitening.mean, 1, "tangent")

    def variance(self, target: Float[Array, "rows columns"], form: str) -> Float[Array, ""]:
        return self._variance(target, 0, form)

    def declared_variances(self, form: str) -> Float[Array, " targets"]:
        # The sums know only each target's tangent part, so the rest is as for any other target.
        cut = replace(self, kept=Kept(*(0 * part for part in self.kept)))
        rest = for_each(lambda x: self.variance(x, form) - cut.variance(x, form), self.targets)
        return self.debiased.declared[FORMS.index(form)] + rest

    def entry_variances(self) -> Float[Array, "rows columns"]:
        debiased, space = self.debiased, self.subspaces
        squares = _matrix_squares if isinstance(space, Subspaces) else _tensor_squares
        followed, beyond, excess = squares(self, space)
        along = self.whitening.restore(self._followed(debiased.basis, "tangent"))
        span = namespace(self).einsum(
            "k...,kl,l...->...", along, debiased.span_excess[:-1, :-1], along
        )
        return self._combine(followed + self.kept.second_order * beyond, span, excess)

    def discrepancy(self, other: Self) -> tuple[Float[Array, ""], Float[Array, ""]]:
        """The squared length of the means' difference, in the tangent space of their pooled mean.

        For equal arms the pooled mean is independent of the difference, so the law holds however
        poor the subspaces are. The arms' own subspaces would chase their own noise. So does the
        basis of the span, which is why the covariance only sets a scale and is not inverted.
        """
        xp, first, second = namespace(self), self.debiased, other.debiased
        total = first.tau_squared + second.tau_squared
        pooled = first.mean + divide(first.tau_squared, total) * (second.mean - first.mean)
        rank = xp.maximum(self.evidence.rank, other.evidence.rank)
        if isinstance(self.subspaces, Subspaces):
            subspaces = leading_subspaces(pooled, decompose(pooled), rank)
        else:
            subspaces = nearest(
                pooled, rank, tuple(map(len, self.subspaces.directions))
            ).subspaces()
        gap = subspaces.tangent(divide(first.mean - second.mean, root(total)))

        leverages = 1 - subspaces.outside()
        span = divide(first.span_excess + second.span_excess, total)
        entries = divide(first.entry_excess + second.entry_excess, total)
        found = _as_chi_squared(gap, subspaces.tangent(first.basis), span, entries, leverages)
        return found[0], found[1]

    def as_chi_squared(self, error: Float[Array, "rows columns"]) -> Float[Array, "2"]:
        """For an error like the mean's, over tau: its tangent part's statistic and degrees."""
        debiased, tangent = self.debiased, self.subspaces.tangent
        leverages = 1 - self.subspaces.outside()
        span, entry = (
            x / debiased.tau_squared for x in (debiased.span_excess, debiased.entry_excess)
        )
        return _as_chi_squared(tangent(error), tangent(debiased.basis), span, entry, leverages)

    def _followed(self, errors: Float[Array, "... rows columns"], form: str) -> Array:
        """What the estimate keeps of the mean's errors, as its variance counts them."""
        normal = errors - self.subspaces.tangent(errors)
        return self.subspaces.tangent(errors, form) + self.kept.deviation * normal

    def _variance(self, target: Array, intercept: int, form: str) -> Float[Array, ""]:
        xp, debiased = namespace(self, target), self.debiased
        target = self.whitening.target(target)
        tangent = self._followed(target, form)
        beyond = xp.sum((target - self.subspaces.tangent(target)) ** 2)
        along = xp.append(xp.tensordot(debiased.basis, tangent, tangent.ndim), intercept)
        return self._combine(
            xp.sum(tangent**2) + self.kept.second_order * beyond,
            along @ debiased.span_excess @ along,
            xp.sum(tangent**2 * debiased.entry_excess),
        )

    def _combine(
        self, squared_norm: ArrayLike, span_excess: Array, entry_excess: ArrayLike
    ) -> Array:
        variance = self.debiased.tau_squared * squared_norm + span_excess
        # The entries' excess is a noisy difference, so it may not take more than half away.
        return variance + namespace(variance).maximum(entry_excess, -variance / 2)


def _matrix_squares(fit: Projection, space: Any) -> tuple[Any, Any, Any]:
    """For each entry's target: the squared length of what the estimate follows of it, that of its
    part outside the tangent space, and the first again with the entries' excess for weights."""
    xp, (_, rows, columns) = namespace(fit), fit.whitening
    # An entry's target is a b', whose tangent is (P_U a) b' + (a - P_U a) (P_V b)'.
    inside, across = space.left @ rows, space.right @ columns
    outside = rows - inside
    beyond = xp.outer(xp.sum(outside**2, axis=0), xp.sum((columns - across) ** 2, axis=0))
    across += fit.kept.deviation * (columns - across)
    pairs = [
        (inside**2, columns**2),
        (2 * inside * outside, columns * across),
        (outside**2, across**2),
    ]
    followed = sum(xp.outer(a.sum(axis=0), b.sum(axis=0)) for a, b in pairs)
    return followed, beyond, sum(a.T @ fit.debiased.entry_excess @ b for a, b in pairs)


def _tensor_squares(fit: Projection, space: Any) -> tuple[Any, Any, Any]:
    """The same, from the tangent basis E. The estimate follows s T + (1 - s) E'E T of a target."""
    xp, s, excess = namespace(fit), fit.kept.deviation, fit.debiased.entry_excess
    squared = Whitening(*(x**2 for x in fit.whitening))
    along, weighted = fit.whitening.restore(space.basis), space.basis * excess
    tangent = xp.sum(along**2, axis=0)
    beyond = xp.maximum(squared.restore(xp.ones_like(excess)) - tangent, 0)
    inner = xp.tensordot(unfolded(weighted, 0) @ unfolded(space.basis, 0).T, along, 1)
    mixed = xp.sum(along * (2 * s * fit.whitening.restore(weighted) + (1 - s) * inner), axis=0)
    return tangent + s**2 * beyond, beyond, s**2 * squared.restore(excess) + (1 - s) * mixed


def _as_chi_squared(
    part: Array, basis: Array, span_excess: Array, entry_excess: Array, leverages: Array
) -> Float[Array, "2"]:
    """An error's part in a subspace, given the basis's part there. All is in units of tau.

    `leverages` is the diagonal of the subspace's projector.
    """
    xp = namespace(part)
    flat = unfolded(basis, 0)
    span = span_excess[:-1, :-1] @ (flat @ flat.T)
    entries = entry_excess * leverages
    excess = xp.trace(span) + xp.sum(entries)
    trace = xp.sum(leverages) + excess
    spread = trace + excess + xp.trace(span @ span) + xp.sum(entries**2)
    # This is Satterthwaite's approximation, for a squared length of that mean and variance.
    scale = xp.where((trace > 0) & (spread > 0), divide(trace, spread), 0)
    return scale * xp.stack([xp.sum(part**2), trace])


def project(
    debiased: Debiased,
    learner: Factors | Tucker | None,
    whitening: Whitening,
    rank: Any,
    targets: Float[Array, "targets rows columns"] | None = None,
    published: bool = False,
    dtype: Any = None,
) -> Projection:
    """Keep the mean's leading directions: `rank` of them, or those that stand above the noise.

    The `published` method cuts off the rest however weak they are, and can only warn of that.
    `dtype` is that in which the sums were kept, if they have been widened since.
    """
    xp, mean, shape = namespace(debiased), debiased.mean, debiased.mean.shape
    bound: Any = capped(shape, shape) if learner is None else learner.rank
    matrices = [unfolded(mean, side) for side in ranked_sides(shape)]
    decompositions = [decompose(x, full=not is_tensor(shape)) for x in matrices]
    # No interval may be narrower than the rounding of its own centre.
    rounding = 4 * float(np.finfo(dtype or mean.dtype).eps) * decompositions[0].values[0]
    tau_squared, unit = (x + rounding**2 for x in (debiased.tau_squared, debiased.realised))

    def by_side(function: Any, rank: Any) -> Any:
        found = map(function, ranked_sides(shape), decompositions, xp.ravel(rank))
        return xp.stack([*found]).reshape(np.shape(bound))

    def last(side: int, x: Decomposition, rank: Any) -> Any:
        return divide((x.left[:, rank - 1] @ matrices[side] @ x.right[:, rank - 1]) ** 2, unit)

    def following(side: int, x: Decomposition, rank: Any) -> Any:
        """The next direction's strength. Along other arms' matrices the noise may be larger."""
        place = xp.minimum(rank, len(x.values) - 1)
        along = unfolded(debiased.basis, side, 1) @ x.right[:, place] @ x.left[:, place]
        noise = unit + xp.maximum(along @ debiased.span_excess[:-1, :-1] @ along, 0)
        return divide(x.values[place] ** 2, fixed(noise))

    def p_values(rank: Any) -> Any:
        return rank_p_value(by_side(following, rank), shape, rank)

    if rank is None:
        ranks = xp.asarray([np.minimum(r + 1, bound) for r in range(np.max(bound))], xp.int32)
        accepted = (for_each(p_values, ranks) >= TEST_LEVEL) | (ranks == np.array(bound))
        rank = raised(xp.argmax(accepted, axis=0) + 1, bound).astype(xp.int32)
    rank = xp.broadcast_to(xp.asarray(rank), np.shape(bound))
    p_value = xp.min(p_values(rank))
    if is_tensor(shape):
        subspaces = nearest(mean, rank, bound).subspaces()
    else:
        subspaces = leading_subspaces(mean, decompositions[0], rank)
    cut, refuted = subspaces.core(mean), p_value < TEST_LEVEL
    weakest = by_side(last, rank)
    kept, noise = kept_beyond(weakest, refuted, shape, rank), noise_to_signal(weakest, shape, rank)
    kept = jax.tree.map(xp.zeros_like, kept) if published else kept

    allowance = 2 * tangent_dimension(shape, bound) * tau_squared
    allowance += MAX_LEARNER_ERROR**2 * xp.sum(cut**2)
    lag = 0 * cut if learner is None else learner.matrix - cut
    distance = xp.sum(lag**2)
    # A direction that noise could have made is no guide to where the learner should be.
    lost = (distance > allowance) & ~refuted & (kept.share < 1)
    diverged = ~xp.isfinite(distance + tau_squared + xp.sum(mean))
    uninformed = (debiased.pulls < MIN_PULLS) | (debiased.tau_squared == 0)
    doubts = (
        flag(Status.FEW_OBSERVATIONS, debiased.effective_observations < MIN_EFFECTIVE)
        | flag(Status.WEAK_SIGNAL, (noise > MAX_NOISE_TO_SIGNAL) & published)
        | flag(Status.RANK_TOO_LOW, refuted)
        | flag(Status.NOT_CONVERGED, lost)
    )
    status = xp.select(
        [diverged, uninformed], [*map(int, (Status.DIVERGED, Status.NO_INFORMATION))], doubts
    )
    status = status.astype(xp.int32) | flag(Status.INVALID_SETTING, ~debiased.valid)
    normal, basis = (x - subspaces.tangent(x) for x in (mean, debiased.basis))
    excesses = divide(debiased.span_excess, unit), divide(debiased.entry_excess, unit)
    leftover = _as_chi_squared(divide(normal, root(unit)), basis, *excesses, subspaces.outside())
    effective = debiased.effective_observations
    fit = Projection(
        cut,
        fixed(Evidence(status, rank, effective, noise, p_value, kept.share)),
        debiased._replace(tau_squared=tau_squared),
        subspaces,
        whitening,
        kept,
        divide(*leftover) * (tangent_dimension(shape, rank) < math.prod(shape)),
        fixed(divide(lag, root(tau_squared * effective))),
        targets,
    )
    return fit.keeping(kept)


def cut_to_rank(
    mean: Float[Array, "rows columns"],
    variance: Float[Array, ""],
    observations: Float[Array, ""],
    rank: Int32[Array, ""] | None,
) -> Fit:
    """A whole `Fit` from an unbiased estimate whose entries have independent errors of one size.

    It keeps what lies beyond the rank while the signal is weak or the rank is refuted, and it has
    the variances to match, and `rank="soft"`.

    Args:
        mean: The estimate, of full rank.
        variance: That of each of its entries.
        observations: The effective number of rounds behind it.
        rank: What `Estimator.fit` was given.

    Examples:
        >>> mean = jnp.array([[2.0, 0.0], [0.0, 0.1]])
        >>> print(jb.estimators.cut_to_rank(mean, 0.01, 100.0, 1).matrix.round(1) + 0)
        [[2. 0.]
         [0. 0.]]
    """
    variance, observations = (jnp.asarray(x, mean.dtype) for x in (variance, observations))
    debiased = Debiased(
        mean=mean,
        intercept=jnp.zeros_like(variance),
        tau_squared=variance,
        realised=variance,
        basis=jnp.zeros((0, *mean.shape), mean.dtype),
        span_excess=jnp.zeros((1, 1), mean.dtype),
        entry_excess=jnp.zeros_like(mean),
        declared=jnp.zeros((len(FORMS), 0), mean.dtype),
        pulls=observations,
        effective_observations=observations,
        valid=jnp.bool_(True),
    )
    return project(debiased, None, unchanged(mean), rank)
