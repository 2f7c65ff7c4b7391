"""Whether the world is as the intervals assume, from the sums in `_online/watch.py`.

A departure is reported if it is beyond chance, and beyond what the learner's own error could cause.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int32

from .._core.status import Status, flag
from .._numerics.linalg import divide, inverse, root
from .._numerics.summation import totals
from .._online.state import State
from .._online.watch import DECAYS, PAIRS, Watched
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
    drift: Float[Array, " matrices"]
    autocorrelation: Float[Array, ""]
    curvature: Float[Array, " matrices"]


def verdicts(state: State) -> Verdicts:
    """Every check on the rewards."""
    sums, estimator = totals(state.sums.watched), state.estimator
    rounds, errors = jnp.sum(sums.bend[:, 0]), jnp.sum(sums.bend[:, -1])
    # An estimator that knows its own error is one whose learner closes in on the truth.
    closes_in, arms = errors > 0, len(sums.bend)
    correlations, dependent = _dependence(sums.runs, rounds, divide(errors, rounds))
    # Runs of like residuals look like a trend, but with contexts that vary they leave slopes alone.
    # Without an intercept they do not, unless the propensities' weights centre the contexts.
    uncentred = not (estimator.intercept or isinstance(estimator, Paper))
    spoils_slopes = dependent[0] & (dependent[1] | uncentred)
    inflation = root(divide(1 + correlations[0], jnp.maximum(1 - correlations[0], 0.01)))
    slope = _slope_drift(sums, closes_in) / jnp.where(spoils_slopes, inflation, 1)
    level = _level_drift(sums.level) / jnp.where(dependent[0], inflation, 1)
    curvature, curved = _bend(sums.bend, closes_in & uncentred)
    limit = root(STANDARD_ERRORS**2 + 2 * jnp.log(arms / 2).astype(slope.dtype))
    return Verdicts(
        # Under a curve the best slope moves with the policy, and that is no drift.
        flag(Status.DRIFT, (slope > limit) & (curved <= limit))
        | flag(Status.DEPENDENT_ROUNDS, spoils_slopes)
        | flag(Status.NOT_LINEAR, curved > limit),
        flag(Status.DRIFT, level > limit) | flag(Status.DEPENDENT_ROUNDS, dependent[0]),
        jnp.maximum(slope, level),
        correlations[0],
        curvature,
    )


def _trends(sums: Float[Array, "powers series 3"]) -> Float[Array, "windows series"]:
    """By how many standard errors each window's mean exceeds that of all rounds."""
    (count, total, square), (counts, values, squares) = sums[0].T, jnp.moveaxis(sums, -1, 0)
    mean, share = divide(total, count), divide(counts[1:-1], count)

    def centred(parts: Array) -> Array:
        """The sum of (weight - its mean)^2 times a term."""
        return parts[2:] - 2 * share * parts[1:-1] + share**2 * parts[0]

    # A window that holds no rare reward would understate its own variance.
    own = centred(squares - 2 * mean * values + mean**2 * counts)
    usual = centred(counts) * (divide(square, count) - mean**2)
    rounding = 100 * jnp.finfo(sums.dtype).eps * (squares[2:] + counts[2:] * mean**2)
    error = root(jnp.maximum(own, usual) + rounding)
    return jnp.where(count >= MIN_ROUNDS, divide(values[1:-1] - share * total, error), 0)


def _level_drift(sums: Float[Array, "powers series 3"]) -> Float[Array, " matrices"]:
    """Of the mean reward, for each arm or for all of them together."""
    strongest = jnp.max(jnp.abs(_trends(sums)), axis=0)
    return jnp.maximum(strongest[0], strongest[1:]) if len(strongest) > 1 else strongest


def _slope_drift(watched: Watched, closes_in: Array) -> Float[Array, " matrices"]:
    """Whether the latest rewards are steeper or flatter in the score than the learner expects.

    A learner's error shrinks with time, whereas its lag behind a moving truth grows. So the gap
    must be beyond zero and no smaller than it was. If the learner stands still, it must grow.
    """
    sums = jnp.concatenate([jnp.sum(watched.slope, 1, keepdims=True), watched.slope], axis=1)
    counts, values, squares, pulls = jnp.moveaxis(sums, -1, 0)
    error = root(jnp.maximum(squares[2:], counts[2:] * divide(squares[0], counts[0])))
    trends, gaps = _trends(sums[..., :3]), values[1:-1]
    beyond = divide(jnp.abs(gaps) - pulls[1:-1] * jnp.where(gaps < 0, 1, 0.5), error)
    growth = trends * jnp.sign(gaps)
    found = jnp.where(closes_in, jnp.where(growth > 0, beyond, 0), jnp.abs(trends))
    strongest = jnp.maximum(jnp.max(found, axis=0), 0)
    return jnp.maximum(strongest[0], strongest[1:])


def _dependence(
    runs: Float[Array, "terms 2"], rounds: Array, errors: Array
) -> tuple[Float[Array, "2"], Bool[Array, "2"]]:
    """For the residuals and for the scores: their autocorrelation, and whether it is real."""
    mean, products, squares = divide(runs[0], rounds), *jnp.split(runs[2:], 2)
    variance, lengths = (
        divide(runs[1], rounds) - mean**2,
        1 / (1 - DECAYS.astype(runs.dtype))[:, None],
    )
    products = products - rounds * lengths * mean**2
    correlations = divide(products, rounds * lengths * variance)
    # With rare clicks no two may have come together, and then the squares are far too small.
    real = products > 1.2 * STANDARD_ERRORS * root(jnp.maximum(squares, rounds * variance**2))
    # Where contexts are alike, so are the learner's errors.
    excused = errors * jnp.maximum(correlations[:, 1:], 0) * jnp.array([1, 0], runs.dtype)
    real &= correlations > MIN_CORRELATION / lengths**0.5 + excused
    return jnp.clip(jnp.max(correlations, axis=0), 0, 1), jnp.any(real, 0) & (rounds >= MIN_ROUNDS)


def _bend(sums: Float[Array, "matrices 25"], tests_level: Array) -> tuple[Array, Array]:
    """The share of the residuals that follows the score's square and cube, and its standard errors.

    Where a learner has no intercept, a level that it cannot learn counts too.
    """
    rounds, places = sums[:, 0], np.zeros((4, 4), int)
    places[PAIRS] = places.T[PAIRS] = range(10)
    means = divide(sums, rounds[:, None])
    moments, products, meat = means[:, places], means[:, 10:14], means[:, 14 + places]
    free = jnp.stack([~tests_level, True, False, False])
    both, tested = jnp.outer(free, free), ~free

    def solved(matrices: Array, kept: Array, unit: Array | float) -> Array:
        ridge = 1e-4 * unit * jnp.eye(4, dtype=sums.dtype) * jnp.maximum(moments, 1)
        return inverse(jnp.where(kept, matrices + ridge, jnp.eye(4, dtype=sums.dtype))) * kept

    probes = (jnp.eye(4, dtype=sums.dtype) - moments @ solved(moments, both, 1)) * tested[:, None]
    scores, noise = jnp.einsum("aij,aj->ai", probes, products), meat[:, :1, :1]
    usual, own = (
        jnp.einsum(
            "ai,aij,aj->a",
            scores,
            solved(probes @ x @ probes.mT, jnp.outer(tested, tested), noise),
            scores,
        )
        for x in (noise * moments, meat)
    )
    # An arm is played where its learner errs upwards, which bends the residuals and lowers them.
    excused = means[:, -1] * jnp.where(tests_level, 0.4, 0.1)
    large = (usual > MIN_BEND + excused) & (rounds >= MIN_ROUNDS)
    return usual, jnp.where(large, root(rounds * jnp.minimum(usual, own) - 5), 0)
