"""An arm's weighted second moments, and the least-squares problem that they pose."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ..._core.arrays import namespace
from ..._numerics.linalg import divide, root

MIN_SIZE = 1e-3
"""An entry that varies less than this, next to its row and its column, is measured in this unit."""

CONSTANT_SIZE = 0.03


class Moments(NamedTuple):
    """One arm's sums over its rows z = (vec X, y, 1), which `shifted_rows` builds."""

    weighted: Float[Array, "*arms entries+2 entries+2"]
    """w z z'."""
    squared: Float[Array, "*arms entries+2 entries+2"]
    """w^2 z z'."""
    pulls: Float[Array, "*arms"]


def shifted_rows(
    contexts: Float[Array, "*block rows columns"],
    rewards: Float[Array, "*block"],
    origin: Float[Array, " entries+1"],
) -> Float[Array, "*block entries+2"]:
    """(vec X, y) less the origin, then 1.

    Any typical round will do for an origin: it keeps large means out of the squares.
    """
    xp, rewards = namespace(contexts, rewards, origin), rewards[..., None]
    values = xp.concatenate([contexts.reshape(*rewards.shape[:-1], -1), rewards], axis=-1)
    return xp.concatenate([values - origin, xp.ones_like(rewards)], axis=-1)


def outer_sum(rows: Float[Array, "block size"], weights: Float[Array, "*arms block"]) -> Array:
    """The sum of w z z' over a block, as one matrix product."""
    return (weights[..., None, :] * rows.T) @ rows


def block_moments(
    rows: Float[Array, "block size"], weights: Float[Array, "*arms block"]
) -> Moments:
    """What a block adds. A row of weight 0 adds nothing."""
    pulls = (weights > 0).sum(axis=-1, dtype=rows.dtype)
    return Moments(outer_sum(rows, weights), outer_sum(rows, weights**2), pulls)


class Problem(NamedTuple):
    """The weighted mean of squared residuals: m' gram m - 2 cross' m + square, for m = vec M."""

    gram: Float[Array, "entries entries"]
    cross: Float[Array, "rows columns"]
    square: Float[Array, ""]
    sizes: Float[Array, "rows columns"]
    """Each entry's unit: `gram` is known to one rounding error times sizes sizes'."""
    pulls: Float[Array, ""]

    def score(self, matrix: Float[Array, "rows columns"]) -> Float[Array, "rows columns"]:
        """The mean of e X, which is minus half the loss's gradient."""
        return self.cross - (self.gram @ matrix.ravel()).reshape(matrix.shape)

    def loss(self, matrix: Float[Array, "rows columns"]) -> Float[Array, ""]:
        """The loss, and never less than its own rounding error."""
        loss = self.square - jnp.sum(matrix * (self.cross + self.score(matrix)))
        terms = self.square + jnp.sum(matrix.ravel() ** 2 * jnp.diagonal(self.gram))
        return jnp.maximum(loss, 4 * jnp.finfo(loss.dtype).eps * terms)

    def rescaled(self, factors: Float[Array, "rows columns"]) -> "Problem":
        """The problem for contexts multiplied by `factors`."""
        gram = self.gram * jnp.outer(factors, factors)
        return self._replace(gram=gram, cross=self.cross * factors, sizes=self.sizes * factors)

    def with_ridge(self, ridge: Float[Array, ""] | float) -> "Problem":
        """The problem with a penalty on each coefficient, in its entry's unit."""
        return self._replace(gram=self.gram + ridge * jnp.diag(self.sizes.ravel() ** 2))


class Frame(NamedTuple):
    """The coordinates of a `Problem`: centred if there is an intercept, and scaled."""

    origin: Float[Array, " entries+1"]
    centre: Float[Array, " entries+1"]
    """From the origin to the mean of (vec X, y), or to zero if there is no intercept."""
    scales: Float[Array, "rows columns"]
    """A row's scale times a column's, which leaves a matrix's rank alone."""
    varying: Bool[Array, "rows columns"]

    @property
    def mean(self) -> Float[Array, "rows columns"]:
        """The context at the centre."""
        return (self.origin + self.centre)[:-1].reshape(self.scales.shape)

    def intercept(self, matrix: Float[Array, "rows columns"]) -> Float[Array, ""]:
        """The intercept that takes a matrix, in the user's coordinates, through the centre."""
        return self.origin[-1] + self.centre[-1] - jnp.sum(matrix * self.mean)

    def rows(self, contexts: Float[Array, "block rows columns"], rewards: Array) -> Array:
        """Rounds as rows (vec X, y, 1) in these coordinates."""
        shift = namespace(self).append(self.centre, 0)
        return (shifted_rows(contexts, rewards, self.origin) - shift) * self._factors()

    def second_moments(self, sums: Float[Array, "size size"]) -> Float[Array, "size size"]:
        """A sum of z z' over shifted rows, in these coordinates."""
        return _recentre(sums, self.centre) * jnp.outer(self._factors(), self._factors())

    def _factors(self) -> Float[Array, " entries+2"]:
        return namespace(self).pad((self.varying / self.scales).ravel(), (0, 2), constant_values=1)


def least_squares_problem(
    moments: Moments, origin: Float[Array, " entries+1"], shape: tuple[int, ...], intercept: bool
) -> tuple[Problem, Frame]:
    """The arm's problem, with the intercept solved for, and the way back from its coordinates."""
    means = divide(moments.weighted, moments.weighted[-1, -1])
    means = jnp.where(jnp.all(jnp.isfinite(means)), means, 0)
    centre = means[-1, :-1] if intercept else -origin

    variances = jnp.diagonal(_recentre(means, centre))[:-2]
    largest = jnp.maximum(variances, jnp.diagonal(means)[:-2])
    variances, largest = (jax.lax.stop_gradient(x).reshape(shape) for x in (variances, largest))
    varying = variances > 16 * jnp.finfo(means.dtype).eps * largest
    scales = _row_and_column_scales(jnp.where(varying, variances, 0))
    sizes = jnp.where(varying, jnp.maximum(root(largest) / scales, MIN_SIZE), CONSTANT_SIZE)

    frame = Frame(origin, centre, scales, varying)
    scaled = frame.second_moments(means)
    cross = scaled[-2, :-2].reshape(shape)
    return Problem(scaled[:-2, :-2], cross, scaled[-2, -2], sizes, moments.pulls), frame


def _recentre(sums: Float[Array, "size size"], centre: Float[Array, " size-1"]) -> Array:
    """The sum of z z' with `centre` taken from every z. The last coordinate of z is 1."""
    shift = jnp.append(centre, 0)
    half = jnp.outer(shift, sums[-1] - sums[-1, -1] * shift / 2)
    return sums - (half + half.T)


def _row_and_column_scales(variances: Float[Array, "rows columns"]) -> Float[Array, "rows columns"]:
    def level(values: Array, axis: int) -> Array:
        mean = jnp.mean(values, axis, keepdims=True)
        typical = divide(jnp.sum(mean), jnp.sum(mean > 0))
        return jnp.where(mean > 0, mean, jnp.where(typical > 0, typical, 1))

    rows = level(variances, 1)
    return jnp.sqrt(rows) * jnp.sqrt(level(variances / rows, 0))
