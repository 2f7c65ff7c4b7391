"""Whether the world is as the intervals assume, from the sums in `_online/watch.py`.

A departure is reported if it is beyond chance, and beyond what the learner's own error could cause.
"""

import math
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int32

from .._core.arrays import namespace
from .._core.compilation import eager_on_cpu, precisely
from .._core.status import Status, flag
from .._numerics.linalg import divide, inverse, root
from .._numerics.summation import totals
from .._online.state import State
from .._online.watch import DECAYS, Watched
from ..estimators._debiased.paper import Paper

STANDARD_ERRORS = 3.8
"""Chance goes this far about once in 7,000 tries."""

MIN_ROUNDS = 100

MIN_CORRELATION = 0.05
MIN_BEND = 0.01
"""The share of the residuals' variance that a curve must explain."""


class Verdicts(NamedTuple):
    """The findings by the answers that they spoil, and the measurements behind them."""

    matrix: Int32[Array, " matrices"]
    """These spoil every answer about an arm."""
    level: Int32[Array, " matrices"]
    """These spoil its intercept and its mean reward, and the optimal value."""
    measures: Float[Array, "matrices 3"]
    """The drift, the autocorrelation and the curvature, as in `Diagnosis`."""


def verdicts(state: State) -> Verdicts:
    """Every check on the rewards."""
    pairs, estimator = state.sums.watched, state.estimator
    # Without an intercept the level leaks into the slopes, unless weights centre the contexts.
    uncentred = not (estimator.intercept or isinstance(estimator, Paper))
    # Under a link, or when the items played keep changing, a learner's level can be off for long.
    strays = state.shared or estimator.reward_range[0] > -math.inf
    if not eager_on_cpu():
        return precisely(_verdicts)(totals(jax.lax.stop_gradient(pairs)), uncentred, strays)
    with np.errstate(all="ignore"):  # The sums are few, and NumPy has nothing to compile.
        return _verdicts(totals(jax.device_get(pairs)), uncentred, strays)


def _verdicts(sums: Watched, uncentred: bool, strays: bool) -> Verdicts:
    xp = namespace(sums)
    rounds, errors = xp.sum(sums.bend[:, 0, 0]), xp.sum(sums.slope[0, :, -1])
    # An estimator that knows its own error is one whose learner closes in on the truth.
    closes_in, arms = errors > 0, len(sums.bend)
    correlations, dependent = _dependence(sums.runs, rounds, divide(errors, rounds), strays)
    # Runs of like residuals look like a trend, but with contexts that vary they leave slopes alone.
    spoils_slopes = dependent[0] & (dependent[1] | uncentred)
    inflation = root(divide(1 + correlations[0], xp.maximum(1 - correlations[0], 0.01)))
    slope = _slope_drift(sums, closes_in) / xp.where(spoils_slopes, inflation, 1)
    level = _level_drift(sums.level) / xp.where(dependent[0], inflation, 1)
    curvature, curved = _bend(sums.bend, sums.slope[0, :, -1], closes_in & uncentred)
    limit = math.sqrt(STANDARD_ERRORS**2 + 2 * math.log(arms / 2))
    return Verdicts(
        # Under a curve the best slope moves with the policy, and that is no drift.
        flag(Status.DRIFT, (slope > limit) & (curved <= limit))
        | flag(Status.DEPENDENT_ROUNDS, spoils_slopes)
        | flag(Status.NOT_LINEAR, curved > limit),
        flag(Status.DRIFT, level > limit) | flag(Status.DEPENDENT_ROUNDS, dependent[0]),
        xp.stack([xp.maximum(slope, level), xp.full_like(slope, correlations[0]), curvature], 1),
    )


def _trends(sums: Float[Array, "powers series 3"]) -> Float[Array, "windows series"]:
    """By how many standard errors each window's mean exceeds that of all rounds."""
    xp = namespace(sums)
    (count, total, square), (counts, values, squares) = sums[0].T, xp.moveaxis(sums, -1, 0)
    mean, share = divide(total, count), divide(counts[1:-1], count)

    def centred(parts: Array) -> Array:
        """The sum of (weight - its mean)^2 times a term."""
        return parts[2:] - 2 * share * parts[1:-1] + share**2 * parts[0]

    # A window that holds no rare reward would understate its own variance.
    own = centred(squares - 2 * mean * values + mean**2 * counts)
    usual = centred(counts) * (divide(square, count) - mean**2)
    rounding = 100 * xp.finfo(sums.dtype).eps * (squares[2:] + counts[2:] * mean**2)
    error = root(xp.maximum(own, usual) + rounding)
    return xp.where(count >= MIN_ROUNDS, divide(values[1:-1] - share * total, error), 0)


def _level_drift(sums: Float[Array, "powers series 3"]) -> Float[Array, " matrices"]:
    """Of the mean reward, for each arm or for all of them together."""
    xp = namespace(sums)
    strongest = xp.max(xp.abs(_trends(sums)), axis=0)
    return xp.maximum(strongest[0], strongest[1:]) if len(strongest) > 1 else strongest


def _slope_drift(watched: Watched, closes_in: Array) -> Float[Array, " matrices"]:
    """Whether the latest rewards are steeper or flatter in the score than the learner expects.

    A learner's error shrinks with time, whereas its lag behind a moving truth grows. So the gap
    must be beyond zero and no smaller than it was. If the learner may be slow, it must grow.
    """
    xp = namespace(watched)
    sums = xp.concatenate([xp.sum(watched.slope, 1, keepdims=True), watched.slope], axis=1)
    counts, values, squares, pulls, _ = xp.moveaxis(sums, -1, 0)
    error = root(xp.maximum(squares[2:], counts[2:] * divide(squares[0], counts[0])))
    trends, gaps = _trends(sums[..., :3]), values[1:-1]
    beyond = divide(xp.abs(gaps) - pulls[1:-1] * xp.where(gaps < 0, 1, 0.5), error)
    growth = trends * xp.sign(gaps)
    found = xp.where(growth > 0, xp.where(closes_in, beyond, xp.minimum(beyond, growth)), 0)
    strongest = xp.maximum(xp.max(found, axis=0), 0)
    return xp.maximum(strongest[0], strongest[1:])


def _dependence(
    runs: Float[Array, "terms 2"], rounds: Array, errors: Array, strays: bool
) -> tuple[Float[Array, "2"], Bool[Array, "2"]]:
    """For the residuals and for the scores: their autocorrelation, and whether it is real."""
    xp = namespace(runs)
    mean, products, squares = divide(runs[0], rounds), *xp.split(runs[2:], 2)
    variance, lengths = (
        divide(runs[1], rounds) - mean**2,
        1 / (1 - DECAYS.astype(runs.dtype))[:, None],
    )
    products = products - rounds * lengths * mean**2
    correlations = divide(products, rounds * lengths * variance)
    # With rare clicks no two may have come together, and then the squares are far too small.
    real = products > 1.2 * STANDARD_ERRORS * root(xp.maximum(squares, rounds * variance**2))
    # Where contexts are alike, so are the learner's errors.
    excused = errors * xp.maximum(correlations[:, 1:], 0)
    # A stretch of residuals of one sign moves their mean at least as much as their correlation.
    excused = (excused + strays * xp.abs(mean[0])) * xp.array([1, 0], runs.dtype)
    real &= correlations > MIN_CORRELATION / lengths**0.5 + excused
    return xp.clip(xp.max(correlations, axis=0), 0, 1), xp.any(real, 0) & (rounds >= MIN_ROUNDS)


def _bend(
    sums: Float[Array, "matrices 8 8"], errors: Array, tests_level: Array
) -> tuple[Array, Array]:
    """The share of the residuals that follows the score's square and cube, and its standard errors.

    Where a learner has no intercept, a level that it cannot learn counts too.
    """
    xp = namespace(sums)
    rounds = sums[:, 0, 0]
    means = divide(sums, rounds[:, None, None])
    moments, products, meat = means[:, :4, :4], means[:, 0, 4:], means[:, 4:, 4:]
    free = xp.stack([~tests_level, True, False, False])
    both, tested = xp.outer(free, free), ~free

    def solved(matrices: Array, kept: Array, unit: Array | float) -> Array:
        ridge = 1e-4 * unit * xp.eye(4, dtype=sums.dtype) * xp.maximum(moments, 1)
        return (inverse if xp is not np else _pseudoinverse)(
            xp.where(kept, matrices + ridge, xp.eye(4, dtype=sums.dtype))
        ) * kept

    probes = (xp.eye(4, dtype=sums.dtype) - moments @ solved(moments, both, 1)) * tested[:, None]
    scores, noise = xp.einsum("aij,aj->ai", probes, products), meat[:, :1, :1]
    usual, own = (
        xp.einsum(
            "ai,aij,aj->a",
            scores,
            solved(probes @ x @ probes.mT, xp.outer(tested, tested), noise),
            scores,
        )
        for x in (noise * moments, meat)
    )
    # An arm is played where its learner errs upwards, which bends the residuals and lowers them.
    excused = divide(errors, rounds) * xp.where(tests_level, 0.4, 0.1)
    large = (usual > MIN_BEND + excused) & (rounds >= MIN_ROUNDS)
    return usual, xp.where(large, root(rounds * xp.minimum(usual, own) - 5), 0)


def _pseudoinverse(matrices: Any) -> Any:
    return np.linalg.pinv(np.nan_to_num(matrices, posinf=0, neginf=0), 0.0, hermitian=True)
