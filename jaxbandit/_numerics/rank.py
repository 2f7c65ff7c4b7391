"""Whether a rank holds, and how much of what lies beyond it an estimate must keep.

Strengths are squared singular values, in units of the noise's variance in one direction. A tensor
has a strength and a rank for each of its unfoldings.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from .._core.arrays import namespace, special
from .linalg import divide, root
from .sides import is_tensor, unfoldings

TEST_LEVEL = 0.002
"""A rank with a smaller p-value is refuted."""

TRACY_WIDOM = 46.446, 0.186054, 9.84801
"""Shape, scale and shift of the gamma law that fits it (Chiani, J. Multivar. Anal. 129, 2014)."""


def rank_p_value(strength: Float[Any, ""], shape: tuple[int, ...], rank: Any) -> Float[Any, ""]:
    """The chance that noise alone has so strong a direction beyond a matrix of this rank.

    That is the largest eigenvalue of a Wishart matrix, which follows the law of Tracy and Widom.
    A tensor's sides share the level equally.
    """
    xp, (power, scale, shift), sides = namespace(strength, rank), TRACY_WIDOM, unfoldings(shape)
    rows, columns = (root(xp.asarray(side - rank, strength.dtype) - 0.5) for side in sides)
    spread = (rows + columns) * xp.cbrt(divide(rows + columns, rows * columns))
    standard = divide(strength - (rows + columns) ** 2, spread)
    tail = special(standard).gammaincc(power, xp.clip((standard + shift) / scale, 0, 1e4))
    return xp.where(rank < np.minimum(*sides), xp.minimum(np.size(sides[0]) * tail, 1), 1)


def noise_to_signal(weakest: Float[Any, ""], shape: tuple[int, ...], rank: Any) -> Float[Any, ""]:
    """The noise's largest singular value, roughly, over the smallest that is kept."""
    xp, sides = namespace(weakest, rank), unfoldings(shape)
    ratio = root(divide(xp.asarray(sum(sides), weakest.dtype), weakest))
    return xp.max(xp.where(rank < np.minimum(*sides), ratio, 0))


def further_freedom(weakest: Float[Any, ""], shape: tuple[int, ...], rank: Any) -> Float[Any, ""]:
    """A cut picks the directions that fit the noise best, which is like so many more parameters
    for each that it has. Stein's degrees of freedom double for a direction that is all noise."""
    xp = namespace(weakest)
    ratio = xp.minimum(noise_to_signal(weakest, shape, rank) ** 2, 0.5)
    return ratio / (1 - ratio + root(1 - 2 * ratio)) / xp.maximum(xp.max(rank), 1)


class Kept(NamedTuple):
    """What an estimate and its variance take from the part beyond the rank."""

    share: Float[Any, ""]
    """Of that part itself."""
    deviation: Float[Any, ""]
    """Of that part's standard error."""
    second_order: Float[Any, ""]
    """The variance that the cut's curvature adds in each direction there, over the noise's."""

    def softened(self, mean_square: Float[Any, ""]) -> "Kept":
        """By empirical Bayes, if that keeps more: the part's mean square is in units of noise."""
        xp = namespace(self, mean_square)
        signal = 1 - 1 / xp.maximum(mean_square, 1)
        share, deviation = xp.maximum(self.share, signal), xp.maximum(self.deviation, root(signal))
        return Kept(share, deviation, self.second_order)


def kept_beyond(weakest: Float[Any, ""], unassumed: Any, shape: tuple[int, ...], rank: Any) -> Kept:
    """All of it while noise could have made the weakest direction that is kept, and none from
    twice that strength. If the rank is `unassumed`, all of it."""
    xp, sides = namespace(weakest, rank), unfoldings(shape)
    edge = sum(root(xp.asarray(side - rank + 1, weakest.dtype)) for side in sides)
    share = xp.clip(2 - (root(weakest) - 1) / edge, 0, 1)
    if is_tensor(shape):  # A side that keeps all its directions cannot have kept a wrong one.
        share = xp.max(share * (rank < sides[0]))
        weakest = xp.min(xp.where(rank < sides[0], weakest, xp.max(weakest)))
    share = xp.where(unassumed, 1, share)
    return Kept(share, share, divide(1 - share**2, weakest))
