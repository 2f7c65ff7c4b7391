"""From an arm's running sums to its `Fit`, over NumPy's arrays or JAX's."""

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np
from jaxtyping import Array, Float

from ..._core.arrays import namespace
from ..._core.loops import fixed, in_turn, repeat
from ..._core.pytree import pytree, take
from ..._core.status import Status, flag
from ..._likelihood.fit import Estimated, Solution, sandwich, solve
from ..._likelihood.frame import Form, Layout, Point, plain_point
from ..._links import IDENTITY, Link
from ..._numerics.linalg import divide, root
from ..._numerics.sides import Ranked
from ..._numerics.trend import as_chi_squared, half_life_for
from .._base import MIN_PULLS, Evidence, likelihood_evidence
from .epoch import Arm
from .selection import selection_factor, winners_curse
from .sums import Habits, Sums, as_sample, centred, expand, moved, unguessed

MAX_UNEVENNESS = 2.0
"""Beyond this, what is kept outside the coordinates rests on a poor guess at H."""

MOVES_IN_STEP = 16
"""The errors of so many moves may point the same way. It is how many epochs make a run six times
as long, after which the earlier ones no longer count."""

POWER_STEPS = 20
"""They bring out an eigenvalue that is half as large again as the rest."""


@pytree
class NewtonFit:
    """The `Fit` of `newton`."""

    estimated: Estimated
    evidence: Evidence
    targets: Float[Array, "targets rows columns"] | None = None

    @property
    def matrix(self) -> Float[Array, "rows columns"]:
        return self.estimated.matrix

    def variances(
        self, targets: Float[Array, "n rows columns"] | None, terms: Array | None, form: str
    ) -> Float[Array, " n"]:
        """Of each <matrix, target> + coefficients' terms. What is None counts as zero."""
        if form != "tangent":
            raise ValueError(f"This method has no variance={form!r}: leave that argument out.")
        xp, layout = namespace(self), self.estimated.layout
        count, dtype = len(terms if targets is None else targets), self.estimated.covariance.dtype  # pyright: ignore[reportArgumentType]
        return self.estimated.variances(
            xp.zeros((count, *layout.shape), dtype) if targets is None else targets,
            xp.zeros((count, layout.terms), dtype) if terms is None else terms,
        )

    def declared_variances(self, form: str) -> Float[Array, " targets"]:
        return self.variances(self.targets, None, form)

    def entry_variances(self) -> Float[Array, "rows columns"]:
        return self.estimated.entry_variances()

    def discrepancy(self, other: Self) -> tuple[Float[Array, ""], Float[Array, ""]]:
        return self.estimated.discrepancy(other.estimated)


def fit_arm(
    layout: Layout,
    link: Link,
    bound: Ranked,
    arms: Arm,
    every: Sums,
    arm: Any,
    rank: Any,
    soft: bool,
    steady: bool,
    dtype: Any,
) -> NewtonFit:
    """One arm's estimate at a rank, or at the first that fits if `rank` is None.

    If `steady`, the matrix is taken not to move. `dtype` is that in which the sums were kept.
    """
    xp, eps = namespace(every), float(np.finfo(dtype).eps)
    point, sums = centred(layout, take(arms.point, arm), take(every, arm))
    sums = unguessed(layout, point.frame, sums)
    sums = sums._replace(residual=xp.maximum(sums.residual, 4 * eps * sums.surprise))
    learnt = layout.parameters(bound)
    # The slope of Firth's penalty, for leverages that are in proportion to w v.
    firth = divide(learnt * sums.dispersion(learnt), sums.mass) * layout.scatter(sums.skew)
    meat = sums.meat_at(layout, sums.noise(learnt if link is IDENTITY else 0))
    sample = as_sample(layout, point, sums._replace(score=sums.score - firth), meat)
    ranks = (1, bound) if rank is None else (rank, rank)
    caution = 1 if layout.whole else _unevenness(layout, fixed(sums))
    solution = solve(sample, *ranks, bound, 8 * layout.size**0.5 * eps, caution)

    # An average of matrices that move has a higher rank than any of them.
    kept = solution.kept(soft, assumed=soft or steady)
    there, _ = moved(layout, link, point, sums, solution.position(kept))
    there = there._replace(residual=xp.maximum(there.residual, 4 * eps * sums.surprise))
    parameters = solution.parameters(kept)
    noise = there.noise(parameters if link is IDENTITY else 0)
    estimated = sandwich(solution, kept, there.meat_at(layout, noise), bound)
    if link is not IDENTITY:
        # The sums take each mean to be linear in its score, and leave out v' d^2 / 2.
        bend = there.mean_stray * solution.bread(kept.share) @ sums.skew
        position = estimated.point.position + layout.scatter(bend)
        estimated = replace(estimated, point=Point(point.frame, position))
    # The stretch is of the learner's error, which is only a part of that of a fuller estimate.
    stretch = selection_factor(layout, bound, arms, every, arm) - 1
    covariance = estimated.covariance * (1 + stretch * xp.minimum(learnt / parameters, 1))
    if layout.intercept:
        # Moving by half, and adding that half to the standard error, covers at either end.
        half, level = winners_curse(sums, parameters) / 2, np.arange(layout.size) == layout.entries
        position = estimated.point.position + layout.scatter(half * level)
        estimated = replace(estimated, point=estimated.point._replace(position=position))
        covariance += half**2 * np.diag(level)

    # A rare event is worth more than a round without one, so events are what must be many.
    rarity = 1 if link is IDENTITY else 4 * divide(sums.mass**2, sums.weight * sums.surprise)
    evidence = likelihood_evidence(solution, kept, sums.effective, xp.minimum(1, rarity))
    finite = xp.isfinite(xp.sum(covariance) + xp.sum(estimated.point.position))
    status = evidence.status | flag(Status.DIVERGED, ~finite)
    status |= flag(Status.WEAK_SIGNAL, (caution > MAX_UNEVENNESS) & (kept.share > 0))
    spread = sums.rewards[1] - divide(sums.rewards[0] ** 2, sums.weight)
    uninformed = (sums.pulls < layout.parameters(solution.rank) + MIN_PULLS) | ~(
        spread > 100 * eps * sums.rewards[1]
    )
    status = xp.where(uninformed, np.int32(Status.NO_INFORMATION), status)
    evidence = evidence._replace(status=status)
    if steady:
        # The learner's first errors in a rare entry are part of what a trend must stand out from.
        meat = there.meat_at(layout, noise, rare=True)
        half_life = _half_life(solution, meat, noise, there, every)
        evidence = evidence.drifting(half_life)
        # A learner that has followed its level leaves no trace of that in its residuals. The other
        # probes, and a learner that guesses part of H, also raise alarms while it is closing in.
        followed = flag(Status.DRIFT, (arms.vigil.alarms[arm, 2] > 0) & ~uninformed & layout.whole)
        evidence = evidence._replace(status=evidence.status | followed)
    return NewtonFit(replace(estimated, covariance=covariance), fixed(evidence))


def _half_life(solution: Solution, meat: Form, noise: Any, own: Sums, every: Sums) -> Array:
    """From a score test of whether the matrix moves in proportion to the arm's pulls."""
    xp, (mean, square, blur) = namespace(every), divide(own.times, own.mass)
    layout, tangent = solution.sample.expansion.layout, solution.tangent
    # A level that moves has a check of its own.
    entries = np.arange(layout.size) < layout.entries
    score = layout.gather(own.timed - mean * own.score) * entries
    if own.stray is not None:
        # The term v' d^2 / 2 that the sums lack comes from early rounds, and lies along the matrix.
        matrix = layout.gather(solution.cut) * entries
        pull = own.information @ matrix * entries
        excuse = mean * own.stray / 2 * root(divide(matrix @ pull, own.mass))
        score -= pull * divide(xp.clip(matrix @ score, -excuse, excuse), matrix @ pull)
    # With hardly any noise, the learner's own moves must not pass for the matrix's. They can do
    # no more harm than its errors did, and those are small if it has only followed the matrix.
    spread = square - mean**2
    harm = xp.minimum(MOVES_IN_STEP * blur * own.mass, spread * own.surprise)
    covariance = xp.maximum(spread, divide(harm, noise)) * meat.inside * np.outer(entries, entries)
    rounds = xp.sum(every.effective)
    return half_life_for(*as_chi_squared(score, tangent, covariance), rounds, len(every.mass))


def _unevenness(layout: Layout, sums: Sums) -> Float[Array, ""]:
    """About the largest variance that the whitened contexts may have in any direction.

    It is 1 if their covariance is one for the rows times one for the columns. If not, the
    coordinates see their own share of the excess, beyond what sampling would give.
    """
    xp, entries = namespace(sums), slice(layout.entries)
    moments = divide(sums.information[entries, entries], sums.mass)

    def power(_: Any, vector: Any) -> Any:
        return moments @ divide(vector, root(vector @ vector))

    vector = repeat(POWER_STEPS, power, moments.diagonal())
    largest = root(vector @ vector)
    excess = largest - (1 + root(divide(2 * layout.entries, sums.worth))) ** 2
    return 1 + math.prod(layout.shape) / layout.entries * xp.maximum(excess, 0)


def best_fits(
    contexts: Float[np.ndarray, "n rows columns"],
    rewards: Float[np.ndarray, "arms n"],
    rank: Ranked,
) -> tuple[Float[np.ndarray, "arms rows columns"], Float[np.ndarray, " arms"]]:
    """The least-squares matrices of one rank and their intercepts, when every reward is known."""
    first, ones = contexts[0], np.ones(len(contexts))
    layout, zero = Layout(first.shape, first.shape, 1), np.zeros(1)
    point, habits = (
        plain_point(0 * first, zero, first, zero),
        Habits(0, 0, np.zeros(layout.size), 1),
    )

    def fit(rewards: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sums = expand(
            layout, IDENTITY, contexts - first, ones[:, None], rewards, point, habits, ones
        )
        there, sums = centred(layout, point, sums)
        sample = as_sample(layout, there, sums, sums.meat_at(layout, sums.noise(0)))
        found = Point(sample.frame, solve(sample, rank, rank, rank, rounding=1e-9).cut)
        return found.matrix, found.coefficients[0]

    return in_turn(fit, rewards)
