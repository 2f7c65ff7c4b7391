"""Predictions of every arm's reward, from the rounds so far."""

import numpy as np
from jaxtyping import Float

from .._logs.log import Batch
from ..estimators._base import MIN_EFFECTIVE
from .covariances import covariance_for
from .fitted import Request
from .glm.model import Model
from .glm.newton import Problem
from .glm.rank import MAX_CHOSEN_RANK, climb, pilot_start
from .rounds import ArmRounds, with_constant

DRAWS = 24
"""Of the bootstrap that chooses the rank. A wrong choice costs a little length, and no bias."""


class RewardModel:
    """Each arm's rough `glm` fit, at any rank from 0; or its mean reward, if it has few pulls."""

    def __init__(self, request: Request) -> None:
        self._request, log = request, request.log
        self.mean: float | None = None
        """Of every arm's rewards at the last fit. Before the first, that is the prediction."""
        self._models: dict[int, Model] = {}
        self._means, self._limits, self._so_far = np.zeros(len(log.arms)), (0.0, 0.0), np.zeros(2)

    def fit(self, turn: int) -> None:
        """Fit every arm to the rounds before a position in the log."""
        if not turn:
            return
        earlier = [rounds.before(turn) for rounds in self._request.rounds]
        rewards = np.concatenate([rounds.rewards for rounds in earlier])
        self.mean, self._limits = float(rewards.mean()), (rewards.min(), rewards.max())
        log = self._request.log
        enough = MIN_EFFECTIVE + 2 * (sum(log.shape) + len(log.covariate_labels))
        for arm, rounds in enumerate(earlier):
            self._means[arm] = (rounds.rewards.sum() + self.mean) / (len(rounds.rewards) + 1)
            if len(rounds.rewards) >= enough and np.ptp(rounds.rewards):
                self._models[arm] = self._refit(rounds, self._models.get(arm))

    def predict(self, batch: Batch) -> Float[np.ndarray, "n arms"]:
        """Each arm's expected reward in the next rounds, kept within the rewards seen."""
        if self.mean is None:
            return np.repeat(self._running_means(batch.rewards)[:, None], len(self._means), axis=1)
        means = np.tile(self._means, (len(batch.rewards), 1))
        if models := self._models.values():
            matrices = np.stack([model.matrix for model in models])
            coefficients = np.stack([model.plain_coefficients for model in models])
            scores = np.tensordot(batch.contexts, matrices, ((1, 2), (1, 2)))
            scores += with_constant(batch.covariates) @ coefficients.T
            means[:, list(self._models)] = self._request.link.mean(scores)
        return np.clip(means, *self._limits)

    def _refit(self, rounds: ArmRounds, last: Model | None) -> Model:
        problem = Problem(rounds, rounds.propensities**-0.5, self._request.link)
        covariance = covariance_for(self._request.log)
        start = problem.start(last) if last else pilot_start(problem, covariance, MAX_CHOSEN_RANK)
        return climb(start, covariance, 0, MAX_CHOSEN_RANK, draws=DRAWS).expansion.model

    def _running_means(self, rewards: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
        pulls, total = self._so_far
        counts, earlier = pulls + np.arange(len(rewards)), total + np.cumsum(rewards) - rewards
        self._so_far += len(rewards), rewards.sum()
        # The very first round has only its own reward to go by.
        return np.where(counts > 0, earlier / np.maximum(counts, 1), rewards)
