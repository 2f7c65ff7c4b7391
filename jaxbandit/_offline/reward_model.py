"""Predictions of every arm's reward, from the rounds so far."""

import jax
import numpy as np
from jaxtyping import Array, Float

from .._core.pytree import compiled
from .._logs.log import Batch, Log
from ..estimators._base import LEAST_EFFECTIVE
from ..estimators._least_squares.fit import GramFit
from .least_squares import LeastSquares, fits_in_memory


class RewardModel:
    """An arm's low-rank fit; or its mean reward, if it has few pulls or `gram` cannot be used."""

    def __init__(self, log: Log) -> None:
        arms = len(log.arms)
        self.mean: float | None = None
        """Of every arm's rewards at the last fit. Before the first, that is the prediction."""
        self._sums = LeastSquares(log, 0.5) if fits_in_memory(log) else None
        self._totals, self._range = np.zeros((2, arms)), (np.inf, -np.inf)
        self._matrices, self._intercepts = np.zeros((arms, *log.shape)), np.zeros(arms)
        self._limits = (0.0, 0.0)

    def learn(self, batch: Batch) -> None:
        """Take note of rounds. After the first `fit`, predictions change only with the next."""
        arms, rewards = len(self._intercepts), batch.rewards
        self._totals += [np.bincount(batch.actions, part, arms) for part in (None, rewards)]
        self._range = min(self._range[0], rewards.min()), max(self._range[1], rewards.max())
        if self._sums:
            self._sums.add(batch)

    def fit(self) -> None:
        """Fit every arm to the rounds so far, at the rank that those support."""
        pulls, rewards = self._totals
        if not pulls.any():
            return
        mean = float(rewards.sum() / pulls.sum())
        self.mean, self._limits = mean, self._range
        self._intercepts = (rewards + mean) / (pulls + 1)
        if not self._sums:
            return
        for arm in np.flatnonzero(
            pulls >= LEAST_EFFECTIVE + 2 * sum(self._sums.log.shape)
        ).tolist():
            with jax.enable_x64(True):
                fit = self._sums.fit(arm, None)
                self._matrices[arm], self._intercepts[arm] = _coefficients(fit)

    def predict(self, batch: Batch) -> Float[np.ndarray, "n arms"]:
        """Each arm's expected reward in the next rounds, kept within the rewards seen."""
        if self.mean is None:
            pulls, rewards = self._totals.sum(axis=1)
            counts = pulls + np.arange(len(batch.rewards))
            earlier = rewards + np.cumsum(batch.rewards) - batch.rewards
            # The very first round has only its own reward to go by.
            means = np.where(counts > 0, earlier / np.maximum(counts, 1), batch.rewards)
            return np.repeat(means[:, None], len(self._intercepts), axis=1)
        scores = np.tensordot(batch.contexts, self._matrices, ((1, 2), (1, 2))) + self._intercepts
        return np.clip(scores, *self._limits)


@compiled
def _coefficients(fit: GramFit) -> tuple[Array, Array]:
    return fit.matrix, fit.intercept()[0]
