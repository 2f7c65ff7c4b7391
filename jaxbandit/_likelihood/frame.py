"""Coordinates for one arm's score, <M, X - centre> + b'(z - centre), with M = left C right'.

A *vector* holds every entry of C, row by row, and then b. The *coordinates* are the places of a
vector for which second moments are kept. A tensor has one more basis for each further side.
"""

import math
import operator
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from .._core.arrays import laid_out, namespace
from .._numerics.linalg import divide, identity_like, padded
from .._numerics.sides import Ranked, Shape, multiplied, per_side, replaced, transposed, unfolded
from .._numerics.spectral import tangent_dimension

Vector = Float[Any, " entries+terms"]
Places = Int[np.ndarray, "sides count"]
Bases = tuple[Float[Any, "side side"], ...]

MAX_WHOLE = 400
"""Up to this many entries, second moments are kept for all of them. That costs their square."""


def tangent_places(shape: Shape, rank: Ranked) -> Places:
    """The first rows of C, then the rest of its first columns: the tangent space at a matrix that
    is zero outside its top left corner. A tensor's lies within these places."""
    ranks, parts = per_side(rank, shape), []
    for side in reversed(range(len(shape))):
        start = ranks[side] if parts else 0
        *others, own = np.indices((*ranks[:side], *ranks[side + 1 :], shape[side] - start))
        parts.append(np.reshape([*others[:side], own + start, *others[side:]], (len(shape), -1)))
    return np.hstack(parts)


def times(first: Bases, second: Bases) -> Bases:
    return tuple(x @ y for x, y in zip(first, second, strict=True))


class Form(NamedTuple):
    """A symmetric matrix over vectors: known between the coordinates, and isotropic outside."""

    inside: Float[Any, "size size"]
    outside: Float[Any, ""]


@dataclass(frozen=True)
class Layout:
    """The coordinates are the first `width` rows and columns of C, and the terms of b."""

    shape: Shape
    width: Ranked
    terms: int
    """The intercept and the covariates."""
    intercept: bool = True

    @cached_property
    def whole(self) -> bool:
        """Whether every entry is a coordinate, so that nothing has to be guessed."""
        return int(np.sum(np.less(self.width, self.shape))) < 2

    @cached_property
    def places(self) -> Places:
        """The row and the column of each coordinate in C."""
        every = np.indices(self.shape).reshape(len(self.shape), -1)
        return every if self.whole else tangent_places(self.shape, self.width)

    @property
    def entries(self) -> int:
        """How many coordinates are entries of C. The intercept's comes next."""
        return self.places.shape[1]

    @property
    def size(self) -> int:
        return self.entries + self.terms

    @cached_property
    def known(self) -> Bool[np.ndarray, " entries+terms"]:
        """Which places of a vector are coordinates."""
        return self.scatter(np.ones(self.size)) > 0

    def parameters(self, rank: Any) -> Any:
        """How many free parameters a fit of this rank has."""
        return tangent_dimension(self.shape, rank) + self.terms - (not self.intercept)

    def core(self, vector: Vector) -> Float[Any, "rows columns"]:
        return vector[: -self.terms].reshape(self.shape)

    def join(self, core: Float[Any, "rows columns"], terms: Float[Any, " terms"]) -> Vector:
        return namespace(core, terms).concatenate([core.ravel(), terms])

    def gather(self, vector: Vector) -> Float[Any, " size"]:
        return vector if self.whole else vector[self._picks]

    def scatter(self, coordinates: Float[Any, " size"]) -> Vector:
        """The vector that is zero outside the coordinates."""
        return coordinates if self.whole else self.placed(coordinates, self._picks)

    def picks(self, places: Places) -> Int[np.ndarray, " count+terms"]:
        """Where a vector has the entries at these places, and the terms."""
        terms = math.prod(self.shape) + np.arange(self.terms)
        return np.concatenate([np.ravel_multi_index(tuple(places), self.shape), terms])

    @cached_property
    def _picks(self) -> Int[np.ndarray, " size"]:
        return self.picks(self.places)

    def placed(self, values: Float[Any, " n"], picks: Int[np.ndarray, " n"]) -> Vector:
        """The vector that has these values there, and zeros elsewhere."""
        xp, sources = namespace(values), np.full(math.prod(self.shape) + self.terms, len(values))
        sources[picks] = np.arange(len(values))
        return xp.concatenate([values, xp.zeros(1, values.dtype)])[sources]

    def times(self, form: Form, vector: Vector) -> Vector:
        inside = self.scatter(form.inside @ self.gather(vector))
        return inside if self.whole else inside + form.outside * vector * ~self.known

    def turned(self, vector: Vector, bases: Bases) -> Vector:
        """With left C right' in the place of C."""
        return self.join(multiplied(self.core(vector), bases), vector[-self.terms :])

    def carry(self, bases: Bases, places: Places) -> Float[Any, "count+terms size"]:
        """From the coordinates of a context to its entries at `places` in other bases."""
        return self._products(transposed(bases), places, self.places)

    def restricted(self, form: Form, bases: Bases, places: Places) -> Float[Any, "count count"]:
        """A form between the entries at `places` in other bases, and the terms."""
        carried = partial(self._carried, bases, places)
        if self.whole:
            return carried(laid_out(carried(form.inside).T))
        excess = form.inside - form.outside * identity_like(form.inside)
        overlaps = self._products([laid_out(x.T) @ x for x in bases], places, places)
        return carried(laid_out(carried(excess).T)) + form.outside * overlaps

    def _carried(self, bases: Bases, places: Places, columns: Float[Any, "size n"]) -> Any:
        """`carry` times some columns. One side at a time, that is a fraction of the work."""
        xp, n, (left, right, *further) = namespace(bases, columns), columns.shape[1], bases
        if self.whole:
            entries, terms = xp.split(columns, [self.entries])
            # A tangent space is two thin boxes: the first rows, and the rest of the first columns.
            boxed = places.shape[1] == np.prod(places.max(axis=1, initial=-1) + 1)
            cuts = [] if boxed else [np.argmax(places[0] > places.min(axis=0).max())]
            boxes = np.split(places, cuts, axis=1)
            parts = (_in_box(entries.reshape(*self.shape, n), bases, x) for x in boxes if x.size)
            return xp.concatenate([*parts, terms])
        if further or not np.array_equal(places, self.places):
            return self.carry(bases, places) @ columns
        r = int(np.max(self.width))
        top, side, terms = xp.split(columns, [r * len(right), self.entries])
        top, side = top.reshape(r, -1, n), side.reshape(r, -1, n)
        # These are the first rows of left' C, and the first columns of C right.
        rows = multiplied(top, (left[:r, :r].T, None, None))
        rows += padded(_each(left[r:, :r].T, side).swapaxes(0, 1), rows.shape)
        lines = multiplied(side, (right[:r, :r].T, None, None))
        lines = xp.concatenate([_each(right[:, :r].T, top).swapaxes(0, 1), lines], axis=1)
        parts = _each(right.T, rows), _each(left[:, r:].T, lines)
        return xp.concatenate([*(x.reshape(-1, n) for x in parts), terms])

    def _products(self, bases: Any, new: Places, old: Places) -> Float[Any, "new+terms old+terms"]:
        """`products`, in which each term is one more line of every basis, and stays as it is."""
        terms = np.add.outer(self.shape, np.arange(self.terms))
        return products(map(self.with_terms, bases), *(np.hstack([x, terms]) for x in (new, old)))

    def with_terms(self, block: Float[Any, "new old"]) -> Float[Any, "new+terms old+terms"]:
        new, old = block.shape
        corner = np.eye(new + self.terms, old + self.terms, old - new, block.dtype)
        corner[:new] = 0
        return padded(block, corner.shape) + corner

    def noise(self, meat: Float[Any, "size size"], information: Float[Any, "size size"]) -> Any:
        """B over H along a typical entry, which is what fitting that entry gains by chance."""
        taken = slice(self.entries or None)
        return divide(meat.diagonal()[taken].sum(), information.diagonal()[taken].sum())


def _in_box(arrays: Float[Any, "*shape n"], bases: Bases, places: Places) -> Float[Any, "count n"]:
    """Their entries at `places` in other bases. The side that needs fewest lines is taken first."""
    ends = places.max(axis=1) + 1
    for side in np.argsort(ends / arrays.shape[:-1], stable=True):
        before, after = arrays.shape[:side], arrays.shape[side + 1 :]
        stack = arrays.reshape(math.prod(before), len(bases[side]), math.prod(after))
        arrays = _each(bases[side][:, : ends[side]].T, stack).reshape(*before, ends[side], *after)
    return arrays[*places]


def _each(matrix: Float[Any, "i j"], stack: Float[Any, "n j k"]) -> Float[Any, "n i k"]:
    """With a copy of the matrix for each member, XLA does not transpose the stack."""
    return laid_out(namespace(matrix).broadcast_to(matrix, (len(stack), *matrix.shape))) @ stack


def products(bases: Any, new: Places, old: Places) -> Float[Any, "new old"]:
    """The matrix of C -> left C right', between some places."""

    def picked(x: Any, rows: Any, columns: Any) -> Any:
        if isinstance(x, np.ndarray):
            return x[:, columns][rows]
        # XLA picks columns one number at a time, which is slower than this product.
        return (x @ np.eye(x.shape[1], dtype=x.dtype)[:, columns])[rows]

    return reduce(operator.mul, map(picked, bases, new, old))


class Frame(NamedTuple):
    """The bases and the centres. Outside the coordinates, the bases must whiten the contexts."""

    left: Float[Any, "rows rows"]
    right: Float[Any, "columns columns"]
    centre: Float[Any, "rows columns"]
    covariate_centre: Float[Any, " terms"]
    """0 for the intercept's own term."""
    further: Bases = ()

    @property
    def bases(self) -> Bases:
        return self.left, self.right, *self.further

    @property
    def centres(self) -> tuple[Any, Any]:
        return self.centre, self.covariate_centre

    def with_bases(self, bases: Bases) -> "Frame":
        return framed(bases, *self.centres)

    def core(self, contexts: Float[Any, "... rows columns"]) -> Float[Any, "... rows columns"]:
        """left' X right, whose product with C is <M, X>."""
        return multiplied(contexts, transposed(self.bases))

    def centred(
        self, contexts: Float[Any, "n rows columns"], covariates: Float[Any, "n terms"]
    ) -> tuple[Any, Any]:
        """Both, less their centres times the intercept's term."""
        ones = covariates[:, :1]
        centres = ones.reshape(-1, *[1] * self.centre.ndim) * self.centre
        return contexts - centres, covariates - ones * self.covariate_centre

    def features(self, layout: Layout, contexts: Any, covariates: Any) -> Float[Any, "n size"]:
        """f, the derivative of the scores in the coordinates, from what `centred` gives."""
        (count, rows, columns, *_), width = contexts.shape, layout.width
        terms = covariates * (np.arange(layout.terms) >= (not layout.intercept))
        if layout.whole:
            parts = [self.core(contexts).reshape(count, layout.entries)]
        elif isinstance(width, tuple):
            thin, parts = [x[:, :r].T for x, r in zip(self.bases, width, strict=True)], []
            for side in reversed(range(len(width))):
                part = multiplied(contexts, replaced(thin, side, None))
                lines = namespace(part).moveaxis(part, side + 1, -1)
                parts.append(
                    unfolded(lines @ self.bases[side][:, width[side] if parts else 0 :], 0)
                )
        else:  # The other entries of left' X right are never formed.
            top = _each(self.left[:, :width].T, contexts).reshape(-1, columns) @ self.right
            side = _each(self.right[:, :width].T, contexts.mT).reshape(-1, rows)
            side = (side @ self.left[:, width:]).reshape(count, width * (rows - width))
            parts = [top.reshape(count, width * columns), side]
        return namespace(parts, terms).concatenate([*parts, terms], axis=1)

    def entry_features(self, layout: Layout, row: Any) -> Float[Any, "columns size"]:
        """Of each entry in one row of the matrix, or in one slice of the tensor."""
        (left, *others), (rows, *places) = self.bases, layout.places
        every = np.indices(layout.shape[1:]).reshape(len(others), -1)
        features = left[row][rows] * products(others, every, np.array(places))
        return padded(features, (len(features), layout.size))


def framed(bases: Any, centre: Any, covariate_centre: Any) -> Frame:
    left, right, *further = bases
    return Frame(left, right, centre, covariate_centre, tuple(further))


class Point(NamedTuple):
    """One matrix and its coefficients, as a vector in a frame."""

    frame: Frame
    position: Vector

    @property
    def matrix(self) -> Float[Any, "rows columns"]:
        shape = self.frame.centre.shape
        core = self.position[: math.prod(shape)].reshape(shape)
        return multiplied(core, self.frame.bases)

    @property
    def coefficients(self) -> Float[Any, " terms"]:
        """b for contexts and covariates that are not centred."""
        frame, terms = self.frame, self.position[self.frame.centre.size :]
        shift = (self.matrix * frame.centre).sum() + terms @ frame.covariate_centre
        return terms - shift * (np.arange(len(terms)) == 0)


def plain_point(matrix: Any, terms: Any, centre: Any, covariate_centre: Any) -> Point:
    """A point whose C is M itself. `terms` begin with the score at the centre."""
    xp = namespace(matrix, terms)
    bases = (xp.eye(side, dtype=matrix.dtype) for side in matrix.shape)
    return Point(framed(bases, centre, covariate_centre), xp.concatenate([matrix.ravel(), terms]))
