"""An arm's running sums, and how they are carried from one point to the next.

A round has the weight w, the residual e, the link's slope v and the features f. Its residual is
that of the point at which it was added, which had not seen it.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from ..._core.arrays import laid_out, namespace
from ..._core.loops import repeat, when
from ..._likelihood.expansion import Expansion
from ..._likelihood.fit import Sample
from ..._likelihood.frame import Bases, Form, Frame, Layout, Point, Vector, times
from ..._likelihood.whitening import filled_in
from ..._links import IDENTITY, Link
from ..._numerics.lapack import inverse, inverse_on
from ..._numerics.linalg import divide, weighted_gram
from ..._numerics.sides import transposed, unfolded

PRIOR_ROUNDS = 30
"""A variance from so many squared residuals is still off by a quarter, which is about how far the
noise at a typical entry is from the average. With fewer, the average is the better guess."""


class Sums(NamedTuple):
    """Over an arm's rounds, in the frame of its present point."""

    information: Float[Any, "size size"]
    """H, the sum of w v f f'."""
    meat: Float[Any, "size size"]
    """The sum of (w e)^2 f f', over the rounds whose residuals were mostly noise."""
    score: Vector
    """g, the sum of w e f, for every entry of C."""
    skew: Float[Any, " size"]
    """The sum of -w v' f / 2, which stands in for the loss's third derivative."""
    moments: Float[Any, "3 rows columns"]
    """The sums of w v (X - centre) to the powers 1, 2 and 4."""
    rewards: Float[Any, "2"]
    """The sums of w (y - origin) to the powers 1 and 2."""
    mass: Float[Any, ""]
    """The sum of w v."""
    weight: Float[Any, ""]
    squared_weight: Float[Any, ""]
    surprise: Float[Any, ""]
    """The sum of w e^2."""
    counted: Float[Any, ""]
    """The same over the rounds in the meat."""
    residual: Float[Any, ""]
    """The same with the learner's own error taken out of every e, as far as can be told."""
    pulls: Float[Any, ""]
    leads: Float[Any, "2"]
    """For a shared model: the sums of w times `selection.leads`."""
    timed: Vector
    """g with each term times s, the arm's pulls before its epoch."""
    times: Float[Any, "3"]
    """The sums of w v s and w v s^2, and how far `moved` has blurred `timed`."""
    strayed: Vector | None = None
    """Under a link, the sum of w v d f, where d is how far a round's score now is from the one at
    which it was expanded."""
    stray: Float[Any, ""] | None = None
    """The sum of w v d^2."""
    crowded: Float[Any, ""] | None = None
    """Where H is partly guessed, the sum of w over the rounds with several entries other than 0."""

    @property
    def effective(self) -> Float[Any, ""]:
        """How many rounds of equal weight would be worth as much."""
        return divide(self.weight**2, self.squared_weight)

    @property
    def variances(self) -> Float[Any, "rows columns"]:
        """Of the contexts' entries, about the centre."""
        return namespace(self).maximum(divide(self.moments[1], self.mass), 0)

    @property
    def worth(self) -> Float[Any, ""]:
        """The same for second moments, of which a sparse context says less, by its kurtosis."""
        xp, varies, worths = namespace(self), self.variances > 0, self._worths
        return self.effective * divide(xp.sum(worths), xp.sum(varies, dtype=worths.dtype))

    @property
    def reaches(self) -> Float[Any, "rows columns"]:
        """The variances, but for a sparse entry about its square in the rounds that have it."""
        return self.variances / namespace(self).maximum(self._worths, 1 / (1 + self.effective))

    @property
    def sparseness(self) -> list[Float[Any, " side"]]:
        """The share by which each line falls short of being in sqrt(2 n) of the n rounds.

        Where two rarer lines cross, under two rounds are due. If they were whitened in full, one
        round there would outweigh the guess at H, and a step would overshoot.
        """
        xp, present = namespace(self), self._worths / 3  # The share of rounds that have an entry.
        lines = (filled_in(unfolded(present, x).sum(axis=1))[0] for x in range(present.ndim))
        least = (2 / xp.maximum(self.pulls, 2)) ** (1 / present.ndim)
        return [xp.maximum(least / x - 1, 0) for x in lines]

    @property
    def _worths(self) -> Float[Any, "rows columns"]:
        squares = 3 * self.variances**2 * self.mass
        return namespace(self).minimum(divide(squares, self.moments[2]), 1)

    @property
    def mean_stray(self) -> Float[Any, ""]:
        """The mean of d^2, up to where a term of the second order would do more harm than good."""
        return namespace(self).clip(divide(self.stray, self.mass), 0, 1)  # pyright: ignore[reportArgumentType]

    def noise(self, parameters: Any) -> Float[Any, ""]:
        """The sum of w noise^2, if fitting has taken so many rounds' worth out of the residuals.

        With no rounds to spare, all of the surprise may be noise.
        """
        xp = namespace(self)
        spare = divide(self.effective - parameters, self.effective)
        rounding = 4 * xp.finfo(self.surprise.dtype).eps * self.surprise
        found = divide(xp.maximum(self.residual, rounding), spare)
        return xp.where(spare * self.effective > 1, found, xp.maximum(self.surprise, self.residual))

    def dispersion(self, parameters: Any) -> Float[Any, ""]:
        """The noise's variance over the link's slope."""
        return divide(self.noise(parameters), self.mass)

    def meat_at(self, layout: Layout, noise: Float[Any, ""], rare: bool = False) -> Form:
        """The score's covariance, if `noise` is the sum of w noise^2.

        The residuals that were counted say how the noise varies with the context, as far as they
        are many. The rest of it is taken to be the same at every context. With `rare`,
        even the entries that few rounds have keep their own residuals.
        """
        trust = self.worth / (self.worth + PRIOR_ROUNDS)
        own = trust * namespace(self).minimum(divide(noise, self.counted), 1)
        even = divide(self.squared_weight, self.weight * self.mass) * self.information
        uneven = self.meat - self.counted * even
        if layout.whole and not rare:
            common = self.effective * self._worths >= PRIOR_ROUNDS
            common = layout.join(common, np.ones(layout.terms, bool))
            uneven = uneven * common * common[:, None]
        inside = noise * even + own * uneven
        # Outside the coordinates, nothing takes the learner's own errors out of the score.
        excess = 1 if layout.whole else divide(self.surprise, noise)
        return Form(inside, excess * self.mass * layout.noise(inside, self.information))

    def discounted(self, share: Any) -> "Sums":
        """As if every w had been this share of what it was."""
        scaled = jax.tree.map(lambda part: share * part, self)
        meat = None if self.meat is None else share * scaled.meat
        squared_weight = share * scaled.squared_weight
        return scaled._replace(meat=meat, squared_weight=squared_weight, pulls=self.pulls)

    def thinned(self, share: Any) -> "Sums":
        """As if only this share of the rounds had been played."""
        return jax.tree.map(lambda part: share * part, self)._replace(pulls=self.pulls)


class Memory(NamedTuple):
    """What the answers rest on, and what the learner does: it forgets when the world changes."""

    every: Sums
    recent: Sums | None
    """With no meat. None if the sums are not for all entries, so that they cannot be carried far
    from their point: then `every` serves both."""


class Habits(NamedTuple):
    """What earlier rounds say of those to come."""

    origin: Float[Any, ""]
    """A typical reward."""
    ceiling: Float[Any, ""]
    """A higher predicted score is taken to be wild, and the loss is not expanded there."""
    vagueness: Float[Any, " size"]
    """What the square of each feature adds to the variance of a predicted score, roughly."""
    settled: Float[Any, ""]
    """1 once the residuals are mostly noise, and until then 0."""
    pulls: Float[Any, ""] = 0.0
    lag: Float[Any, ""] = 0.0
    """How many pulls ago the rounds in the sums were, on average."""
    shortfall: Float[Any, ""] = 0.0
    """The share by which the cautious learner's matrix falls short of the best fit's."""


def expand(
    layout: Layout,
    link: Link,
    contexts: Float[Any, "block rows columns"],
    covariates: Float[Any, "block terms"],
    rewards: Float[Any, " block"],
    point: Point,
    habits: Habits,
    weights: Float[Any, " block"],
) -> Sums:
    """What a block of centred rounds adds. Those of other arms have the weight 0."""
    xp, frame = namespace(weights), point.frame
    features = frame.features(layout, contexts, covariates)
    scores = xp.where(weights > 0, features @ layout.gather(point.position), 0)
    grown = scores
    if link is not IDENTITY:  # Expanding at scores that are all too small would shrink the fit.
        own = features[:, : layout.entries] @ layout.gather(point.position)[: layout.entries]
        grown = scores + habits.shortfall * xp.where(weights > 0, own, 0)
    tame = link.tamed(grown, habits.ceiling, rewards)
    nearer = link.informed(tame, features**2 @ habits.vagueness, rewards)
    slopes, left = link.slope(nearer), rewards - link.mean(nearer)
    errors = left + slopes * (nearer - scores)
    masses, residuals = weights * slopes, weights * errors
    flat, shifted = contexts.reshape(len(contexts), -1), rewards - habits.origin
    # One residual is too large by the learner's error, and the other too small by as much.
    squares = weights * xp.abs((left + slopes * (nearer - tame)) * left)

    def along_features(values: Float[Any, " block"]) -> Vector:
        if layout.whole:
            return values @ features
        every = frame.core((values @ flat).reshape(layout.shape))
        return layout.join(every, values @ features[:, layout.entries :])

    score, surprise, mass = along_features(residuals), xp.sum(squares), xp.sum(masses)
    timed, strayed, stray = habits.pulls * score, None, None
    if link is not IDENTITY:
        strayed, stray = along_features(masses * (scores - nearer)), masses @ (scores - nearer) ** 2
        # The next step takes this part of the residuals back, as if they had come at the mean time.
        timed += habits.lag * strayed
    moments = [laid_out(masses) @ flat**power for power in (1, 2, 4)]
    return Sums(
        information=weighted_gram(masses, features),
        meat=weighted_gram(habits.settled * weights * squares, features),
        score=score,
        skew=(masses * link.penalty(nearer)[1]) @ features,
        moments=xp.stack(moments).reshape(3, *layout.shape),
        rewards=xp.stack([weights @ shifted, weights @ shifted**2]),
        mass=mass,
        weight=xp.sum(weights),
        squared_weight=weights @ weights,
        surprise=surprise,
        counted=habits.settled * surprise,
        residual=surprise,
        pulls=xp.sum(weights > 0, dtype=weights.dtype),
        leads=xp.zeros(2, weights.dtype),
        timed=timed,
        times=mass * xp.stack([habits.pulls, habits.pulls**2, 0 * habits.pulls]),
        strayed=strayed,
        stray=stray,
    )


def as_sample(layout: Layout, point: Point, sums: Sums, meat: Any = None) -> Sample:
    """The sums as the fit takes them. A learner needs no meat."""
    expansion = Expansion(
        layout, point.position, sums.score, Form(sums.information, sums.mass), meat
    )
    return Sample(point.frame, expansion, sums.variances, sums.worth)


def centred(layout: Layout, point: Point, sums: Sums) -> tuple[Point, Sums]:
    """The same scores and sums, about the mean of the rounds so far.

    Then no entry of C is mistaken for the intercept, and float32 has no large mean to hold.
    """
    if not layout.intercept:
        return point, sums
    one = layout.entries
    terms = divide(sums.information[one, one:], sums.mass) * (np.arange(layout.terms) > 0)
    return _shifted(layout, point, sums, divide(sums.moments[0], sums.mass), terms)


def carried(layout: Layout, link: Link, sums: Sums, old: Point, new: Point) -> Sums:
    """Sums for all the entries, from one point to another whose frame has other centres."""
    shifts = (x - y for x, y in zip(new.frame.centres, old.frame.centres, strict=True))
    old, sums = _shifted(layout, old, sums, *shifts)
    return moved(layout, link, old, sums, new.position)[0]


def _shifted(
    layout: Layout, point: Point, sums: Sums, shift: Any, terms: Any
) -> tuple[Point, Sums]:
    """With the centres of the contexts and of the covariates so much further on."""
    xp, frame, one = namespace(sums), point.frame, layout.entries
    offset, level = layout.join(frame.core(shift), terms), frame.centre.size
    lift = (offset @ point.position) * (np.arange(len(offset)) == level)
    inside = layout.gather(offset)

    def about_the_centre(form: Float[Any, "size size"]) -> Float[Any, "size size"]:
        half = form[one] - form[one, one] * inside / 2
        return form - (xp.outer(inside, half) + xp.outer(half, inside))

    if sums.strayed is not None:
        sums = sums._replace(strayed=sums.strayed - offset * sums.strayed[level])
    first, second, fourth = sums.moments
    left = first - shift * sums.mass
    frame = frame._replace(
        centre=frame.centre + shift, covariate_centre=frame.covariate_centre + terms
    )
    return Point(frame, point.position + lift), sums._replace(
        information=about_the_centre(sums.information),
        meat=None if sums.meat is None else about_the_centre(sums.meat),
        score=sums.score - offset * sums.score[level],
        timed=sums.timed - offset * sums.timed[level],
        skew=sums.skew - inside * sums.skew[one],
        moments=xp.stack([left, second - shift * (first + left), fourth]),  # The last is rough.
    )


def unguessed(layout: Layout, frame: Frame, sums: Sums) -> Sums:
    """Centred sums, without the guesses that turning the frame has left in H, if each round has
    one cell."""
    if sums.crowded is None:
        return sums
    xp, masses = namespace(sums), sums.mass * (sums.variances + frame.centre**2)

    def add(row: Any, total: Any) -> Any:
        features = frame.entry_features(layout, row)
        return total + (features.T * masses[row].ravel()) @ features

    def exact() -> Any:
        mean = layout.gather(layout.join(frame.core(frame.centre), 0 * frame.covariate_centre))
        entries = np.arange(layout.size) < layout.entries
        found = repeat(layout.shape[0], add, -sums.mass * xp.outer(mean, mean))
        found = xp.where(np.outer(entries, entries), found, sums.information)
        # The meat keeps its unevenness as far as H was real, and is the usual one for the rest.
        real = found @ inverse_on(sums.information)
        usual = divide(sums.counted * sums.squared_weight, sums.weight * sums.mass)
        return found, usual * found + real @ (sums.meat - usual * sums.information) @ real.T

    information, meat = when(sums.crowded == 0, exact, (sums.information, sums.meat))
    return sums._replace(information=information, meat=meat)


def _pulled(layout: Layout, frame: Frame, sums: Sums, move: Vector) -> Vector:
    """H times a move. If each round has one cell, the moments hold all of H, with no guess."""
    form = Form(sums.information, sums.mass)
    guess = layout.times(form, move)
    if sums.crowded is None:
        return guess
    step, centre = Point(frame, move).matrix, frame.centre
    cells = sums.mass * ((sums.variances + centre**2) * step - centre * (centre * step).sum())
    terms = layout.times(form, move * (np.arange(len(move)) >= centre.size))
    exact = layout.join(frame.core(cells) + layout.core(terms), guess[centre.size :])
    return namespace(sums).where(sums.crowded > 0, guess, exact)


def moved(
    layout: Layout, link: Link, point: Point, sums: Sums, position: Vector
) -> tuple[Sums, Float[Any, ""]]:
    """The sums at another position, and the mean square of the change in the scores."""
    move = position - point.position
    change = _pulled(layout, point.frame, sums, move)
    # Only where H is known can a move be said to have taken something out of the residuals.
    gain = (move * (layout.known | (sums.crowded == 0))) @ (2 * sums.score - change)
    square = divide(move @ change, sums.mass)
    score = sums.score - change
    if sums.strayed is not None:
        stray = sums.stray + move @ (2 * sums.strayed + change)
        sums = sums._replace(strayed=sums.strayed + change, stray=stray)
    residual = sums.residual - (gain if link is IDENTITY else 0)
    # All rounds are moved as if they came at the mean time, which errs by the spread of the times.
    mean = divide(sums.times[0], sums.mass)
    timed, spread = sums.timed + mean * (score - sums.score), sums.times[1] - mean * sums.times[0]
    blurred = sums.times + spread * square * (np.arange(3) == 2)
    return sums._replace(score=score, timed=timed, times=blurred, residual=residual), square


def in_bases(layout: Layout, point: Point, sums: Sums, bases: Bases) -> tuple[Point, Sums]:
    """The same point and sums, in the frame whose bases are the present ones times these."""
    frame, weight = point.frame, divide(sums.squared_weight, sums.weight)
    information = layout.restricted(Form(sums.information, sums.mass), bases, layout.places)
    turned = partial(
        layout.restricted, Form(sums.meat, weight * sums.counted), bases, layout.places
    )
    meat = when(sums.counted != 0, turned, sums.meat)
    frame = frame.with_bases(times(frame.bases, bases))
    if sums.strayed is not None:
        sums = sums._replace(strayed=layout.turned(sums.strayed, transposed(bases)))
    position = layout.turned(point.position, tuple(map(inverse, bases)))
    return Point(frame, layout.scatter(layout.gather(position))), sums._replace(
        information=information,
        meat=meat,
        score=layout.turned(sums.score, transposed(bases)),
        timed=layout.turned(sums.timed, transposed(bases)),
        skew=layout.gather(layout.turned(layout.scatter(sums.skew), transposed(bases))),
    )
