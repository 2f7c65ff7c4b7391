"""One step of Newton's method on an arm's sums, and the frame that goes with its result."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..._links import IDENTITY, Link
from ..._numerics.lapack import inverse
from ..._numerics.linalg import divide, identity_like, root
from ..._numerics.spectral import singular_bases
from .expansion import Expansion, after_move, in_frame
from .frame import Frame, Layout, Model

MAX_SCORE_MOVE = 1.0
"""Under a link, the root mean square by which one step may change the scores."""

NORMAL_GAIN = 0.35
"""The share of a whole step that is taken outside the tangent space, where H is only guessed."""

INERTIA = 1e-3


class Step(NamedTuple):
    """A change in C and in b."""

    core: Float[Array, "rows columns"]
    terms: Float[Array, " terms"]

    def times(self, share: Array) -> "Step":
        return Step(share * self.core, share * self.terms)

    def mean_square(self, layout: Layout, sums: Expansion) -> Float[Array, ""]:
        """Of the change in the scores, as far as the sums can tell."""
        move = layout.gather(*self)
        return divide(move @ sums.information @ move, sums.mass)


def newton_step(
    layout: Layout, link: Link, sums: Expansion, rank: Any, damping: Array
) -> tuple[Step, Float[Array, ""]]:
    """The step, and the share of Newton's that the link allows it to be.

    Outside the tangent space, C follows the score. Once the rank is cut, that part matters only if
    it is stronger than what the fit holds, which is how a cold start finds its directions.
    """
    tangent = sums.inverse_information(layout, layout.free(rank), damping) @ sums.score
    outside = np.indices(layout.shape).min(axis=0) >= jnp.asarray(rank)
    normal = jnp.where(outside, layout.scatter(sums.whole_score, sums.score), 0)
    curvature = jnp.maximum(sums.mass, jnp.diag(sums.information) @ layout.diagonal(rank))
    normal = divide(NORMAL_GAIN * normal, curvature * (1 + damping))
    step = Step(normal + layout.scatter(jnp.zeros_like(normal), tangent), tangent[layout.entries :])
    if link is IDENTITY:
        return step, jnp.ones_like(damping)
    share = MAX_SCORE_MOVE / jnp.maximum(root(step.mean_square(layout, sums)), MAX_SCORE_MOVE)
    return step.times(share), share


def cut(
    layout: Layout, core: Array, rank: Any, bases: Sequence[Array] | None = None
) -> tuple[Array, Array, Array]:
    """The singular vectors of C, or of bases[0] C bases[1]', and in them its cut to the rank.

    Where singular values tie or vanish, rounding would choose the vectors. A slight preference for
    the present ones makes the result a smooth function of the data.
    """
    count = min(layout.rank + 1, *layout.shape)
    preference = (
        np.eye(layout.shape[0], count) / np.arange(1, count + 1) @ np.eye(count, layout.shape[1])
    )
    both = jnp.stack(
        [core, core + INERTIA * root(jnp.sum(core**2)) * preference.astype(core.dtype)]
    )
    core, nudged = both if bases is None else bases[0] @ both @ bases[1].T
    left, right = singular_bases(nudged, count)
    inside = np.indices(layout.shape).max(axis=0) < jnp.asarray(rank)
    return left, jnp.where(inside, left.T @ core @ right, 0), right


def take_step(
    layout: Layout,
    model: Model,
    sums: Expansion,
    step: Step,
    rank: Any,
    whitening: tuple[Array, Array] | None = None,
) -> tuple[Model, Expansion, Float[Array, ""]]:
    """The model after a step, cut to the rank; the sums in its frame; and the move's square."""
    frame = model.frame
    stretch = whitening or (identity_like(frame.left), identity_like(frame.right))
    shrink = [inverse(side) for side in whitening] if whitening else None
    left, core, right = cut(layout, model.core + step.core, rank, shrink)
    left, right = stretch[0] @ left, stretch[1] @ right
    taken = Step(left @ core @ right.T - model.core, step.terms)
    unseen = layout.scatter(taken.core, jnp.zeros_like(sums.score))

    # Centring on the mean keeps what the coordinates leave out from biasing the intercept.
    shift, covariate_shift = mean_offsets(layout, sums)
    centres = frame.centre + shift, frame.covariate_centre + covariate_shift
    frame = Frame(frame.left @ left, frame.right @ right, *centres)
    coefficients = model.coefficients + step.terms
    lift = jnp.sum(core * frame.core(shift)) + coefficients @ covariate_shift
    new = Model(frame, core, coefficients.at[0].add(lift))
    carried = in_frame(layout, after_move(layout, sums, *taken), model, new, left, right)
    return new, carried, taken.mean_square(layout, sums) + jnp.sum(unseen**2)


def mean_offsets(layout: Layout, sums: Expansion) -> tuple[Array, Array]:
    """How far the centres should move. Without an intercept they must stay at 0.

    The old centre counts as one more round, so that a single round is not centred to nothing.
    """
    share = layout.intercept * divide(sums.pulls, (sums.pulls + 1) * sums.mass)
    covariates = sums.information[layout.entries, layout.entries :].at[0].set(0)
    return share * sums.moments[0], share * covariates
