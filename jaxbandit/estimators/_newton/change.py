"""When the learner of `newton` should forget: docs/drift.md.

While the world stays as it is, the next residuals are unrelated to whatever the learner knew
before them. Three such things are tried as probes p: the way in which its matrix has been moving,
its score, and which arm is played. A turn, a change of taste and a jump in one arm show in these.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float

from ..._core.arrays import namespace
from ..._likelihood.frame import Form, Layout, Point
from ..._numerics.lapack import inverse
from ..._numerics.linalg import divide, root
from ..._numerics.sides import Ranked, multiplied
from .sums import Sums

WINDOWS = np.array([64, 512, 4096, 32768], np.float32)
"""Half-lives in rounds. A jump shows soonest in a short window, and a slow turn in a long one."""

LIMIT, WIDENING = 12.0, 2.5
"""A probe stands out beyond LIMIT + WIDENING log(1 + pulls / window) squared standard errors. Each
window's worth of pulls is one more look, and this keeps a false alarm rare however long the run."""

MATURE = 8
"""Pulls for each parameter, before which the learner moves for reasons of its own."""

PERSISTENCE = 0.7
"""The share of the earlier moves that stays in the first probe after an epoch."""

MOST_KEPT, UNSEEN = 0.5, 2.0
"""At most this share is remembered after a change, which is taken to be so many times as large,
in the mean square, as the part of it that a probe sees."""

WARY = 0.8
"""From then on, each epoch keeps this share. The memory still grows, but the old world fades."""


class Vigil(NamedTuple):
    """One arm's probes, and what they have seen since it last forgot."""

    motion: Float[Array, "rows columns"]
    """A fading sum of the matrix's moves."""
    scales: Float[Array, "3"]
    """They give each probe the variance 1, or are 0 while the arm is too young to be judged."""
    doubt: Float[Array, "3"]
    """How far the learner's own error may move the mean of e p."""
    noise: Float[Array, ""]
    """The usual e^2."""
    limits: Float[Array, " windows"]
    seen: Float[Array, "windows 3 5"]
    """Fading sums of e p, `doubt` and 1, and with squared weights of (e p)^2 and `noise` p^2."""
    alarms: Float[Array, "3"]
    """How often each probe has stood out."""


def unwary(matrix: Float[Array, "rows columns"]) -> Vigil:
    zero = namespace(matrix).zeros((), matrix.dtype)
    shapes = matrix.shape, 3, 3, (), len(WINDOWS), (len(WINDOWS), 3, 5), 3
    return Vigil(*(zero + np.zeros(shape, matrix.dtype) for shape in shapes))


def watching(
    vigil: Vigil,
    matrix: Float[Array, "rows columns"],
    centre: Float[Array, "rows columns"],
    played: Bool[Array, " block"],
    contexts: Float[Array, "block rows columns"],
    residuals: Float[Array, " block"],
    ages: Float[Array, " block+1"],
) -> Vigil:
    """After a block of rounds, of which this arm `played` some. See `ages_after`."""
    xp, flat = namespace(vigil), contexts.reshape(len(contexts), -1)
    pair = xp.stack([vigil.motion.ravel(), matrix.ravel()], axis=1)
    scores = flat @ pair - centre.ravel() @ pair
    probes = xp.hstack([scores, xp.ones_like(residuals)[:, None]]) * vigil.scales
    products, ones = probes * residuals[:, None], (vigil.scales > 0) + 0 * probes
    terms = xp.stack([products, vigil.doubt * ones, ones, products**2, vigil.noise * probes**2], 2)
    fading = 0.5 ** (ages[:, None, None] / WINDOWS[:, None] * np.array([1, 1, 1, 2, 2], np.float32))
    added = xp.einsum("tws,tps->wps", fading[:-1], xp.where(played[:, None, None], terms, 0))
    return vigil._replace(seen=fading[-1][:, None] * vigil.seen + added)


def changes(vigils: Vigil) -> Float[Array, "arms 3"]:
    """The mean square by which each probe sees the rewards changed, or 0 unless it stands out."""
    xp = namespace(vigils)
    products, doubt, pulls, own, usual = xp.moveaxis(vigils.seen, -1, 0)
    # With rare clicks none may have come, and then the residuals' own squares are too small.
    variance = xp.maximum(own, usual)
    # A learner that has moved too far is no sign of a change, so the first probe has one side.
    excess = xp.where(np.arange(3) == 0, products, abs(products)) - doubt
    limits = vigils.limits[..., None] + 2 * math.log(max(len(pulls), 2) / 2)
    found = (excess > 0) & (excess**2 > limits * variance) & (variance > 0)
    return xp.max(xp.where(found, divide(products, pulls) ** 2, 0), axis=1)


def remembered(seen: Float[Array, "3"], vigil: Vigil, sums: Sums, parameters: int) -> Any:
    """The share of its sums that an arm keeps: so many rounds that its error matches the change."""
    xp, change = namespace(sums), seen.max()
    share = divide(parameters * vigil.noise, UNSEEN * change * sums.effective)
    share = xp.minimum(xp.maximum(share, divide(parameters, sums.effective)), MOST_KEPT)
    return xp.where(change > 0, share, xp.where(vigil.alarms.any(), WARY, 1))


def rearmed(
    layout: Layout, vigil: Vigil, move: Any, alarmed: Any, point: Point, sums: Sums, rank: Ranked
) -> Vigil:
    """For the next epoch, after the matrix has made this move."""
    xp, frame, parameters = namespace(sums), point.frame, layout.parameters(rank)
    motion, terms = PERSISTENCE * vigil.motion + move, 0 * frame.covariate_centre
    here = motion if layout.whole else multiplied(motion, [*map(inverse, frame.bases)])
    cores = here, layout.core(point.position)
    vectors, form = [layout.join(core, terms) for core in cores], Form(sums.information, sums.mass)
    deviations = root(xp.stack([*(x @ layout.times(form, x) for x in vectors), sums.mass]))
    scales = divide(root(sums.mass), deviations) * (sums.pulls > MATURE * parameters)
    noise, slope = divide(sums.surprise, sums.weight), divide(sums.mass, sums.weight)
    # An error d is in both the score and the residual, and an arm is played where d is high.
    error = root(divide(parameters * noise, sums.effective))
    in_score = xp.minimum(2 * divide(error, slope) * scales[1], 1)
    # One that guesses part of H lags behind its own rounds, so its error lies along its motion.
    shares = np.array([not layout.whole, 0, 0.5], np.float32)
    doubt = error * xp.where(np.arange(3) == 1, in_score, shares)
    limits = LIMIT + WIDENING * xp.log1p(sums.pulls / WINDOWS)
    seen, alarms = vigil.seen * ~alarmed.any(), vigil.alarms + alarmed
    return Vigil(motion, scales, doubt, noise, limits, seen, alarms)
