"""The learner of `streaming`: one normalised step for each block, with a gain that adapts."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from ..._core.loops import repeat
from ..._numerics.factors import Factors
from ..._numerics.linalg import divide, long_sum, squared_norm
from ..._numerics.tucker import Tucker
from .._base import BLOCK, MIN_PULLS, block_for

GAIN = 3.0
"""Once settled, a pull moves the learner by GAIN / pulls. 1 is best near the truth; more gets
there."""

WINDOW = 16
"""Pulls over which squared residuals are averaged, at first. With more, the weights would rise
long after the learner has settled, and answers would lean to the late rounds."""

MIN_RESIDUAL = 1e-8
"""A floor on the mean squared residual, relative to the first, so that weights stay finite."""

SETTLED = 3
"""The learner has settled when the noise's variance is so many times its own squared error."""

INERTIA = 0.01
"""The share of the old directions in the new, which keeps any that the rounds say nothing of."""


class Tracker(NamedTuple):
    """One arm's learner. Its left factor is orthonormal and its right one carries the scale."""

    factors: Factors | Tucker
    rest: Float[Array, "rows columns"]
    """What the steps have left outside the rank. A missing direction builds up here."""
    intercept: Float[Array, ""]
    pulls: Float[Array, ""]
    clock: Float[Array, ""]
    """The pulls, each counted by how small its residuals were next to today's.

    It stands still while the residuals are falling, which keeps the steps long, and counts pulls
    once they have settled.
    """
    mean_square: Float[Array, ""]
    """A running mean of the squared residuals."""
    settled: Float[Array, ""]
    """What that was when the learner settled, or 0 before."""


def scale(tracker: Tracker) -> Float[Array, "..."]:
    """What a round's weight is divided by. Once it is fixed, answers are about a plain average."""
    return jnp.where(tracker.settled > 0, tracker.settled, tracker.mean_square)


def precision(tracker: Tracker, unit: Float[Array, ""]) -> Float[Array, "..."]:
    """h: the weight that a round earns from the residuals before it, in multiples of `unit`."""
    weight = divide(unit, scale(tracker) + MIN_RESIDUAL * unit)
    return jnp.where((tracker.pulls >= MIN_PULLS) & (tracker.mean_square > 0), weight, 0)


def squared_error(tracker: Tracker) -> Float[Array, "..."]:
    """The part of the mean squared residual that the gain takes to be the learner's own.

    A lost learner's matrix is itself mostly error, so its scores look further apart than they are.
    At worst that costs as much as an unrelated error that is larger by this factor.
    """
    size, matrix = tracker.factors.parameters, tracker.factors.matrix
    error = tracker.mean_square * size / (size + tracker.clock / GAIN)
    strength = long_sum(matrix.reshape(*error.shape, -1) ** 2)
    return error * (1 + divide(error, jnp.maximum(4 * strength, error)))


def track(
    tracker: Tracker,
    gradient: Float[Array, "rows columns"],
    moments: Float[Array, "3"],
    has_intercept: bool,
    memory: Any,
) -> Tracker:
    """After a block whose pulls gave G = sum e X, and these sums of 1, e and e^2.

    The steps are never shorter than after `memory` pulls.
    """
    (new, total, squares), (factors, rest, intercept, pulls, clock, before, settled) = (
        moments,
        tracker,
    )
    inertia = jnp.minimum(clock, memory) / GAIN
    if has_intercept:
        intercept += divide(total, new + jnp.minimum(inertia, pulls / GAIN))
        # The first block only places the intercept, however far from zero that is.
        new, squares = (
            jnp.where(pulls > 0, new, jnp.minimum(new, 1)),
            jnp.where(pulls > 0, squares, 0),
        )

    # With no noise, Polyak's step brings the learner nearest to the truth, whatever the contexts.
    step = divide(squares, _tangent_square(factors, gradient) + squares * inertia)
    matrix = factors.matrix + jnp.maximum(1 - step * new, 0) * rest + step * gradient
    sweeps = 1 if block_for(factors.parameters) == BLOCK else 2  # A long block turns it further.
    factors = repeat(sweeps, lambda _, factors: factors.following(matrix, INERTIA), factors)

    window = jnp.maximum(jnp.minimum(pulls + new, WINDOW + pulls / 30), new)
    mean_square = before + divide(squares - new * before, window)
    change = jnp.where((pulls >= MIN_PULLS) & (before > 0), divide(mean_square, before), 1)
    rest, clock = matrix - factors.matrix, clock * change + new
    ready = clock > GAIN * SETTLED * factors.parameters
    # If the residuals halve after all, the learner had only paused.
    settled = jnp.where(settled > 0, jnp.minimum(settled, 2 * mean_square), ready * mean_square)
    return Tracker(factors, rest, intercept, pulls + new, clock, mean_square, settled)


def _tangent_square(factors: Factors | Tucker, gradient: Float[Array, "rows columns"]) -> Any:
    """About |tangent(G)|^2, and no less than random directions would catch."""
    chance = squared_norm(gradient) * factors.parameters / gradient.size
    return jnp.maximum(factors.tangent_square(gradient), chance)
