"""Predictions of every arm's reward, each from a fit that has not seen the round or its unit.

They only shorten the intervals of effects and values, so a wrong model does no harm.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from .._links import Link
from .._logs.log import Batch, Log
from .._logs.offers import Offer
from .._numerics.sides import unfolded
from ..estimators._base import MIN_EFFECTIVE, MIN_PULLS
from .glm.pilot import pilot
from .glm.rows import Problem
from .rounds import ArmRounds, with_constant

SHORT_LOG, FOLDS_IF_SHORT = 2000, 5
"""Two folds cost one fit's time. A short log can afford more, so that each fit sees more of it."""


class RewardModel(NamedTuple):
    """For each fold of the rounds and each matrix, a fit to the other folds."""

    link: Link
    folds: Int[np.ndarray, " rounds"]
    matrices: Float[np.ndarray, "folds matrices rows columns"]
    coefficients: Float[np.ndarray, "folds matrices terms"]
    limits: tuple[float, float]
    """The least and the largest reward, which no prediction leaves."""
    lines: Float[np.ndarray, "2 matrices"]
    """Each fit's predictions are multiplied by the second row, and added to the first."""

    def predict(self, turns: slice, batch: Batch, offer: Offer) -> Float[np.ndarray, "n arms"]:
        """The expected rewards in some rounds. It is arbitrary for an arm that is not on offer."""
        folds, covariates = self.folds[turns], with_constant(batch.covariates)
        scores = 0
        for fold, matrices in enumerate(self.matrices):
            coefficients = self.coefficients[fold]
            own = covariates @ coefficients.T
            if offer.user is None or offer.items is None or offer.shifts is None:
                own = own + unfolded(batch.contexts, 0) @ unfolded(matrices, 0).T
            else:
                tastes = offer.user @ matrices.reshape(len(matrices), offer.user.shape[1], -1)
                own = own + np.einsum("anc,nac->na", tastes, offer.items)
                own += np.einsum("aq,naq->na", coefficients[:, 1:], offer.shifts)
            scores = np.where(folds[:, None] == fold, own, scores)
        return self.lines[0] + self.lines[1] * self.means(np.nan_to_num(scores))

    def means(self, scores: np.ndarray) -> np.ndarray:
        return np.clip(self.link.mean(scores), *self.limits)


def cross_fitted(log: Log, rounds: list[ArmRounds], link: Link) -> RewardModel:
    """The model behind the doubly robust terms.

    Each fit is trusted as far as it predicts rounds that it has not seen. So useless covariates
    add no noise, and a log with none gets each arm's mean.
    """
    count = FOLDS_IF_SHORT if log.rounds < SHORT_LOG else 2
    count = count if min(log.shape) or log.covariate_labels else 1
    model, overall = _fit_folds(log, rounds, link, count, log.rounds), log._rounds.rewards.mean()
    for place, arm in enumerate(rounds):
        folds, scores = model.folds[arm.turns], arm.covariates @ model.coefficients[:, place].T
        for rows, block in arm.contexts:
            scores[rows] += unfolded(block, 0) @ unfolded(model.matrices[:, place], 0).T
        means = model.means(scores[np.arange(len(folds)), folds])
        centred = means - means.mean()
        slope = np.clip(centred @ (arm.rewards - overall) / (centred @ centred or np.inf), 0, 1)
        # The mean of a few rounds would follow their own noise.
        level = arm.rewards.mean() if len(folds) >= MIN_EFFECTIVE else overall
        model.lines[:, place] = level - slope * means.mean(), slope
    return model


def learnt_before(turn: int, log: Log, rounds: list[ArmRounds], link: Link) -> RewardModel:
    """A model of the earlier rounds. A fit knows its units' noise, so it serves only the others."""
    return _fit_folds(log, rounds, link, 2 if log.unit_count else 1, turn)


def _fit_folds(log: Log, rounds: list[ArmRounds], link: Link, count: int, end: int) -> RewardModel:
    """Rough likelihood fits to the rounds before `end`, at whatever rank from 0 they bear."""
    folds = np.random.default_rng(0).permutation(log.unit_count or log.rounds) % count
    folds = folds[log._rounds.units] if log.unit_count else folds
    rewards, terms = (
        log._rounds.rewards[:end] if end else np.zeros(1),
        1 + len(log.covariate_labels),
    )
    matrices = np.zeros((count, len(rounds), *log.shape))
    coefficients = np.zeros((count, len(rounds), terms))
    # One matrix for all arms learns from every round alike.
    power, prior = 0.5 * (len(rounds) > 1), rewards.mean()
    for (place, arm), fold in product(enumerate(rounds), range(count)):
        seen = ((folds[arm.turns] != fold) | (count == 1)) & (arm.turns < end)
        own = arm.rewards[seen]
        coefficients[fold, place, 0] = link.level(own.sum() + prior, len(own) + 1)
        if (terms > 1 or matrices.size) and len(own) >= MIN_PULLS + terms and np.ptp(own):
            point = pilot(Problem(arm.only(seen), arm.weights(power)[seen], link)).point
            matrices[fold, place], coefficients[fold, place] = point.matrix, point.coefficients
    lines = np.outer([0.0, 1.0], np.ones(len(rounds)))
    return RewardModel(link, folds, matrices, coefficients, (rewards.min(), rewards.max()), lines)
