"""The learner of `streaming`: a normalised step in the tangent space, with a gain that adapts."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from ..._numerics.factors import Factors, gram, orthonormalise
from ..._numerics.linalg import divide, inner, inverse, product, regularise
from ..._numerics.spectral import tangent_dimension
from .._base import MIN_PULLS

GAIN = 3.0
"""g in the step e / (|tangent(X)|^2 + clock / g). 1 is best near the truth; more gets there."""

WINDOW = 50
"""Pulls over which squared residuals are averaged, at first."""

MIN_RESIDUAL = 1e-8
"""A floor on the mean squared residual, relative to the first, so that weights stay finite."""


class Tracker(NamedTuple):
    """One arm's learner. Its left factor is orthonormal and its right one carries the scale."""

    factors: Factors
    intercept: Float[Array, ""]
    pulls: Float[Array, ""]
    clock: Float[Array, ""]
    """The pulls, each counted by how small its residuals were next to today's.

    It stands still while the residuals are falling, which keeps the steps long, and counts pulls
    once they have settled.
    """
    mean_square: Float[Array, ""]
    """A running mean of the squared residuals."""


def parameters(factors: Factors) -> int:
    """The dimension of the tangent space at these factors."""
    (rank, rows), columns = factors.left.shape[-2:], factors.right.shape[-1]
    return tangent_dimension((rows, columns), rank)


def precision(tracker: Tracker, unit: Float[Array, ""]) -> Float[Array, "..."]:
    """h: the weight that a round earns from the residuals before it, in multiples of `unit`."""
    weight = divide(unit, tracker.mean_square + MIN_RESIDUAL * unit)
    return jnp.where((tracker.pulls >= MIN_PULLS) & (tracker.mean_square > 0), weight, 0)


def squared_error(tracker: Tracker) -> Float[Array, "..."]:
    """The part of the mean squared residual that the gain takes to be the learner's own."""
    size = parameters(tracker.factors)
    return tracker.mean_square * size / (size + tracker.clock / GAIN)


def track(
    tracker: Tracker,
    context: Float[Array, "rows columns"],
    times_left: Float[Array, "rank columns"],
    residual: Float[Array, ""],
    has_intercept: bool,
) -> Tracker:
    """Move towards one reward. `times_left` is U'X, which scoring has computed already."""
    intercept, pulls = tracker.intercept, tracker.pulls
    surprise = residual
    if has_intercept:
        share = 1 / (1 + jnp.minimum(tracker.clock, pulls) / GAIN)
        intercept += share * residual
        # The first reward only places the intercept, however far from zero that is.
        surprise = jnp.where(pulls == 0, 0, residual)
        residual *= 1 - share

    factors = _tangent_step(tracker.factors, context, times_left, residual, tracker.clock / GAIN)
    window = jnp.minimum(pulls + 1, WINDOW + pulls / 30)
    mean_square = tracker.mean_square + (surprise**2 - tracker.mean_square) / window
    comparable = (pulls >= MIN_PULLS) & (tracker.mean_square > 0)
    change = jnp.where(comparable, divide(mean_square, tracker.mean_square), 1)
    return Tracker(factors, intercept, pulls + 1, tracker.clock * change + 1, mean_square)


def _tangent_step(
    factors: Factors, context: Array, times_left: Array, residual: Array, inertia: Array
) -> Factors:
    """Add e tangent(X) / (|tangent(X)|^2 + inertia) to the product, to first order."""
    left, right = factors
    rank, rows, columns = len(left), *context.shape
    along = jnp.sum(times_left**2)
    across = factors.times_right(context) - product(inner(right, times_left), left)
    # A direction no stronger than one step cannot tell which way to turn. Damping it bounds the
    # turn, and lets the learner start from V = 0 in any units.
    damping = divide(residual, along + inertia) ** 2 * along * rows / (rank * columns)
    turn = product(inverse(regularise(gram(right), damping)), across)
    step = divide(residual, along + jnp.sum(turn * across) + inertia)
    return orthonormalise(Factors(left + step * turn, right + step * times_left))
