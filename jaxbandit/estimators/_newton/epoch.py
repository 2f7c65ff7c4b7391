"""What happens to an arm between two epochs: a cautious step, and some forgetting."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ..._links import IDENTITY, Link
from ..._numerics.linalg import divide
from .expansion import Expansion, Habits
from .frame import Layout, Model
from .step import newton_step, take_step
from .whitening import whiteners

GROWTH = 8
"""An epoch lasts for the rounds before it over this, so n rounds cost log n steps."""

PRIOR_VARIANCES = 2.0, 8.0
"""The bounds on that of the scores under a link, which grows with the fit's own.

Less would leave the sums expanded around a shrunken model. More would let a score run off where
an arm has never had a click. Under the identity link, the rewards' own variance is the prior's.
"""

YOUTH = 10
"""Pulls for each parameter at which a round has half the weight of a late one. Under a link it is
at least half as many units of information, since a click or its absence says less than a number."""

MIN_SHARE, MIN_DAMPING = 0.7, 1e-4


class Arm(NamedTuple):
    """An arm's model, with what was worked out from it for the next epoch."""

    model: Model
    matrix: Float[Array, "rows columns"]
    coefficients: Float[Array, " terms"]
    """For contexts and covariates that are not centred."""
    habits: Habits
    begun: Float[Array, "2"]
    """The sums' `squared_residuals` and `mass` when the epoch began."""
    readiness: Float[Array, ""]
    squared_error: Float[Array, ""]
    """A generous guess at that of a predicted reward."""
    covariance: Float[Array, "size size"] | None
    """The coordinates' posterior covariance, if the policy samples from it."""


def unlearnt(model: Model, origin: Float[Array, ""], posterior: bool, layout: Layout) -> Arm:
    """An arm whose sums are empty."""
    zero, size = jnp.zeros_like(origin), layout.entries + layout.terms
    covariance = jnp.full((size, size), zero) if posterior else None
    habits, begun = Habits(origin, zero + 1, zero + 1), jnp.full(2, zero)
    return Arm(model, model.matrix, model.plain_coefficients, habits, begun, zero, zero, covariance)


def after_warm_up(layout: Layout, link: Link, arm: Arm, pooled: Expansion) -> Arm:
    """The arm at the centre and the mean reward of all arms' first rounds.

    Those rounds' sums are then dropped. Far from the centre, float32 cannot hold them.
    """
    total, frame = pooled.rewards[0], arm.model.frame
    model = arm.model
    if layout.intercept:
        means = divide(pooled.information[layout.entries, layout.entries :], pooled.mass)
        frame = frame._replace(
            centre=divide(pooled.moments[0], pooled.mass), covariate_centre=means.at[0].set(0)
        )
        level = link.level(total, jnp.maximum(pooled.weight, 1))
        model = Model(frame, model.core, model.coefficients.at[0].set(level))
    return unlearnt(model, divide(total, pooled.weight), arm.covariance is not None, layout)


def after_epoch(
    layout: Layout, link: Link, arm: Arm, sums: Expansion, pooled: Expansion, white: Bool[Array, ""]
) -> tuple[Arm, Expansion]:
    """The arm after a step, and its sums in the new frame. No step is taken until it is `white`."""
    parameters = layout.parameters
    shift, square = divide(pooled.rewards, pooled.weight)
    mean, variance = arm.habits.origin + shift, jnp.maximum(square - shift**2, 0)
    least, most = PRIOR_VARIANCES
    prior = (
        variance if link is IDENTITY else jnp.minimum(least + 3 * jnp.sum(arm.model.core**2), most)
    )

    def ridge(sums: Expansion, dispersion: Array) -> Array:
        """The prior's precision, against H. It pulls a model that predicts badly back to 0."""
        mass = jnp.where(sums.mass > 0, divide(sums.mass * sums.weight, sums.squared_weight), 1)
        return divide(parameters * dispersion, prior * mass)

    shrinkage = ridge(sums, sums.dispersion)
    pull = shrinkage * sums.mass * arm.model.position(layout).at[layout.entries :].set(0)
    damping = MIN_DAMPING + parameters / jnp.maximum(sums.effective, 1) + shrinkage
    penalised = sums._replace(score=sums.score - pull)
    step, allowed = newton_step(layout, link, penalised, layout.rank, damping)
    whitening = whiteners(layout, arm.model.frame, sums, pooled)
    model, new, move = take_step(layout, arm.model, sums, step.times(white), layout.rank, whitening)
    share = _remembered(layout, link, arm, model, sums, move) * jnp.where(white, allowed, 1)
    new = new.discounted(share)

    load = parameters / jnp.maximum(new.effective, 1)
    # Counts well above their size-weighted mean are rare, and a prediction of one is suspect.
    ceiling = 1 + 4 * jnp.abs(mean + divide(variance, mean))
    covariance = None
    if arm.covariance is not None:
        dispersion = jnp.where(new.pulls > 1, new.dispersion, pooled.dispersion)
        free, precision = layout.free(layout.rank), MIN_DAMPING + ridge(new, dispersion)
        covariance = dispersion * new.inverse_information(layout, free, precision)
    return Arm(
        model,
        model.matrix,
        model.plain_coefficients,
        Habits(arm.habits.origin, ceiling, 1 + jnp.minimum(load, 1)),
        jnp.stack([new.squared_residuals, new.mass]),
        jnp.maximum(1 - 1.5 * load, 0),
        2 * load * divide(new.squared_residuals, new.weight),
        covariance,
    ), new


def _remembered(
    layout: Layout, link: Link, arm: Arm, model: Model, sums: Expansion, move: Array
) -> Array:
    """The share of their weight that the rounds so far keep.

    They were expanded around earlier models, and the worse those were, the more they bias the fit.
    Each factor tends to 1, so that in the long run nothing is lost.
    """
    # Residuals have fallen clearly. Two typical rounds steady the ratio when an epoch had few.
    padded = (1 + divide(2, sums.effective)) * jnp.stack([sums.squared_residuals, sums.mass])
    fall = divide(1.5 * divide(*(padded - arm.begun)), sums.dispersion)
    accuracy = jnp.where(fall > 0, jnp.clip(fall, 0.01, 1), 1)
    # The move could turn the weakest direction. The whole's share guards against a spare rank.
    kept = jnp.sum(model.core**2, axis=1)
    strength = kept[layout.rank - 1] + 0.05 * jnp.sum(kept)
    steadiness = jnp.maximum(1 / (1 + divide(move, strength)), MIN_SHARE)
    dearth = 0 if link is IDENTITY else divide(sums.weight * sums.dispersion, 2 * sums.mass)
    youth = YOUTH * layout.parameters * jnp.maximum(dearth, 1)
    return accuracy * steadiness * (1 - youth / (GROWTH * (sums.pulls + youth)))
