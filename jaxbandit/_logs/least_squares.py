"""The `gram` estimator with the rows at hand: sums in blocks, then a pass for the residuals."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._pytree import compiled
from ..estimators._gram import check_memory
from ..estimators._gram_fit import GramFit, fit_moments
from ..estimators._gram_moments import Moments, block_moments, outer_sum, shifted_rows
from .linearity import Probes, probe_sums
from .log import Batch, Log, batches
from .source import batch_length

HIGHEST_RANK = 6
"""That the data may choose."""

MOST_LEVERAGE = 0.99
"""A round that alone identifies a direction has a leverage of 1, and a residual of 0."""


class Block(NamedTuple):
    """One arm's rounds, padded to a fixed length so that one compilation serves them all."""

    contexts: Float[np.ndarray, "block rows columns"]
    rewards: Float[np.ndarray, " block"]
    propensities: Float[np.ndarray, " block"]
    weights: Float[np.ndarray, " block"]
    """1 / propensity^gamma, and 0 for padding."""


class Residuals(NamedTuple):
    """What the second pass sums for an arm."""

    meat: Float[Array, "entries+2 entries+2"]
    probes: Probes


def fits_in_memory(log: Log) -> bool:
    """Whether the log has contexts, and `gram` has room for them."""
    try:
        check_memory(log.shape, len(log.arms), np.float64)
    except ValueError:
        return False
    return min(log.shape) > 0


class LeastSquares:
    """Every arm's moments. Call its methods under `jax.enable_x64`: they square the contexts."""

    def __init__(self, log: Log, weight_power: float) -> None:
        self.log, self.weight_power = log, weight_power
        first, entries = next(batches(log)), np.prod(log.shape)
        top = np.column_stack([first.contexts[:99].reshape(-1, entries), first.rewards[:99]])
        self.origin = np.median(top, axis=0)
        square = np.zeros((entries + 2, entries + 2))
        self.moments = [Moments(square, square, np.zeros(())) for _ in log.arms]  # pyright: ignore[reportArgumentType]
        # Long blocks are quicker, if there are rounds enough that little of them is padding.
        at_once = min(batch_length(entries), log.rounds // 32) // len(log.arms)
        self._length = 1024 if at_once > 2048 else 128

    def add(self, batch: Batch) -> None:
        """Add rounds to the moments."""
        for arm, block in self._blocks(batch):
            self.moments[arm] = _add_moments(self.moments[arm], block, self.origin)
        jax.block_until_ready(self.moments)

    def fit(self, arm: int, rank: int | None, meat: Array | None = None) -> GramFit:
        """An arm's fit at a rank, or at the first that fits. Without `meat`, noise is all alike."""
        shape, arms = self.log.shape, len(self.log.arms)
        bound = max(min(*shape, HIGHEST_RANK), rank or 1)
        return _fit(self.moments[arm], self.origin, rank, meat, arms, shape, bound)

    def residuals(
        self, fits: dict[int, GramFit], advance: Callable[[int], None]
    ) -> dict[int, Residuals]:
        """One pass over the log, for the arms whose fits are given."""
        totals: dict[int, Residuals] = {}
        for batch in batches(self.log):
            for arm, block in self._blocks(batch):
                if arm in fits:
                    terms = _residual_terms(fits[arm], block, self.origin)
                    totals[arm] = _add(totals[arm], terms) if arm in totals else terms
            jax.block_until_ready(totals)
            advance(len(batch.rows))
        return totals

    def _blocks(self, batch: Batch) -> Iterator[tuple[int, Block]]:
        for arm in np.unique(batch.actions).tolist():
            pulls = np.flatnonzero(batch.actions == arm)
            for start in range(0, len(pulls), self._length):
                chosen = pulls[start : start + self._length]
                real, chosen = (
                    np.arange(self._length) < len(chosen),
                    np.resize(chosen, self._length),
                )
                contexts, propensities = batch.contexts[chosen], batch.propensities[chosen]
                weights = real * propensities**-self.weight_power
                yield (
                    arm,
                    Block(
                        contexts.astype(np.float64), batch.rewards[chosen], propensities, weights
                    ),
                )


@compiled
def _add(first: Any, second: Any) -> Any:
    return jax.tree.map(jnp.add, first, second)


@compiled
def _add_moments(moments: Moments, block: Block, origin: Array) -> Moments:
    rows = shifted_rows(block.contexts, block.rewards, origin)
    return _add(moments, block_moments(rows, block.weights))


@partial(compiled, static_argnums=(5, 6))
def _fit(
    moments: Moments,
    origin: Array,
    rank: int | None,
    meat: Array | None,
    arms: int,
    shape: tuple[int, int],
    bound: int,
) -> GramFit:
    return fit_moments(
        moments, origin, rank, shape=shape, bound=bound, intercept=True, arms=arms, meat=meat
    )


@compiled
def _residual_terms(fit: GramFit, block: Block, origin: Array) -> Residuals:
    contexts, rewards, propensities, weights = block
    residuals, leverages = fit.residuals_and_leverages(contexts, rewards, weights)
    # The residual that a round would have had if it had been left out of the fit.
    unseen = residuals / (1 - jnp.minimum(leverages, MOST_LEVERAGE))
    meat = outer_sum(shifted_rows(contexts, rewards, origin), (weights * unseen) ** 2)
    rows = fit.frame.rows(contexts, rewards)
    predictions = rows[:, -2] - residuals
    probes = probe_sums(rows @ fit.basis.T, predictions, propensities, weights, residuals, unseen)
    return Residuals(meat, probes)
