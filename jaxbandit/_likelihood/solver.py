"""The minimum of an `Expansion` over the matrices of one rank, in a frame that whitens.

The rank may be traced. Arrays have room for as many directions as are given, and those beyond the
rank are masked. No singular vector is differentiated, so tied singular values are no special case.
A tensor has a rank and a count for each side. `tensors.py` has the steps in which it differs.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from .._core.arrays import namespace
from .._core.loops import in_turn, repeat, repeat_while
from .._core.pytree import select
from .._numerics.factors import completed
from .._numerics.lapack import inverse, inverse_on
from .._numerics.linalg import divide, identity_like, padded
from .._numerics.rank import TEST_LEVEL, rank_p_value
from .._numerics.sides import (
    Ranked,
    across,
    capped,
    is_tensor,
    multiplied,
    raised,
    ranked_sides,
    sides_beyond,
    transposed,
    unfolded,
)
from .._numerics.spectral import decompose
from . import tensors
from .expansion import Expansion, unbent
from .frame import Bases, Layout, Places, Vector, products, tangent_places, times

Directions = tuple[Float[Any, "side count"], ...]
"""Columns that span a matrix's column space, or that of each unfolding of a tensor."""

TOLERANCE, MAX_STEPS = 1e-3, 30
"""A step that gains this share of what one standard error would is the last."""

ROUGHLY = 0.01
"""So is one that gains this share of what still separates it from a goal."""

SHARP = 12
"""A direction that gains so many units of noise for each row and column is cut to in full."""

CONJUGATE_STEPS = 6


def counted(directions: Directions) -> Any:
    """The highest rank that they have room for."""
    counts = tuple(x.shape[1] for x in directions)
    return counts if is_tensor(counts) else counts[0]


def bases_of(layout: Layout, position: Vector, directions: Directions, rank: Any) -> Bases:
    """Bases in which a position's leading part is the top left corner: one sweep of subspace
    iteration, which is exact if the position has that rank."""
    core, count = layout.core(position), counted(directions)
    if is_tensor(layout.shape):
        return tensors.bases_of(core, directions, rank)
    right = completed(core.T @ completed(directions[0], rank)[:, :count], rank)
    return completed(core @ right[:, :count], rank), right


def cut(layout: Layout, position: Vector, bases: Bases, rank: Any) -> Vector:
    """The position without what lies outside that corner."""
    core = multiplied(layout.core(position), transposed(bases))
    core = core * (sides_beyond(layout.shape, rank) == 0)
    return layout.turned(layout.join(core, position[-layout.terms :]), bases)


class Subspace(NamedTuple):
    """The terms, and the entries at those `places` in some bases that are `free`."""

    layout: Layout
    bases: Bases
    places: Places
    free: Bool[Any, " count"]

    def inverse(self, matrix: Float[Any, "size size"]) -> Float[Any, "size size"]:
        xp = namespace(matrix)
        return inverse_on(matrix, xp.concatenate([self.free, np.ones(self.layout.terms, bool)]))

    def information(self, expansion: Expansion) -> Float[Any, "size size"]:
        return self.layout.restricted(expansion.information, self.bases, self.places)

    def carry(self) -> Float[Any, "count+terms size"]:
        return self.layout.carry(self.bases, self.places)

    def turned(self, bases: Bases) -> "Subspace":
        """As it is seen from a frame in which the present one has these bases."""
        return self._replace(bases=times(bases, self.bases))

    def bend(self, position: Vector, slope: Vector, rank: Any) -> tuple[Any, Any]:
        """From a corner K, a step with the side P and the top Q leaves the tangent space by
        P K^-1 Q, and the loss still slopes that way. These are that slope and K^-1."""
        xp, layout, back = namespace(position), self.layout, transposed(self.bases)
        smaller, lines = min(layout.shape), np.indices(layout.shape)
        normal = multiplied(layout.core(slope), back) * (xp.asarray(lines.min(axis=0)) >= rank)
        corner = multiplied(layout.core(position), back)[:smaller, :smaller]
        inside = xp.asarray(lines.max(axis=0)[:smaller, :smaller]) < rank
        # A corner with no inverse has a direction of no strength, which no answer rests on.
        nudge = xp.finfo(corner.dtype).eps * xp.sum(xp.abs(corner))
        corner = corner * inside + identity_like(corner) * xp.where(inside & (nudge > 0), nudge, 1)
        return normal, padded(inverse(corner) * inside, layout.shape[::-1])

    def step(
        self, expansion: Expansion, slope: Vector, bend: Any = None, exact: bool = False
    ) -> Vector:
        """Newton's step within the subspace, whose `bend` comes off the information.

        A frame that is too large to keep every entry whitens well, so a few conjugate gradients
        come near the step, at a fraction of the cost.
        """
        layout, places, (inside, mass) = self.layout, self.places, expansion.information
        # The lines of a basis beyond the last place are never needed.
        box = replace(layout, shape=tuple((places.max(axis=1, initial=-1) + 1).tolist()))
        bases = tuple(x[:, :end] for x, end in zip(self.bases, box.shape, strict=True))
        picks, back = box.picks(places), transposed(bases)

        def vector(found: Float[Any, " size"]) -> Vector:
            return box.turned(box.placed(found, picks), bases)

        def applied(found: Float[Any, " size"]) -> Float[Any, " size"]:
            product = layout.turned(layout.times(expansion.information, vector(found)), back)
            if bend is not None and places.size:
                move = box.core(box.placed(found, picks)).T
                bent = multiplied(move, bend) + multiplied(move, transposed(bend[::-1]))
                product -= box.join(bent, 0 * found[-layout.terms :])
            return product[picks]

        known = layout.turned(slope, back)[picks]
        if layout.whole or exact:
            half = None if bend is None else products(bend, places, places[::-1])
            return vector(self.inverse(unbent(self.information(expansion), half)) @ known)
        terms = divide(1, inside.diagonal()[layout.entries :])
        scales = namespace(known).concatenate([self.free * divide(1, mass), terms])
        return vector(_conjugate_gradients(applied, known, scales))


def _conjugate_gradients(times: Callable[[Any], Any], known: Any, scales: Any) -> Any:
    """Nearly the x with times(x) = known. `scales` are about the inverse of the diagonal."""

    def improve(_: Any, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        found, residual, direction, size = carry
        product = times(direction)
        length = divide(size, direction @ product)
        residual = residual - length * product
        new = residual @ (scales * residual)
        onward = scales * residual + divide(new, size) * direction
        return found + length * direction, residual, onward, new

    start = 0 * known, known, scales * known, known @ (scales * known)
    return repeat(CONJUGATE_STEPS, improve, start)[0]


def tangent_space(
    layout: Layout, position: Vector, bases: Bases, rank: Any, count: Any
) -> Subspace | tensors.Span:
    """At a position whose leading part is the corner in these orthogonal bases."""
    if is_tensor(layout.shape):
        return tensors.tangent_space(layout, position, bases, rank, count)
    places = tangent_places(layout.shape, count)
    return Subspace(layout, bases, places, namespace(bases).asarray(places.min(axis=0)) < rank)


def sweep(
    expansion: Expansion, position: Vector, directions: Directions, rank: Any
) -> tuple[Vector, Directions]:
    """Alternating least squares: the best matrix with these columns, then with its own rows."""
    if is_tensor(expansion.layout.shape):
        return tensors.sweep(expansion, position, directions, rank)
    xp, layout, count = namespace(position), expansion.layout, counted(directions)
    for side, other in enumerate(layout.shape[::-1]):
        basis, core = completed(directions[0], rank), layout.core(position)
        kept = basis[:, :count] * (xp.arange(count) < rank)
        core = core @ kept @ kept.T if side else kept @ (kept.T @ core)
        position, order = layout.join(core, position[-layout.terms :]), 1 - 2 * side
        places = np.indices((count, other)).reshape(2, -1)
        bases: Any = (basis, xp.eye(other, dtype=basis.dtype))[::order]
        space = Subspace(layout, bases, places[::order], xp.asarray(places[0]) < rank)
        position = position + space.step(expansion, expansion.slope(position))
        directions = ((layout.core(position) if side else layout.core(position).T) @ kept,)
    return position, directions


def newton_step(
    expansion: Expansion, position: Vector, space: Any, rank: Any, exact: bool = False
) -> Vector:
    """The step along the matrices of this rank, which curve away from their tangent space."""
    xp, slope = namespace(position), expansion.slope(position)
    step = space.step(expansion, slope, space.bend(position, slope, rank), exact)
    return xp.where(xp.all(xp.isfinite(step)), step, 0)


class Minimum(NamedTuple):
    position: Vector
    directions: Directions
    gain: Float[Any, ""]
    converged: Bool[Any, ""]


def nudged(expansion: Expansion) -> Float[Any, "rows columns"]:
    """C with its own directions first, and after them those of the score."""
    nudge = divide(expansion.score, 100 * expansion.information.outside)
    return expansion.layout.core(expansion.position + nudge)


def leading_directions(expansion: Expansion, count: Ranked) -> Directions:
    """The strongest first."""
    core = nudged(expansion)
    sides = zip(ranked_sides(core.shape), np.atleast_1d(count), strict=True)
    return tuple(decompose(unfolded(core, x), core.ndim == 2).left[:, :n] for x, n in sides)


def minimum(
    expansion: Expansion, directions: Directions, rank: Any, goal: Any = -np.inf
) -> Minimum:
    """Sweeps always descend but may crawl, so each is followed by Newton's step if that gains.

    If all that matters is by how much its gain falls short of a `goal`, that need not be precise.
    """
    xp, layout, count = namespace(expansion), expansion.layout, counted(directions)
    enough = TOLERANCE * expansion.noise

    def improve(carry: tuple[Minimum, Any]) -> tuple[Minimum, Any]:
        last, steps = carry
        position, directions = sweep(expansion, last.position, last.directions, rank)
        bases = bases_of(layout, position, directions, rank)
        space = tangent_space(layout, position, bases, rank, count)
        trial = position + newton_step(expansion, position, space, rank)
        bases = bases_of(layout, trial, directions, rank)
        trial = cut(layout, trial, bases, rank)
        plain, bold = expansion.gain(position), expansion.gain(trial)
        position = xp.where(bold > plain, trial, position)
        turned = tuple(x[:, : own.shape[1]] for x, own in zip(bases, directions, strict=False))
        directions = select(bold > plain, turned, directions)
        gain = xp.where(bold > plain, bold, plain)
        settled = gain - last.gain <= xp.maximum(enough, ROUGHLY * (goal - gain))
        return Minimum(position, directions, gain, settled), steps + 1

    start = Minimum(
        expansion.position, directions, xp.full_like(enough, -np.inf), xp.asarray(False)
    )
    carry = start, xp.asarray(0)
    return repeat_while(lambda x: ~x[0].converged & (x[1] < MAX_STEPS), improve, carry)[0]


def next_p_value(expansion: Expansion, here: Minimum, above: Minimum, rank: Any) -> Any:
    """Of a rank, from what one more direction gains. The noise may be larger along it."""
    layout, move = expansion.layout, above.position - here.position
    along = divide(*(move @ layout.times(x, move) for x in (expansion.meat, expansion.information)))
    noise = namespace(along).maximum(along, expansion.noise)
    return rank_p_value(divide(above.gain - here.gain, noise), layout.shape, rank)


def search(
    expansion: Expansion, lowest: Any, highest: Any, bound: Any
) -> tuple[Any, Minimum, Minimum, Any]:
    """The first rank in a range that the test accepts, or else the last; the minima one rank lower
    and at that rank; and the test's p-value. `bound` is `highest` or more, and is not traced."""
    if is_tensor(expansion.layout.shape):
        return _search_by_side(expansion, lowest, highest, capped(bound, expansion.layout.shape))
    xp, count = namespace(expansion), min(bound + 1, *expansion.layout.shape)
    directions, zero = leading_directions(expansion, count), 0 * expansion.noise
    # Conjugate gradients crawl between tied directions, at a rank too low to need many digits.
    layout, left = expansion.layout, directions[0] * (xp.arange(count) < lowest)
    core, terms = layout.core(expansion.position), expansion.position[-layout.terms :]
    far = expansion.gain(layout.join(left @ (left.T @ core), terms))
    far -= SHARP * sum(layout.shape) * expansion.noise

    def climb(carry: Any) -> Any:
        rank, _, below, here, _ = carry
        goal = xp.where((rank + 2 < lowest) & (not layout.whole), far, -np.inf)
        above = minimum(expansion, directions, xp.minimum(rank + 2, count), goal)
        return rank + 1, below, here, above, next_p_value(expansion, here, above, rank + 1)

    def unfinished(carry: Any) -> Any:
        return (carry[0] < lowest) | ((carry[0] < highest) & (carry[4] < TEST_LEVEL))

    # The first three turns only fill the places for the ranks around the lowest.
    blank = Minimum(expansion.position, directions, zero, xp.asarray(False))
    start = xp.asarray(lowest - 3), blank, blank, blank, zero
    rank, below, here, _, p_value = repeat_while(unfinished, climb, start)
    return rank, below, here, p_value


def _search_by_side(
    expansion: Expansion, lowest: Any, highest: Any, bound: Ranked
) -> tuple[Any, Minimum, Minimum, Any]:
    """Each side climbs while its own test refutes it, and has its own minimum one rank lower."""
    xp, directions = namespace(expansion), leading_directions(expansion, bound)

    def climb(carry: Any) -> Any:
        here = minimum(expansion, directions, rank := carry[0])
        p_value, rising = tensors.tested(expansion, here.position, here.directions, rank)
        return raised(rank + rising, highest), rank, here, p_value

    def lowered(side: Any) -> Minimum:
        lower = rank - (xp.arange(len(rank)) == side).astype(rank.dtype)
        return minimum(expansion, directions, xp.minimum(lower, across(lower)), here.gain)

    zero, rank = 0 * expansion.noise, xp.zeros(len(directions), int) + xp.asarray(lowest)
    start = rank, rank - 1, Minimum(expansion.position, directions, zero, xp.asarray(False)), zero
    _, rank, here, p_value = repeat_while(lambda x: xp.any(x[0] != x[1]), climb, start)
    return rank, in_turn(lowered, xp.arange(len(rank))), here, p_value
