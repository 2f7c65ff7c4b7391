"""The variance and the bias that a policy adds when it chooses by its estimates' noise."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int32

from ..._core.arrays import namespace
from ..._core.loops import in_turn
from ..._core.pytree import take
from ..._likelihood.frame import Form, Layout
from ..._links import Link
from ..._numerics.lapack import inverse
from ..._numerics.linalg import divide
from ..._numerics.sides import Ranked, multiplied
from .epoch import Arm
from .sums import Sums

MAX_SEPARATION = 2 / np.pi
"""That of a greedy policy on normal contexts."""


def selection_factor(
    layout: Layout, rank: Ranked, arms: Arm, sums: Sums, arm: Int32[Array, ""]
) -> Float[Array, ""]:
    """What an arm's variances are multiplied by: 1, unless another arm is much the same.

    A policy gives each arm the contexts on one side of their estimated difference D. If that
    separates their means by the share s of <D, X>'s variance, fitting the intercepts stretches any
    error along D by 1 / (1 - s). The sandwich takes D for one direction among many. But where the
    arms are equal, D is the error itself, and all of it is stretched.
    """
    xp, frames, own = namespace(sums), arms.point.frame, take(sums, arm)
    back = [inverse(basis[arm]) for basis in frames.bases]
    matrices, terms = arms.matrix - arms.matrix[arm], arms.coefficients - arms.coefficients[arm]

    def within(other: Any) -> Float[Array, ""]:
        """The variance of D's scores over this arm's own rounds."""
        slopes = terms[other] * (np.arange(layout.terms) > 0)
        gap = layout.join(multiplied(matrices[other], back), slopes)
        return divide(gap @ layout.times(Form(own.information, own.mass), gap), own.mass)

    def gaps(centres: Array, covariate_centres: Array) -> Float[Array, " arms"]:
        products = xp.sum(matrices * centres, axis=tuple(range(1, matrices.ndim)))
        return products + xp.sum(terms * covariate_centres, axis=1) + terms[:, 0]

    here = gaps(frames.centre[arm], frames.covariate_centre[arm])
    there = gaps(frames.centre, frames.covariate_centre)
    between = (there - here) ** 2 / 4
    spreads = in_turn(within, xp.arange(len(terms))) + between
    separations = xp.minimum(divide(between, spreads), MAX_SEPARATION)
    errors = squared_error(sums, layout.parameters(rank))
    # D is taken for pure noise up to twice its expected square, since the stretch enlarges it.
    noise = xp.minimum(divide(2 * (errors + errors[arm]), spreads + (there + here) ** 2 / 4), 1)
    return (1 - xp.max(noise * separations * (sums.pulls > 0))) ** -2


def squared_error(sums: Sums, parameters: Any) -> Float[Array, "..."]:
    """The mean square of a fit's error in the scores, if the noise is the same throughout."""
    return divide(parameters * sums.dispersion(parameters), sums.mass) * divide(
        sums.squared_weight, sums.weight
    )


class Offer(NamedTuple):
    """What a shared model's policy chose from."""

    means: Float[Array, " arms"]
    action: Int32[Array, ""]
    offered: Float[Array, " arms"]


def leads(link: Link, offer: Offer) -> Float[Array, "2"]:
    """The played arm's lead in score over the mean of those on offer, and their variance."""
    (low, high), shares = link.reward_range, divide(offer.offered, jnp.sum(offer.offered))
    scores = link.score(jnp.clip(offer.means, low + 1e-6, high - 1e-6))
    gaps = scores - shares @ scores
    return jnp.stack([gaps[offer.action], shares @ gaps**2])


def winners_curse(sums: Sums, parameters: Any) -> Float[Array, ""]:
    """About the most by which a shared model's intercept is too low.

    Arms are played where the fit errs upwards, so the errors earn their share of the played arms'
    lead: their variance over that of the scores. The fit is right on average over the rounds
    played, and makes up for that share by a lower intercept. The error is measured at the
    contexts played, where it is larger than at the others, so this is on the high side.
    """
    lead, variance = divide(sums.leads, sums.weight)
    return lead * namespace(sums).minimum(divide(squared_error(sums, parameters), variance), 1)
