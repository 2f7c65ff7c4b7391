"""The coordinates in which one arm's sums are kept."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..._numerics.spectral import tangent_dimension
from ..._numerics.tangent import tangent_coordinates, tangent_places

MAX_WHOLE = 100
"""Up to this many entries it costs little to keep sums for all of C, which no turn can spoil."""


class Layout(NamedTuple):
    """Which coordinates there are: some entries of C in M = left C right', then the terms of b."""

    shape: tuple[int, int]
    rank: int
    terms: int
    """The intercept and the covariates."""
    intercept: bool

    @property
    def width(self) -> int:
        """How many rows and columns of C are coordinates."""
        return min(self.shape) if self.shape[0] * self.shape[1] <= MAX_WHOLE else self.rank

    @property
    def has_probe(self) -> bool:
        """Whether the next diagonal entry is a coordinate too. It shows a rank that is too low."""
        return self.width < min(self.shape)

    @property
    def places(self) -> Int[np.ndarray, "2 entries"]:
        """Each of those entries' row and column."""
        probe = np.full((2, int(self.has_probe)), self.width)
        return np.hstack([tangent_places(self.shape, self.width), probe])

    @property
    def entries(self) -> int:
        """How many coordinates are entries of C. The intercept's comes next."""
        return self.places.shape[1]

    @property
    def parameters(self) -> int:
        """How many of the coordinates the model has at its full rank."""
        return tangent_dimension(self.shape, self.rank) + self.terms

    def free(self, rank: Any) -> Bool[Array, " size"]:
        """The coordinates that a fit of this rank may move."""
        terms = np.arange(self.terms) >= (not self.intercept)
        return jnp.concatenate([jnp.asarray(self.places.min(axis=0)) < rank, terms])

    def diagonal(self, place: Any) -> Bool[Array, " size"]:
        """The coordinate that is this entry of C's diagonal, if there is one."""
        return jnp.pad(jnp.all(jnp.asarray(self.places) == place, axis=0), (0, self.terms))

    def gather(self, core: Float[Array, "rows columns"], terms: Array) -> Float[Array, " size"]:
        """The coordinates of a C and a b."""
        return jnp.concatenate([core[*self.places], terms])

    def scatter(self, core: Array, coordinates: Float[Array, " size"]) -> Array:
        """`core`, with the coordinates in their places."""
        return core.at[*self.places].set(coordinates[: self.entries])

    def products(
        self, left: Float[Array, "rows rows"], right: Float[Array, "columns columns"]
    ) -> Float[Array, "entries entries"]:
        """The matrix of C -> left C right', between the entries that are coordinates."""
        rows, columns = self.places
        return left[rows][:, rows] * right[columns][:, columns]


class Frame(NamedTuple):
    """Bases that whiten the contexts, turned so that the fit's C is in the top left corner."""

    left: Float[Array, "rows rows"]
    right: Float[Array, "columns columns"]
    centre: Float[Array, "rows columns"]
    covariate_centre: Float[Array, " terms"]
    """0 for the intercept's own term."""

    def core(self, contexts: Float[Array, "... rows columns"]) -> Array:
        """left' X right, whose product with C is <M, X>."""
        return self.left.T @ contexts @ self.right

    def matrix(self, core: Float[Array, "rows columns"]) -> Array:
        return self.left @ core @ self.right.T

    def centred(
        self, contexts: Float[Array, "n rows columns"], covariates: Float[Array, "n terms"]
    ) -> tuple[Array, Array]:
        """Both, less their centres times the intercept's term."""
        ones = covariates[:, :1]
        return contexts - ones[..., None] * self.centre, covariates - ones * self.covariate_centre

    def features(
        self, layout: Layout, contexts: Array, covariates: Array
    ) -> Float[Array, "n size"]:
        """f, the derivative of the scores in the coordinates, from what `centred` gives."""
        width, probe = layout.width, slice(layout.width, layout.width + layout.has_probe)
        tangent = tangent_coordinates(contexts, self.left, self.right, width)
        probes = jnp.sum(contexts @ self.right[:, probe] * self.left[:, probe], axis=1)
        return jnp.concatenate([tangent, probes, covariates], axis=1)


class Model(NamedTuple):
    """An arm's score, <M, X - centre> + b'(z - centre), with M = left C right'."""

    frame: Frame
    core: Float[Array, "rows columns"]
    coefficients: Float[Array, " terms"]

    @property
    def matrix(self) -> Float[Array, "rows columns"]:
        return self.frame.matrix(self.core)

    @property
    def plain_coefficients(self) -> Float[Array, " terms"]:
        """b for contexts and covariates that are not centred."""
        frame = self.frame
        shift = jnp.sum(self.matrix * frame.centre) + self.coefficients @ frame.covariate_centre
        return self.coefficients.at[0].add(-shift)

    def position(self, layout: Layout) -> Float[Array, " size"]:
        """The model's own coordinates: features times these are its scores."""
        return layout.gather(self.core, self.coefficients)
