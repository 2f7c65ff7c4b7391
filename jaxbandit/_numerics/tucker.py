"""A tensor of low Tucker rank, and its tangent space: docs/tensors.md.

Directions beyond a traced rank are rows of zeros, which every formula here leaves at zero.
"""

from functools import reduce
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from .._core.arrays import namespace
from .._core.loops import repeat
from .factors import completed, factorise, orthonormal, turned_towards
from .lapack import inverse_on
from .linalg import identity_like
from .sides import folded, multiplied, replaced, unfolded
from .spectral import decompose, tangent_dimension

SWEEPS = 8
"""Where a cut is used at all, each divides its error, and that of its derivative, by 5 or more."""

Directions = tuple[Float[Any, "*arms rank side"], ...]
"""Orthonormal rows for each side."""


class TangentSpace(NamedTuple):
    """What `Subspaces` is to a matrix."""

    directions: Directions
    basis: Float[Any, "count *shape"]
    """Orthonormal tensors, and some that are zero."""

    def core(self, tensor: Float[Any, "..."]) -> Float[Any, "..."]:
        return projected(tensor, self.directions).matrix

    def tangent(self, tensor: Any, form: str = "tangent") -> Float[Any, "..."]:
        xp, sides = namespace(self, tensor), len(self.directions)
        along = xp.tensordot(tensor, xp.moveaxis(self.basis, 0, -1), sides)
        found = xp.tensordot(along, self.basis, 1)
        return found - self.core(tensor) if form == "published" else found

    def outside(self) -> Float[Any, "*shape"]:
        return 1 - (self.basis**2).sum(axis=0)


class Tucker(NamedTuple):
    """What `Factors` is to a matrix."""

    matrix: Float[Any, "*arms_and_shape"]
    directions: Directions

    @property
    def rank(self) -> tuple[int, ...]:
        return tuple(x.shape[-2] for x in self.directions)

    @property
    def parameters(self) -> int:
        return tangent_dimension(self.matrix.shape, self.rank)

    def partners(self, side: int) -> Float[Any, "rank others"]:
        """Orthonormal rows that span those of an unfolding."""
        return orthonormal(self.directions[side] @ unfolded(self.matrix, side))

    def core_moves(self) -> Float[Any, "count *shape"]:
        """The ways to change the tensor that keep all its directions."""
        return reduce(namespace(self).kron, self.directions).reshape(-1, *self.matrix.shape)

    def side_moves(self, side: int, towards: Float[Any, "n side"]) -> Float[Any, "count *shape"]:
        """Those that move one side's directions towards some vectors, and keep all else."""
        moves = towards[:, None, :, None] * self.partners(side)[:, None]
        return folded(
            moves.reshape(len(moves) * moves.shape[1], *moves.shape[2:]), side, self.matrix.shape
        )

    def subspaces(self) -> TangentSpace:
        moves = [self.core_moves()]
        for side, own in enumerate(self.directions):
            others = completed(own.T, len(own)).T
            moves.append(self.side_moves(side, others - others @ own.T @ own))
        return TangentSpace(self.directions, namespace(self).concatenate(moves))

    def bend(self, basis: Float[Any, "count *shape"], slope: Any) -> Float[Any, "count count"]:
        """Half of what the tensors of this rank curve towards a slope, along the tangent basis.

        A move that turns a side's directions by B also turns the rest of itself by B. Two sides
        that both turn would be counted twice, so the moves outside the core count half.
        """
        space, total = TangentSpace(self.directions, basis), 0
        normal, rest = slope - space.tangent(slope), (basis + space.core(basis)) / 2
        for side, own in enumerate(self.directions):
            rows, outside = own @ unfolded(self.matrix, side), identity_like(own) - own.T @ own
            turns = unfolded(basis, side, 1) @ (inverse_on(rows @ rows.T) @ rows).T
            pulls = outside @ unfolded(normal, side) @ (own @ unfolded(rest, side, 1)).mT
            total = total + unfolded(turns, 0) @ unfolded(pulls, 0).T
        return total

    def tangent_square(self, tensor: Float[Any, "*shape"]) -> Float[Any, ""]:
        """About the squared length of a tensor's tangent part. Its core counts more than once."""
        parts = [unfolded(tensor, x) @ self.partners(x).T for x in range(tensor.ndim)]
        return sum((part**2).sum() for part in [*parts, multiplied(tensor, self.directions)])

    def following(self, tensor: Float[Any, "*shape"], inertia: float) -> "Tucker":
        """One sweep of subspace iteration, in which each side is cut before the next is turned.

        The first side sees the whole tensor, so it finds a direction that the others still lack.
        """
        directions, rest = [], tensor
        for side, own in enumerate(self.directions):
            directions.append(turned_towards(unfolded(rest, side), own, inertia))
            rest = multiplied(rest, replaced([None] * tensor.ndim, side, directions[-1]))
        return Tucker(multiplied(rest, [x.T for x in directions]), tuple(directions))


def nonzero(moves: Float[Any, "count *shape"]) -> Bool[Any, " count"]:
    """Which have the length 1, and not 0 but for rounding."""
    return unfolded(moves**2, 0).sum(axis=1) > 0.5


def projected(tensor: Float[Any, "..."], directions: Directions) -> Tucker:
    return Tucker(multiplied(tensor, [x.T @ x for x in directions]), directions)


def first(bases: Any, rank: Any, count: tuple[int, ...]) -> Directions:
    """The first columns of each basis, with room for `count` of them."""
    xp, sides = namespace(bases, rank), zip(bases, rank, count, strict=True)
    return tuple(basis[:, :most].T * (xp.arange(most) < r)[:, None] for basis, r, most in sides)


def swept(tensor: Float[Any, "*shape"], directions: Directions) -> Directions:
    """Higher-order orthogonal iteration: each side turns while the others are cut."""
    for side in range(tensor.ndim):
        matrix = unfolded(multiplied(tensor, replaced(directions, side, None)), side)
        directions = replaced(directions, side, turned_towards(matrix, directions[side], 0))
    return directions


def nearest(
    tensor: Float[Any, "*shape"], rank: Any, count: tuple[int, ...], sweeps: int = SWEEPS
) -> Tucker:
    """The best approximation of a rank up to `count`, from the unfoldings' singular vectors.

    They are only a start, so tied singular values do not harm its derivative.
    """
    bases = [decompose(x @ x.T).left for x in (unfolded(tensor, x) for x in range(tensor.ndim))]
    return projected(
        tensor, repeat(sweeps, lambda _, x: swept(tensor, x), first(bases, rank, count))
    )


def factorised(rank: Any, start: Float[Array, "*shape"], key: PRNGKeyArray) -> Any:
    """A learner's start as `Factors` or a `Tucker`. Zero gets random directions."""
    if not np.ndim(rank):
        return factorise(start, rank, key)
    sides = zip((unfolded(start, x) for x in range(start.ndim)), rank, strict=True)
    keys = iter(jax.random.split(key, start.ndim))
    return projected(start, tuple(factorise(x @ x.T, r, next(keys)).left for x, r in sides))
