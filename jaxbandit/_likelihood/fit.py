"""From an `Expansion` to an estimate and its sandwich variance: docs/likelihood.md."""

import math
from dataclasses import field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float

from .._core.arrays import laid_out, namespace
from .._core.loops import fixed, for_each, in_turn
from .._core.pytree import STATIC, pytree
from .._numerics.lapack import inverse, inverse_on
from .._numerics.linalg import divide, identity_like
from .._numerics.rank import TEST_LEVEL, Kept, kept_beyond
from .._numerics.sides import (
    Ranked,
    capped,
    is_tensor,
    multiplied,
    outer,
    sides_beyond,
    transposed,
    unfolded,
)
from .._numerics.spectral import decompose, tangent_dimension
from .._numerics.tucker import nearest, nonzero
from .expansion import Expansion
from .frame import Bases, Form, Frame, Layout, Point, Vector, tangent_places, times
from .solver import bases_of, cut, newton_step, search, tangent_space
from .whitening import line_variances, whiteners


class Sample(NamedTuple):
    """An arm's rounds, as the fit takes them."""

    frame: Frame
    expansion: Expansion
    variances: Float[Any, "rows columns"]
    """Of the contexts' entries."""
    count: Float[Any, ""]
    """How many rounds of equal weight would be worth as much."""

    def sizes(self) -> Float[Any, " size"]:
        """H's diagonal. Where nothing varies, what its row and its column would suggest."""
        layout, (inside, mass) = self.expansion.layout, self.expansion.information
        xp, diagonal = namespace(inside), inside.diagonal()
        mass = xp.where(mass > 0, mass, 1)
        if layout.whole:
            usual = mass * outer(line_variances(self.variances, self.count)).ravel()
            entries = xp.where(diagonal[: layout.entries] > 0, diagonal[: layout.entries], usual)
        else:
            entries = xp.maximum(diagonal[: layout.entries], mass)
        terms = diagonal[layout.entries :]
        return xp.concatenate([entries, xp.where(terms > 0, terms, mass)])

    def whitened(self, expansion: Expansion) -> tuple[Expansion, Bases]:
        """An expansion in a frame that whitens, and that frame's bases in this one.

        A frame of all the entries is the user's own, and any other is white already.
        """
        if not expansion.layout.whole:
            return expansion, tuple(map(identity_like, self.frame.bases))
        information = self.expansion.information.inside
        bases = whiteners(expansion.layout, self.frame, information, self.variances, self.count)
        return expansion.in_bases(bases), bases


class Solution(NamedTuple):
    """The best fit of one rank, and the step from it to the best of any rank."""

    sample: Sample
    rank: Any
    cut: Vector
    rest: Vector
    bases: Bases
    """They whiten the contexts, and begin with the cut's own directions."""
    tangent: Float[Any, "size size"]
    """The inverse of H within the tangent space."""
    whole: Float[Any, "size size"]
    """The inverse of H."""
    seen: Float[Any, "size size"]
    """The same, except that where H has no information, the rank is left to supply it."""
    ridge: Float[Any, " size"]
    noise: Float[Any, ""]
    weakest: Float[Any, ""]
    """What the last direction gains, in units of the noise: for a tensor, on each side."""
    mean_square: Float[Any, ""]
    """That of the rest, in the same units."""
    p_value: Float[Any, ""]
    converged: Bool[Any, ""]

    @property
    def refuted(self) -> Bool[Any, ""]:
        return self.p_value < TEST_LEVEL

    def kept(self, soft: bool = False, assumed: bool = True) -> Kept:
        unassumed = (self.refuted & (not soft)) | (not assumed) | ~self.converged
        kept = kept_beyond(self.weakest, unassumed, self.sample.variances.shape, self.rank)
        return kept.softened(self.mean_square) if soft else kept

    def position(self, kept: Kept) -> Vector:
        return self.cut + kept.share * self.rest

    def bread(self, share: Any) -> Float[Any, "size size"]:
        """How the score moves an estimate that keeps this share."""
        blend = (1 - share) * self.tangent + share * self.seen
        return namespace(blend).where(share < 1, blend, self.whole)

    def parameters(self, kept: Kept) -> Any:
        """How many rounds' worth of noise the estimate takes out of the residuals."""
        layout = self.sample.expansion.layout
        low, most = layout.parameters(self.rank), layout.size - (not layout.intercept)
        low = namespace(kept).asarray(low, kept.share.dtype)
        return low + kept.share * (2 - kept.share) * (most - low)


def solve(
    sample: Sample, lowest: Any, highest: Any, bound: Ranked, rounding: float, caution: Any = 1
) -> Solution:
    """At the first rank in a range that the data accept, or else at the last.

    `rounding` is the share of H's diagonal that errors of rounding may reach. A ridge of that size
    keeps the fit from following them, and marks what the data do not identify. Outside the
    coordinates, the test of the rank allows for `caution` times the usual noise.
    """
    xp, ridge = namespace(sample), rounding * fixed(sample.sizes())
    expansion, layout = sample.expansion.damped(ridge), sample.expansion.layout
    white, whitening = sample.whitened(expansion)
    tested = replace(white, meat=Form(white.meat.inside, caution * white.meat.outside))
    rank, below, here, p_value = search(fixed(tested), lowest, highest, bound)
    lower = below.position
    lower = for_each(white.gain, lower) if is_tensor(layout.shape) else white.gain(lower)
    weakest = divide(white.gain(here.position) - lower, white.noise)

    # One more step gives the minimum its derivative, if it is sharp enough to be used at all.
    count, directions = capped(bound, layout.shape), here.directions
    turn = bases_of(layout, here.position, directions, rank)
    space = tangent_space(layout, here.position, turn, rank, count)
    sharp = kept_beyond(weakest, False, layout.shape, rank).share < 1
    step = newton_step(white, here.position, space, rank, exact=True)
    position = here.position + xp.where(sharp, step, 0)
    turn = bases_of(layout, position, directions, rank)
    space = tangent_space(layout, position, turn, rank, count).turned(whitening)
    position = layout.turned(cut(layout, position, turn, rank), whitening)

    bases, carry, (information, mass) = times(whitening, turn), space.carry(), expansion.information
    tangent = laid_out(carry.T) @ space.inverse(space.information(expansion)) @ carry
    whole, slope = inverse_on(information), expansion.slope(position)
    informed = identity_like(whole) - whole * ridge
    beyond = informed @ informed @ (whole - tangent)
    # The rest also makes up for a cut that has stopped short of its minimum.
    rest = layout.times(Form(tangent + beyond, divide(1, mass)), slope)
    chance = xp.sum(beyond * expansion.meat.inside)
    chance += int(np.sum(~layout.known)) * divide(expansion.meat.outside, mass)
    is_low = tangent_dimension(layout.shape, rank) < math.prod(layout.shape)
    mean_square = xp.where(is_low, divide(slope @ rest, chance), 0)
    found = white.noise, weakest, mean_square, p_value, here.converged
    return Solution(
        sample, rank, position, rest, bases, tangent, whole, tangent + beyond, ridge, *found
    )


@pytree
class Estimated:
    """An arm's matrix and coefficients, and the variance of any linear function of them."""

    layout: Layout = field(metadata=STATIC)
    bound: Ranked = field(metadata=STATIC)
    point: Point
    rank: Any
    covariance: Float[Any, "size size"]
    """Of the coordinates."""
    bases: Bases
    """They whiten the contexts."""
    beyond: Float[Any, "rows columns"]
    """The further variance of each entry in those bases."""
    blindness: Float[Any, "size size"]
    """A quadratic form that is positive for a target which rests on the ridge more than on H."""
    unseen: Bool[Any, "rows columns"]
    """Entries that the data say nothing about, although that form does not show it."""

    @property
    def matrix(self) -> Float[Any, "rows columns"]:
        return self.point.matrix

    @property
    def coefficients(self) -> Float[Any, " terms"]:
        return self.point.coefficients

    def features(self, targets: Any, terms: Float[Any, "n terms"]) -> Float[Any, "n size"]:
        """Of each <matrix, target> + coefficients' terms."""
        frame = self.point.frame
        return frame.features(self.layout, *frame.centred(targets, terms))

    def entry_features(self, row: Any) -> Float[Any, "columns size"]:
        return self.point.frame.entry_features(self.layout, row)

    def variances(self, targets: Any, terms: Float[Any, "n terms"]) -> Float[Any, " n"]:
        xp, (centred, _) = namespace(self, targets), self.point.frame.centred(targets, terms)
        white = multiplied(centred, transposed(self.bases))
        further = xp.tensordot(white**2, self.beyond, self.beyond.ndim)
        unseen = xp.any(self.unseen & (centred != 0), axis=tuple(range(1, centred.ndim)))
        return xp.where(unseen, np.inf, self._variances(self.features(targets, terms)) + further)

    def entry_variances(self) -> Float[Any, "rows columns"]:
        xp = namespace(self)
        if not self.unseen.size:
            return xp.zeros(self.unseen.shape)
        layout, bases = self.layout, transposed(self.point.frame.bases)
        if layout.whole:  # Side by side, this is far less work than a row of features at a time.
            forms = (Form(x, 0) for x in (self.covariance, self.blindness))
            own, blind = (layout.restricted(x, bases, layout.places).diagonal() for x in forms)
            inside = layout.core(xp.where(blind > 0, np.inf, own))
        else:
            rows = xp.arange(layout.shape[0])
            inside = in_turn(lambda row: self._variances(self.entry_features(row)), rows)
        further = multiplied(self.beyond, [x**2 for x in self.bases])
        return xp.where(self.unseen, np.inf, inside.reshape(further.shape) + further)

    def discrepancy(self, other: Self, between: Any = None) -> tuple[Any, Any]:
        """Wald's statistic for two arms' difference, and its degrees of freedom.

        It is taken in the tangent space of their pooled fit, which for equal arms is independent
        of the difference. `between` is the covariance of this arm's coordinates with the other's.
        """
        xp, shape, arms = namespace(self), self.layout.shape, (self, other)
        own, others = (xp.sum(divide(1, arm.entry_variances())) for arm in arms)
        pooled = self.matrix + divide(others, own + others) * (other.matrix - self.matrix)
        back, rank = [inverse(x).T for x in self.bases], xp.maximum(self.rank, other.rank)
        count = capped(np.maximum(self.bound, other.bound), shape)
        directions = _tensor_directions if is_tensor(shape) else _matrix_directions
        targets, free, further = directions(multiplied(pooled, transposed(back)), back, rank, count)

        def covariance(arm: Estimated, features: Any) -> Any:
            return features @ arm.covariance @ features.T + further(arm)

        no_terms = xp.zeros((len(targets), self.layout.terms), targets.dtype)
        features = [arm.features(targets, no_terms) for arm in arms]
        total = sum(map(covariance, arms, features))
        if between is not None:
            shared = features[0] @ between @ features[1].T
            total = total - shared - shared.T
        gap = xp.tensordot(targets, self.matrix - other.matrix, len(shape))
        return gap @ inverse_on(total, free) @ gap, xp.sum(free, dtype=gap.dtype)

    def _variances(self, features: Float[Any, "n size"]) -> Float[Any, " n"]:
        variances, blind = (
            (features @ form * features).sum(axis=1) for form in (self.covariance, self.blindness)
        )
        return namespace(variances).where(blind > 0, np.inf, variances)


def _matrix_directions(white: Any, back: Any, rank: Any, count: int) -> tuple[Any, Any, Any]:
    """Targets that span the tangent space at a whitened fit, if `back` undoes the whitening; which
    of them the rank uses; and the function that gives an arm's further covariance between them."""
    turn, places = decompose(white), tangent_places(white.shape, count)
    lines = (back[0] @ turn.left).T[places[0]], (back[1] @ turn.right).T[places[1]]

    def further(arm: Estimated) -> Any:  # A matrix's `beyond` is an outer product.
        weights = arm.beyond[:, -1], arm.beyond[-1] > 0
        return math.prod(x * w @ x.T for x, w in zip(times(lines, arm.bases), weights, strict=True))

    free = namespace(white).asarray(places.min(axis=0)) < rank
    return lines[0][:, :, None] * lines[1][:, None, :], free, further


def _tensor_directions(white: Any, back: Any, rank: Any, count: Any) -> tuple[Any, Any, Any]:
    basis = nearest(white, rank, count).subspaces().basis
    targets = multiplied(basis, back)

    def further(arm: Estimated) -> Any:
        own = unfolded(multiplied(targets, transposed(arm.bases)), 0)
        return own * arm.beyond.ravel() @ own.T

    return targets, nonzero(basis), further


def sandwich(solution: Solution, kept: Kept, meat: Form, bound: Ranked) -> Estimated:
    """The estimate that keeps so much beyond the rank, with the covariance bread meat bread."""
    xp, (frame, expansion, variances, _) = namespace(solution), solution.sample
    layout, (information, mass) = expansion.layout, expansion.information
    bread, needed = solution.bread(kept.deviation), solution.bread(1 * (kept.deviation >= 1))
    # The ridge counts as a prior, which gives a direction with no data a vast variance.
    guessed = needed * solution.ridge @ needed
    covariance = bread @ meat.inside @ bread.T + solution.noise * guessed
    blindness = fixed(2 * guessed - needed)  # `needed` inverts H plus the ridge.

    bases = times(frame.bases, solution.bases)
    bases, width = (bases, solution.rank) if layout.whole else (frame.bases, layout.width)
    # The cut's curvature adds to the variance beyond the rank, by one order less for each further
    # side. Outside the coordinates, so does what is kept there.
    order, curvature = sides_beyond(layout.shape, width), kept.second_order
    curvature = sum(curvature ** (x - 1) * (order == x) for x in range(2, order.ndim + 1))
    beyond = curvature + (order > 1) * (0 if layout.whole else kept.deviation**2)
    # In the user's own frame, entries with large units would decide what noise is typical.
    typical = divide(*(xp.sum(solution.whole * x) for x in (meat.inside, information)))
    beyond = divide(typical if layout.whole else divide(meat.outside, mass), mass) * beyond
    if layout.whole and is_tensor(layout.shape):  # Each further side leaves the bases less white.
        known = layout.restricted(expansion.information, solution.bases, layout.places)
        beyond *= divide(mass, xp.maximum(layout.core(known.diagonal()), mass))

    constant, sides = variances <= 0, range(variances.ndim)
    unseen = outer(xp.all(constant, axis=tuple(x for x in sides if x != side)) for side in sides)
    unseen |= constant & (kept.share > 0) & (not layout.whole)
    point = Point(frame, solution.position(kept))
    return Estimated(
        layout, bound, point, solution.rank, covariance, bases, beyond, blindness, unseen
    )
