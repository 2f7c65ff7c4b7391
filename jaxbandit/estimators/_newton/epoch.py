"""The learner of `newton`: between two epochs, an arm takes a cautious step and may forget.

A poor learner costs regret and length, but no coverage, so the constants here are tuned.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int32

from ..._core.arrays import namespace
from ..._core.loops import repeat, when
from ..._core.pytree import select
from ..._likelihood.expansion import Expansion
from ..._likelihood.frame import Bases, Form, Layout, Point, Vector, times
from ..._likelihood.solver import Directions, bases_of, cut, nudged, sweep, tangent_space
from ..._likelihood.whitening import line_variances, whiteners
from ..._links import IDENTITY, Link
from ..._numerics.lapack import inverse
from ..._numerics.linalg import divide, root
from ..._numerics.sides import Ranked, outer, ranked_sides, unfolded
from .change import Vigil, rearmed, remembered, unwary
from .sums import Habits, Memory, Sums, as_sample, carried, centred, in_bases, moved, unguessed

GROWTH = 8
"""An epoch lasts for the rounds before it over this, so n rounds cost log n steps."""

PRIOR_VARIANCES = 2.0, 8.0
"""The bounds on that of the scores under a link, which grows with the fit's own.

Less would leave the sums expanded around a shrunken model. More would let a score run off where
an arm has never had a click. Under the identity link, the rewards' own variance is the prior's.
"""

RARE, RARE_PULL = 1 / 3, 4.0
"""Under a link, an entry is rare if it is played under this share as often as most. At the rarest
it is pulled so many times as hard, and may then explain about as much as a whole score does."""

MAX_SCORE_MOVE = 1.0
"""Under a link, the root mean square by which one step may take the scores further astray."""

HEADROOM = 3.0
"""Under the log link, how far a score may be above the usual before it is taken to be wild."""

NORMAL_GAIN = 0.35
"""The share of a whole step that is taken outside the coordinates, where H is only guessed."""

YOUTH = 4.5
"""Pulls for each parameter at which a round has a quarter of a late one's weight, where the sums
are not exact. Under a link it is at least half as many units of information, since a click or its
absence says less than a number, and a sparse context less than a full one."""

SETTLED = 3
"""Pulls for each parameter, from which an arm's residuals are taken to be mostly noise."""

SWEEPS, MIN_SHARE, MAX_SHORTFALL, MIN_DAMPING, RESOLUTION = 2, 0.7, 0.12, 1e-5, 1e-6


class Arm(NamedTuple):
    """The point at which an arm's sums are taken, and what it acts by until the next epoch."""

    point: Point
    matrix: Float[Any, "rows columns"]
    coefficients: Float[Any, " terms"]
    """For contexts and covariates that are not centred."""
    habits: Habits
    age: Int32[Any, ""]
    """0 until the arm is pulled, then 1, and one more after each epoch. Under a link its first
    epoch is dropped, and it is -1 until the next pull."""
    begun: Float[Any, "2"]
    """The sums' `surprise` and `mass` when the epoch began."""
    readiness: Float[Any, ""]
    squared_error: Float[Any, ""]
    """A generous guess at that of a predicted reward."""
    covariance: Float[Any, "size size"] | None
    """The coordinates' posterior covariance, if the policy samples from it."""
    vigil: Vigil


def unlearnt(layout: Layout, point: Point, posterior: bool) -> Arm:
    """An arm whose sums are empty."""
    zero = jnp.zeros((), point.position.dtype)
    covariance = jnp.full((layout.size, layout.size), zero) if posterior else None
    habits = Habits(zero, zero + HEADROOM, jnp.full(layout.size, zero), *[zero] * 4)
    model, vigil = (point, point.matrix, point.coefficients), unwary(point.matrix)
    return Arm(*model, habits, jnp.int32(0), jnp.full(2, zero), zero, zero, covariance, vigil)


def at_first_pull(
    layout: Layout, link: Link, arm: Arm, context: Array, terms: Array, reward: Array
) -> Arm:
    """Measured from this round, which keeps large means out of the squares and constants at 0."""
    point, level = arm.point, context.size
    if layout.intercept:
        frame = point.frame._replace(centre=context, covariate_centre=terms.at[0].set(0))
        score = (
            reward if link is IDENTITY else jnp.sum(arm.matrix * context) + arm.coefficients @ terms
        )
        point = Point(frame, point.position.at[level].set(score))
    return arm._replace(point=point, habits=arm.habits._replace(origin=reward), age=1 - arm.age)


def after_epoch(
    layout: Layout, link: Link, rank: Ranked, level: Any, arm: Arm, memory: Memory, change: Any
) -> tuple[Arm, Memory]:
    """The arm after a step, and its sums there.

    `level` is the score of all arms' mean reward, and `change` is from `change.changes`.
    """
    xp, parameters, (every, recent) = namespace(memory), layout.parameters(rank), memory
    point, sums = centred(layout, arm.point, recent or every)
    sums = unguessed(layout, point.frame, sums)
    step = partial(_step, layout, link, rank, point, sums)
    stay = point.position, xp.ones_like(sums.mass)
    # Where H is partly guessed, a step needs a frame that whitens, which the first epochs give.
    position, allowed = step() if layout.whole else when(arm.age > 2, step, stay)
    new, move = moved(layout, link, point, sums, position)
    point = Point(point.frame, position)
    if layout.whole:
        every = carried(layout, link, every, arm.point, point)
    else:
        point, new = _reframed(layout, point, new)
        allowed *= _steadiness(layout, arm, point, sums, move)
    if link is not IDENTITY or not layout.whole:
        share = allowed * _maturity(link, parameters, every)
        # A rough expansion biases an answer, but is better than none to act on.
        every, new = every.discounted(share), new.discounted(allowed if layout.whole else share)
    new = new.thinned(remembered(change, arm.vigil, new, parameters))
    precisions = new.mass / as_sample(layout, point, new).sizes()

    age = arm.age + (arm.age > 0)
    if link is not IDENTITY and layout.intercept:
        # No step can reach a level that is far off, and sums that were taken there are no use.
        intercept = np.arange(len(position)) == point.frame.centre.size
        levelled = Point(arm.point.frame, xp.where(intercept, level, arm.point.position))
        afresh = levelled, *jax.tree.map(xp.zeros_like, (every, new))
        point, every, new = select(arm.age < 2, afresh, (point, every, new))
        age = xp.where(arm.age == 1, -1, age)

    every, recent = (every, new) if layout.whole else (new, None)
    # Shrinking the meat now, and not only in the fit, lets later rounds outweigh a cold start's.
    excess = xp.minimum(divide(every.noise(parameters), every.counted), 1)
    every = every._replace(meat=excess * every.meat, counted=excess * every.counted)

    load = parameters / xp.maximum(new.effective, 1)
    # A coordinate's own information and the prior's stand in for the inverse of H.
    vagueness = parameters / layout.size * precisions / (new.mass + parameters / PRIOR_VARIANCES[0])
    own = link.level(new.rewards[0] + new.weight * arm.habits.origin, xp.maximum(new.weight, 1))
    ceiling = xp.maximum(own, level) + HEADROOM
    settled = (new.pulls > SETTLED * parameters).astype(load.dtype)
    lag = new.pulls - divide(every.times[0], every.mass)
    shortfall = 0 * lag if link is IDENTITY else _shortfall(layout, point, every, parameters)
    return Arm(
        point,
        point.matrix,
        point.coefficients,
        Habits(arm.habits.origin, ceiling, vagueness, settled, new.pulls, lag, shortfall),
        age,
        xp.stack([new.surprise, new.mass]),
        # An arm that has never been on offer must not hold the optimal value back.
        xp.where(sums.pulls > 0, xp.maximum(1 - 1.5 * load, 0), 1),
        2 * load * _cautious_dispersion(parameters, new) * divide(new.mass, new.weight),
        None if arm.covariance is None else _posterior(layout, link, rank, point, new),
        rearmed(layout, arm.vigil, point.matrix - arm.matrix, change > 0, point, new, rank),
    ), Memory(every, recent)


def _shortfall(layout: Layout, point: Point, sums: Sums, parameters: int) -> Float[Array, ""]:
    """The share by which these sums would have the matrix grow: Newton's step along it."""
    matrix = layout.join(layout.core(point.position), 0 * point.frame.covariate_centre)
    bend = sums.mean_stray - divide(parameters * sums.dispersion(0), sums.mass)  # As in the fit.
    score = sums.score + bend * layout.scatter(sums.skew)
    size = matrix @ layout.times(Form(sums.information, sums.mass), matrix)
    return namespace(sums).clip(divide(matrix @ score, size), 0, MAX_SHORTFALL)


def _rewards(sums: Sums) -> tuple[Array, Array]:
    """Their mean, from the origin, and their variance."""
    mean, square = divide(sums.rewards, sums.weight)
    return mean, namespace(sums).maximum(square - mean**2, 0)


def _cautious_dispersion(parameters: int, sums: Sums) -> Float[Array, ""]:
    """A young arm fits its rounds too well, so the share that it absorbs is counted as surprise."""
    xp = namespace(sums)
    load = xp.minimum(divide(parameters, sums.effective), 1)
    return divide(xp.maximum(sums.residual, 0) + load * sums.surprise, sums.mass)


def _regularised(
    layout: Layout, link: Link, rank: Ranked, point: Point, sums: Sums
) -> tuple[Expansion, Bases]:
    """The loss with a prior, which pulls a model that predicts badly back to 0, in white bases."""
    xp, parameters = namespace(sums), layout.parameters(rank)
    sample = as_sample(layout, point, sums)
    # Where the information is partly guessed, a step goes only as far as the rounds can vouch for.
    damping = MIN_DAMPING + (0 if layout.whole else parameters / xp.maximum(sums.effective, 1))
    # Once its past has faded, what is constant varies only by the rounding of its centre.
    centres = layout.join(point.frame.centre * layout.whole, point.frame.covariate_centre)
    blur = sums.mass * (RESOLUTION * layout.gather(centres)) ** 2
    loss = sample.expansion.damped(damping * sample.sizes() + blur)
    terms = 0 * point.frame.covariate_centre
    least, most = PRIOR_VARIANCES
    matrix = layout.join(layout.core(loss.position), terms)
    explained = divide(matrix @ layout.times(loss.information, matrix), sums.mass)
    grown = xp.minimum(least + 3 * explained, most)
    prior = _rewards(sums)[1] if link is IDENTITY else grown
    weight = divide(sums.squared_weight, sums.weight)
    precision = divide(weight * _cautious_dispersion(parameters, sums), prior)
    if layout.whole:
        # In white bases a line that is seldom played has hardly any prior, and could run off.
        sizes = outer(line_variances(sums.reaches, sample.count))
        sizes *= 1 if link is IDENTITY else _rarity(sums, sizes)
        pull = layout.join(precision * sizes, terms)
        loss = replace(loss.damped(pull), score=loss.score - pull * loss.position)
        # Whitening gives the share of an empty line to the others, which would tighten theirs.
        for side in reversed(range(sizes.ndim)):
            varies = xp.any(unfolded(sums.variances, side) > 0, axis=1)
            precision *= xp.mean(varies, dtype=pull.dtype)
    else:
        loss = loss.damped(xp.zeros_like(sums.skew), sums.mass * ((1 + damping) / NORMAL_GAIN - 1))
    # Scaling alone would shrink away the product of a raw age and a raw price, as nearly collinear.
    white, bases = sample.whitened(loss)
    return white.with_prior(parameters * precision), bases


def _rarity(sums: Sums, reaches: Float[Array, "rows columns"]) -> Float[Array, "rows columns"]:
    """A factor on each entry's pull under a link, where a first click makes a step overshoot.

    It is 0 in lines that are played as often as most, since shrinking those would bias the sums.
    The fit has no say in it, or an entry that had run off would loosen its own prior.
    """
    xp, count = namespace(sums), sums.worth
    played = outer(line_variances(sums.variances, count)) / reaches
    rare = xp.maximum(1 - played * divide(sums.effective, RARE * count), 0)
    # The entries of a new line that have not yet been met count as 0 in its reach.
    met = outer(line_variances((sums.variances > 0).astype(reaches.dtype), count))
    return RARE_PULL * rare / met


def _own_directions(core: Float[Array, "rows columns"], rank: Ranked) -> Directions:
    """Its columns span these, smoothly and whatever its singular values are."""
    normal, sides = np.random.default_rng(0).normal, ranked_sides(core.shape)
    pairs = zip((unfolded(core, side) for side in sides), np.atleast_1d(rank), strict=True)
    return tuple(x @ normal(size=(x.shape[1], r)).astype(core.dtype) for x, r in pairs)


def _own_bases(layout: Layout, position: Vector, rank: Ranked) -> Bases:
    return bases_of(layout, position, _own_directions(layout.core(position), rank), rank)


def _step(
    layout: Layout, link: Link, rank: Ranked, point: Point, sums: Sums
) -> tuple[Vector, Float[Array, ""]]:
    """The next position, and the share of the step to it that the link allowed."""
    white, whitening = _regularised(layout, link, rank, point, sums)
    # The score supplies the directions that a cold start lacks.
    start = white.position, _own_directions(nudged(white), rank)
    position, directions = repeat(SWEEPS, lambda _, x: sweep(white, *x, rank), start)
    xp, allowed = namespace(sums), 0 * sums.mass + 1
    if sums.strayed is not None:
        move = position - white.position
        square = divide(move @ layout.times(white.information, move), sums.mass)
        # The way back to where the rounds were expanded is free, or an entry that had run off
        # would take many epochs to return.
        back = xp.maximum(-divide(layout.turned(move, whitening) @ sums.strayed, sums.mass), 0)
        reach = back + root(back**2 + square * MAX_SCORE_MOVE**2)
        allowed = xp.where(square > reach, divide(reach, square), 1)
        position = white.position + allowed * move
        position = cut(layout, position, bases_of(layout, position, directions, rank), rank)
    position = layout.turned(position, whitening)
    if link is not IDENTITY:
        # The fit's term of the second order, in the level alone. Without it clicks seem to fall.
        bend = moved(layout, link, point, sums, position)[0].mean_stray * sums.skew
        level = np.arange(layout.size) == layout.entries
        position += layout.scatter(divide(bend, sums.mass) * level)
    return position, allowed


def _reframed(layout: Layout, point: Point, sums: Sums) -> tuple[Point, Sums]:
    """In bases that whiten afresh, turned so that the coordinates are the point's tangent space."""
    sample = as_sample(layout, point, sums)
    moments = sums.information, sample.variances, sample.count
    stretch = whiteners(layout, point.frame, *moments, sums.sparseness)
    white = layout.turned(point.position, tuple(map(inverse, stretch)))
    turn = _own_bases(layout, white, layout.width)
    return in_bases(layout, point, sums, times(stretch, turn))


def _posterior(layout: Layout, link: Link, rank: Ranked, point: Point, sums: Sums) -> Array:
    """The coordinates' covariance, within the tangent space."""
    white, whitening = _regularised(layout, link, rank, point, sums)
    turn = _own_bases(layout, white.position, rank) if layout.whole else whitening
    space = tangent_space(layout, white.position, turn, rank, rank)
    carry = space.turned(whitening).carry()
    dispersion = _cautious_dispersion(layout.parameters(rank), sums)
    return dispersion * carry.T @ space.inverse(space.information(white)) @ carry


def _steadiness(layout: Layout, arm: Arm, point: Point, sums: Sums, move: Array) -> Array:
    """The share of their weight that rounds keep, if H is guessed in the directions of the moves.

    It tends to 1, so that in the long run nothing is lost.
    """
    xp = namespace(sums)
    # Residuals have fallen clearly. Two typical rounds steady the ratio when an epoch had few.
    padded = (1 + divide(2, sums.effective)) * xp.stack([sums.surprise, sums.mass])
    fall = divide(1.5 * divide(*(padded - arm.begun)), divide(sums.surprise, sums.mass))
    accuracy = xp.where(fall > 0, xp.clip(fall, 0.01, 1), 1)
    strength = xp.sum(layout.core(point.position) ** 2) / int(np.max(layout.width))
    return accuracy * xp.maximum(1 / (1 + divide(move, strength)), MIN_SHARE)


def _maturity(link: Link, parameters: int, sums: Sums) -> Array:
    """The same for a young arm, whose rounds were expanded around poor points."""
    dearth = 0 if link is IDENTITY else divide(sums.weight * sums.surprise, 2 * sums.mass**2)
    dearth *= divide(sums.effective, sums.worth)
    youth = YOUTH * parameters * namespace(sums).maximum(dearth, 1)
    return (1 - youth / (GROWTH * (sums.pulls + youth))) ** 2
