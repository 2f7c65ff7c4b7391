"""Predictions of every arm's reward, from the rounds so far and from other units."""

import numpy as np
from jaxtyping import Bool, Float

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
    """Each arm's rough `glm` fit, at any rank from 0; or its mean reward, if it has few pulls.

    A fit that has seen a unit knows something of its noise. So units fall into two random folds,
    and each fold is predicted by a fit to the other.
    """

    def __init__(self, request: Request) -> None:
        self._request, log = request, request.log
        self.mean: float | None = None
        """Of every arm's rewards at the last fit. Before the first, that is the prediction."""
        self._folds = np.random.default_rng(0).permutation(max(log.unit_count, 1)) % 2
        self._means = np.zeros((self._folds.max() + 1, len(log.arms)))
        self._models: list[dict[int, Model]] = [{} for _ in self._means]
        self._limits, self._so_far = (0.0, 0.0), np.zeros(2)

    def fit(self, turn: int) -> None:
        """Fit every arm to the rounds before a position in the log."""
        if not turn:
            return
        log, earlier = self._request.log, [rounds.before(turn) for rounds in self._request.rounds]
        rewards = np.concatenate([rounds.rewards for rounds in earlier])
        self.mean, self._limits = float(rewards.mean()), (rewards.min(), rewards.max())
        enough = MIN_EFFECTIVE + 2 * (sum(log.shape) + len(log.covariate_labels))
        for fold, models in enumerate(self._models):
            for arm, rounds in enumerate(earlier):
                seen = (self._folds[rounds.units] != fold) | (len(self._models) == 1)
                rewards = rounds.rewards[seen]
                self._means[fold, arm] = (rewards.sum() + self.mean) / (len(rewards) + 1)
                if len(rewards) >= enough and np.ptp(rewards):
                    models[arm] = self._refit(rounds, seen, models.get(arm))

    def predict(self, batch: Batch) -> Float[np.ndarray, "n arms"]:
        """Each arm's expected reward in the next rounds, kept within the rewards seen."""
        if self.mean is None:
            return np.tile(self._running_means(batch.rewards)[:, None], self._means.shape[1])
        folds = self._folds[batch.units]
        means = self._means[folds]
        for fold, models in enumerate(self._models):
            if not models:
                continue
            matrices = np.stack([model.matrix for model in models.values()])
            coefficients = np.stack([model.plain_coefficients for model in models.values()])
            scores = np.tensordot(batch.contexts, matrices, ((1, 2), (1, 2)))
            scores += with_constant(batch.covariates) @ coefficients.T
            own = folds == fold
            means[np.ix_(own, list(models))] = self._request.link.mean(scores[own])
        return np.clip(means, *self._limits)

    def _refit(self, rounds: ArmRounds, seen: Bool[np.ndarray, " n"], last: Model | None) -> Model:
        rounds = rounds.only(seen)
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
