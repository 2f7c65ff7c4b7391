"""Fit a log's arms with `gram`. With the rows at hand, its meat can use their own residuals."""

import math
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import jax
import numpy as np

from .._core.arrays import float64_on_cpu
from .._core.compilation import compiled
from .._core.progress import progress_bar
from .._inference.estimate import stacked
from .._inference.joint import IndependentArms
from ..estimators._least_squares.fit import GramFit, fit_moments
from ..estimators._least_squares.gram import check_memory
from ..estimators._least_squares.moments import block_moments, outer_sum, shifted_rows
from .covariances import IndependentRounds
from .design import Design
from .fitted import ArmChecks, Fitted, Request, fit_with_weights
from .glm.rank import MAX_CHOSEN_RANK
from .hosted import Hosted
from .rounds import ArmRounds, Blocks

MAX_RESIDUAL_PASSES = 2
"""The variance needs the rank and the rank's test needs the variance, so they may take turns."""

_fit_moments = compiled(fit_moments, static_argnames=("shape", "bound", "intercept"))


def fit_gram(request: Request) -> Fitted:
    """Weighted least squares of low rank, from each arm's Gram matrix."""
    check_memory(request.log.shape, len(request.rounds), np.float64)
    with float64_on_cpu():
        return fit_with_weights(request, partial(_fit_arms, request))


def _fit_arms(request: Request, weight_power: float) -> tuple[Hosted, list[ArmChecks]]:
    fits, checks = [], []
    with progress_bar("Fitting arms", len(request.rounds), request.progress) as advance:
        for rounds in request.rounds:
            fit, linear = _fit_arm(request, rounds, rounds.propensities**-weight_power)
            # The sample is as large as the Gram matrix, and only `equal_arms` needs it.
            fits.append(replace(fit, sample=None))
            checks.append(ArmChecks(fit.evidence, linear, leftover=fit.leftover))
            advance(1)
    arms: GramFit = stacked(fits)
    return Hosted(IndependentArms(arms, arms.evidence.status), arms.evidence.status), checks


def _fit_arm(request: Request, rounds: ArmRounds, weights: Any) -> tuple[GramFit, float]:
    _, first = next(iter(rounds.contexts))
    origin = np.append(np.median(first[:99], axis=0), np.median(rounds.rewards[:99]))
    rewards: Any = rounds.rewards

    def summed(terms: Any, weights: np.ndarray) -> Any:
        blocks = (
            terms(shifted_rows(block, rewards[rows], origin), weights[rows])  # pyright: ignore[reportArgumentType]
            for rows, block in rounds.contexts
        )
        return reduce(partial(jax.tree.map, np.add), blocks)

    shape, arms = request.log.shape, len(request.rounds)
    bound = max(min(*shape, MAX_CHOSEN_RANK), request.rank or 1)
    settings = {"shape": shape, "bound": bound, "intercept": True, "arms": arms}
    refit = partial(_fit_moments, summed(block_moments, weights), origin, request.rank, **settings)
    fit, linear = jax.device_get(refit()), math.nan
    for _ in range(MAX_RESIDUAL_PASSES):
        features, errors = Blocks(len(weights) * len(fit.basis)), np.empty(len(weights))
        for rows, block in rounds.contexts:
            errors[rows], found = fit.residuals_and_features(block, rewards[rows])
            features.append(found)
        design, covariance = Design(features, weights), IndependentRounds()
        # These features are orthonormal in the Hessian with its curvature, not in the information.
        lengths = np.concatenate([np.sum(block**2, axis=1) for _, block in features])
        design.leverages = weights * lengths
        residuals, rank = weights * errors, fit.evidence.rank
        left_out = covariance.left_out(design, rounds.units, residuals)
        fit = jax.device_get(refit(meat=summed(outer_sum, left_out**2)))
        if fit.evidence.rank == rank:
            break
    return fit, linear
