"""One arm's weighted loss to second order, and how it is carried from one model to the next.

A round has the weight w, the residual e, the link's slope v and the features f.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from ..._links import Link
from ..._numerics.lapack import inverse
from ..._numerics.linalg import divide
from .frame import Layout, Model


class Expansion(NamedTuple):
    """Sums over an arm's rounds, in the frame of its present model."""

    information: Float[Array, "size size"]
    """H, the sum of w v f f'."""
    meat: Float[Array, "size size"]
    """The sum of (w e)^2 f f'."""
    score: Float[Array, " size"]
    """g, the sum of w e f."""
    skew: Float[Array, " size"]
    """The sum of -w v' f / 2, which stands in for the loss's third derivative."""
    whole_score: Float[Array, "rows columns"]
    """g for every entry of C. Outside the coordinates it only guides the search."""
    moments: Float[Array, "3 rows columns"]
    """The sums of w v (X - centre) to the powers 1, 2 and 4."""
    rewards: Float[Array, "2"]
    """The sums of w (y - origin) to the powers 1 and 2."""
    mass: Float[Array, ""]
    """The sum of w v."""
    weight: Float[Array, ""]
    squared_weight: Float[Array, ""]
    squared_residuals: Float[Array, ""]
    """The sum of w e^2."""
    pulls: Float[Array, ""]
    leads: Float[Array, "2"]
    """For a shared model: the sums of w times `shared.leads`."""

    @property
    def dispersion(self) -> Float[Array, ""]:
        """The squared residuals over the link's slope, each from before its round was learnt."""
        return divide(self.squared_residuals, self.mass)

    @property
    def effective(self) -> Float[Array, ""]:
        """How many rounds of equal weight would be worth as much."""
        return divide(self.weight**2, self.squared_weight)

    def squared_error(self, layout: Layout) -> Float[Array, ""]:
        """The mean square of a fit's error in the scores, if the noise is the same throughout."""
        return divide(
            layout.parameters * self.dispersion * self.squared_weight, self.mass * self.weight
        )

    def discounted(self, share: Array) -> "Expansion":
        """As if every w had been this share of what it was."""
        scaled = Expansion(*(share * part for part in self))
        return scaled._replace(
            meat=share * scaled.meat, squared_weight=share * scaled.squared_weight, pulls=self.pulls
        )

    def sizes(self, layout: Layout) -> Float[Array, " size"]:
        """H's diagonal if the contexts were white. A covariate is measured against itself."""
        sizes = jnp.diag(self.information).at[: layout.entries].set(self.mass)
        return jnp.where(sizes > 0, sizes, 1)

    def inverse_information(
        self, layout: Layout, free: Bool[Array, " size"], damping: ArrayLike
    ) -> Float[Array, "size size"]:
        """(H + damping diag(sizes))^-1 for the free coordinates, and 0 for the others."""
        scales = jnp.where(free, self.sizes(layout) ** -0.5, 0)
        scales = jnp.outer(scales, scales)
        return inverse(self.information * scales + jnp.diag(jnp.where(free, damping, 1))) * scales


class Habits(NamedTuple):
    """What earlier epochs say of the rounds to come."""

    origin: Float[Array, ""]
    """About the mean reward."""
    ceiling: Float[Array, ""]
    """A slope above this is taken for a wild prediction, and its round's weight is lowered."""
    inflation: Float[Array, ""]
    """The factor by which the model's own error raises e^2."""


def expand(
    layout: Layout,
    link: Link,
    model: Model,
    habits: Habits,
    weights: Float[Array, " block"],
    contexts: Float[Array, "block rows columns"],
    covariates: Float[Array, "block terms"],
    rewards: Float[Array, " block"],
) -> Expansion:
    """What a block of rounds adds. Those of other arms have the weight 0."""
    contexts, covariates = model.frame.centred(contexts, covariates)
    features = model.frame.features(layout, contexts, covariates)
    scores = jnp.where(weights > 0, features @ model.position(layout), 0)
    slopes, errors = link.slope(scores), rewards - link.mean(scores)
    weights = weights * habits.ceiling / jnp.maximum(slopes, habits.ceiling)
    masses, residuals = weights * slopes, weights * errors
    flat, shifted = contexts.reshape(len(contexts), -1), rewards - habits.origin
    return Expansion(
        (features.T * masses) @ features,
        (features.T * (residuals**2 / habits.inflation)) @ features,
        residuals @ features,
        (masses * link.penalty(scores)[1]) @ features,
        model.frame.core((residuals @ flat).reshape(layout.shape)),
        jnp.stack([masses @ flat**power for power in (1, 2, 4)]).reshape(3, *layout.shape),
        jnp.stack([weights @ shifted, weights @ shifted**2]),
        jnp.sum(masses),
        jnp.sum(weights),
        weights @ weights,
        residuals @ errors,
        jnp.sum(weights > 0, dtype=weights.dtype),
        jnp.zeros(2, weights.dtype),
    )


def after_move(
    layout: Layout, sums: Expansion, core: Float[Array, "rows columns"], terms: Array
) -> Expansion:
    """The sums once C and b have moved by so much, in the same frame."""
    move = layout.gather(core, terms)
    change = sums.information @ move
    # Under a link the means also gain v' / 2 times the squared change in the scores.
    score = sums.score - change + divide(move @ change, sums.mass) * sums.skew
    return sums._replace(score=score, whole_score=sums.whole_score - sums.mass * core)


def in_frame(
    layout: Layout, sums: Expansion, old: Model, new: Model, left: Array, right: Array
) -> Expansion:
    """The sums in a new model's frame, whose bases are the old ones times `left` and `right`.

    Of each new feature, they can hold only the part that the old features span.
    """
    entries, shift = layout.entries, new.frame.centre - old.frame.centre
    offsets = new.frame.core(shift), new.frame.covariate_centre - old.frame.covariate_centre
    carry = jnp.eye(len(sums.score), dtype=shift.dtype)
    carry = carry.at[:entries, :entries].set(layout.products(left.T, right.T))
    carry = carry.at[:, entries].add(-layout.gather(*offsets))
    first, second, fourth = sums.moments
    first, second = first - sums.mass * shift, second - 2 * shift * first + sums.mass * shift**2
    return sums._replace(
        information=carry @ sums.information @ carry.T,
        meat=carry @ sums.meat @ carry.T,
        score=carry @ sums.score,
        skew=carry @ sums.skew,
        whole_score=left.T @ layout.scatter(sums.whole_score, sums.score) @ right,
        moments=jnp.stack([first, second, fourth]),  # A rough fourth moment is all that is needed.
    )
