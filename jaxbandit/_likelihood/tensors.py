"""The solver's steps for a tensor, whose subspaces are not just some entries in other bases."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from .._core.arrays import namespace
from .._numerics.factors import completed
from .._numerics.lapack import inverse_on
from .._numerics.linalg import divide, identity_like
from .._numerics.rank import TEST_LEVEL, rank_p_value
from .._numerics.sides import folded, multiplied, replaced, unfolded
from .._numerics.spectral import decompose
from .._numerics.tucker import Directions, Tucker, first, nonzero, projected, swept
from .expansion import Expansion, unbent
from .frame import Bases, Layout, Vector


class Span(NamedTuple):
    """The terms, and those of some moves away from a tensor that are `free`: see `Subspace`."""

    layout: Layout
    origin: Tucker
    moves: Float[Any, "count *shape"]
    free: Bool[Any, " count"]

    def inverse(self, matrix: Float[Any, "size size"]) -> Float[Any, "size size"]:
        xp = namespace(matrix)
        return inverse_on(matrix, xp.concatenate([self.free, np.ones(self.layout.terms, bool)]))

    def information(self, expansion: Expansion) -> Float[Any, "size size"]:
        carry, (inside, mass) = self.carry(), expansion.information
        if self.layout.whole:
            return carry @ inside @ carry.T
        flat = unfolded(self.moves, 0)
        overlaps = self.layout.with_terms(flat @ flat.T)
        return (carry @ inside - mass * carry) @ carry.T + mass * overlaps

    def carry(self) -> Float[Any, "count+terms size"]:
        return self.layout.with_terms(self.moves[:, *self.layout.places])

    def turned(self, bases: Bases) -> "Span":
        return self._replace(moves=multiplied(self.moves, bases))

    def bend(self, position: Vector, slope: Vector, rank: Any) -> Float[Any, "count count"]:
        return self.origin.bend(self.moves, self.layout.core(slope))

    def step(
        self, expansion: Expansion, slope: Vector, bend: Any = None, exact: bool = True
    ) -> Vector:
        terms, flat = self.layout.terms, unfolded(self.moves, 0)
        known = self.layout.join(flat @ slope[:-terms], slope[-terms:])
        found = self.inverse(unbent(self.information(expansion), bend)) @ known
        return self.layout.join(found[:-terms] @ flat, found[-terms:])


def _kept(columns: Any, rank: Any) -> Directions:
    return first(tuple(map(completed, columns, rank)), rank, tuple(x.shape[1] for x in columns))


def bases_of(core: Float[Any, "*shape"], columns: Any, rank: Any) -> Bases:
    return tuple(
        completed(x.T, r) for x, r in zip(swept(core, _kept(columns, rank)), rank, strict=True)
    )


def tangent_space(layout: Layout, position: Vector, bases: Bases, rank: Any, count: Any) -> Span:
    origin = projected(layout.core(position), first(bases, rank, count))
    basis = origin.subspaces().basis
    return Span(layout, origin, basis, nonzero(basis))


def sweep(expansion: Expansion, position: Vector, columns: Any, rank: Any) -> tuple[Vector, Any]:
    """Alternating least squares: the best core for these directions, then each side's best."""
    layout = expansion.layout

    def improved(position: Vector, moves: Any) -> Vector:
        space = Span(layout, here, moves, nonzero(moves))
        return position + space.step(expansion, expansion.slope(position))

    here = projected(layout.core(position), _kept(columns, rank))
    position = improved(layout.join(here.matrix, position[-layout.terms :]), here.core_moves())
    for side, own in enumerate(here.directions):
        here = here._replace(matrix=layout.core(position))
        position = improved(position, here.side_moves(side, identity_like(own)))
        found = unfolded(layout.core(position), side) @ here.partners(side).T
        columns = replaced(columns, side, found)
    return position, columns


def tested(
    expansion: Expansion, position: Vector, columns: Any, rank: Any
) -> tuple[Float[Any, ""], Bool[Any, " sides"]]:
    """The rank's p-value, from the score along the strongest direction that each unfolding lacks;
    and which sides should rise. The noise may be larger along such a direction."""
    xp, layout, slope = namespace(position), expansion.layout, expansion.slope(position)

    def strength(side: int, own: Float[Any, "count side"]) -> Float[Any, ""]:
        matrix = unfolded(layout.core(slope), side)
        left, values, right = decompose(matrix - own.T @ (own @ matrix), full=False)
        move = folded(xp.outer(left[:, 0], right[:, 0]), side, layout.shape)
        move = layout.join(move, 0 * slope[-layout.terms :])
        meat, mass = (move @ layout.times(x, move) for x in (expansion.meat, expansion.information))
        return divide(values[0] ** 2, xp.maximum(meat, expansion.noise * mass))

    strengths = xp.stack([strength(*x) for x in enumerate(_kept(columns, rank))])
    p_values = rank_p_value(strengths, layout.shape, xp.asarray(rank))
    # What one side lacks also disturbs the others, so those that lack much less wait their turn.
    strengths = strengths * (p_values < TEST_LEVEL)
    return xp.min(p_values), strengths > xp.max(strengths) / 2
