"""The `gram` estimator with the rows at hand: sums in blocks, then a pass for the residuals."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._core.pytree import compiled
from .._logs.log import Batch, Log, batches
from ..estimators._least_squares.fit import GramFit, fit_moments
from ..estimators._least_squares.gram import check_memory
from ..estimators._least_squares.moments import Moments
from .linearity import Probes

HIGHEST_RANK = 6
"""That the data may choose."""

MOST_LEVERAGE = 0.99
"""A round that alone identifies a direction has a leverage of 1, and a residual of 0."""


CHUNK = 2048
"""Rounds that are multiplied at once: few enough to stay in the cache."""


class Residuals(NamedTuple):
    """What the second pass finds for an arm."""

    meat: Float[np.ndarray, "entries+2 entries+2"]
    linearity_p_value: float


def fits_in_memory(log: Log) -> bool:
    """Whether the log has contexts, and `gram` has room for them."""
    try:
        check_memory(log.shape, len(log.arms), np.float64)
    except ValueError:
        return False
    return min(log.shape) > 0


class LeastSquares:
    """Every arm's moments. Fit under `jax.enable_x64`, since they square the contexts.

    The sums are NumPy's: an arm's rounds come in every length, and JAX would compile for each.
    """

    def __init__(self, log: Log, weight_power: float) -> None:
        self.log, self.weight_power = log, weight_power
        first, entries = next(batches(log)), np.prod(log.shape)
        top = np.column_stack([first.contexts[:99].reshape(-1, entries), first.rewards[:99]])
        self.origin = np.median(top, axis=0)
        self._sums = np.zeros((len(log.arms), 2, entries + 2, entries + 2))
        self._pulls = np.zeros(len(log.arms))

    def add(self, batch: Batch) -> None:
        """Add rounds to the moments."""
        for arm, rows, propensities in self._by_arm(batch):
            roots = propensities[:, None] ** (-self.weight_power / 2)
            for sums in self._sums[arm]:
                rows *= roots
                sums += rows.T @ rows
            self._pulls[arm] += len(rows)

    def fit(self, arm: int, rank: int | None, meat: np.ndarray | None = None) -> GramFit:
        """An arm's fit at a rank, or at the first that fits. Without `meat`, noise is all alike."""
        shape, arms = self.log.shape, len(self.log.arms)
        bound = max(min(*shape, HIGHEST_RANK), rank or 1)
        moments = Moments(*self._sums[arm], self._pulls[arm])  # pyright: ignore[reportCallIssue]
        return jax.block_until_ready(_fit(moments, self.origin, rank, meat, arms, shape, bound))

    def residuals(
        self, fits: dict[int, GramFit], advance: Callable[[int], None]
    ) -> dict[int, Residuals]:
        """One pass over the log, for the arms whose fits are given."""
        maps = {arm: jax.device_get(_linear_maps(fit)) for arm, fit in fits.items()}
        meats = {arm: np.zeros(self._sums.shape[2:]) for arm in fits}
        probes = {arm: Probes(self._sums.shape[-1]) for arm in fits}
        for batch in batches(self.log):
            for arm, rows, propensities in self._by_arm(batch):
                if arm not in fits:
                    continue
                residual, prediction, basis = maps[arm]
                weights, residuals = propensities**-self.weight_power, rows @ residual
                coordinates = rows @ basis
                leverages = np.einsum("nk,nk->n", coordinates, coordinates) * weights
                leverages /= self._sums[arm, 0, -1, -1]
                # The residual that a round would have had if it had been left out of the fit.
                unseen = weights * residuals / (1 - np.minimum(leverages, MOST_LEVERAGE))
                probes[arm].add(rows, rows @ prediction, propensities, weights, unseen)
                rows *= unseen[:, None]
                meats[arm] += rows.T @ rows
            advance(len(batch.rows))
        return {
            arm: Residuals(
                meats[arm], probes[arm].p_value(self._sums[arm, 0], meats[arm], residual, basis)
            )
            for arm, (residual, _, basis) in maps.items()
        }

    def _by_arm(self, batch: Batch) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Each arm's rounds, as the estimator's shifted rows, with their propensities."""
        contexts = batch.contexts.reshape(len(batch.rows), -1)
        for arm in np.flatnonzero(np.bincount(batch.actions)).tolist():
            pulls = np.flatnonzero(batch.actions == arm)
            for chosen in np.split(pulls, range(CHUNK, len(pulls), CHUNK)):
                rows = np.empty((len(chosen), len(self.origin) + 1))
                rows[:, :-2], rows[:, -2], rows[:, -1] = contexts[chosen], batch.rewards[chosen], 1
                rows -= np.append(self.origin, 0)
                yield arm, rows, batch.propensities[chosen]


@partial(compiled, static_argnums=(5, 6))
def _fit(
    moments: Moments,
    origin: Any,
    rank: int | None,
    meat: Any,
    arms: int,
    shape: tuple[int, int],
    bound: int,
) -> GramFit:
    return fit_moments(
        moments, origin, rank, shape=shape, bound=bound, intercept=True, arms=arms, meat=meat
    )


@compiled
def _linear_maps(fit: GramFit) -> tuple[Array, Array, Array]:
    """What takes a shifted row to its residual, its centred prediction and its coordinates.

    Each is affine in the round, so its values at the origin and one unit from there define it.
    """
    origin = fit.frame.origin
    units = jnp.append(fit.frame.scales, 1) + jnp.abs(origin)
    points = jnp.vstack([origin + jnp.diag(units), origin])
    contexts, rewards = points[:, :-1].reshape(-1, *fit.matrix.shape), points[:, -1]
    residuals, _ = fit.residuals_and_features(contexts, rewards)
    rows = fit.frame.rows(contexts, rewards)
    values = jnp.column_stack([residuals, rows[:, -2] - residuals, rows @ fit.basis.T])
    maps = values.at[:-1].set((values[:-1] - values[-1]) / units[:, None])
    return maps[:, 0], maps[:, 1], maps[:, 2:]
