"""Fit a log's arms with `glm`."""

import math
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Float

from ..._core.progress import progress_bar
from ..._core.status import Status
from ..._core.threads import one_blas_thread
from ..._likelihood.frame import MAX_WHOLE, plain_point
from ...estimators._base import MIN_PULLS, Evidence
from ..covariances import covariance_for, degrees_of_freedom, effective_count
from ..fitted import ArmChecks, Fitted, Request, Word, fit_with_weights
from .checks import check_fit
from .pilot import MAX_CHOSEN_RANK, pilot, settled
from .rows import Pass, Problem
from .sandwich import ArmEstimate, Sandwich, estimate_at

PRECISE = 1e-4
"""Standard errors within which the pilot comes to its minimum."""


@one_blas_thread()
def fit_glm(request: Request, whole: bool = False) -> Fitted:
    """Weighted maximum likelihood, with reduced bias and a sandwich covariance."""
    whole = whole or math.prod(request.log.shape) <= MAX_WHOLE
    return fit_with_weights(request, partial(_fit_arms, request, whole))


def _fit_arms(request: Request, whole: bool, power: float) -> tuple[Sandwich, list[ArmChecks]]:
    covariance, arms, checks = covariance_for(request.log), [], []
    with progress_bar("Fitting arms", len(request.rounds), request.progress) as advance:
        for rounds in request.rounds:
            problem = Problem(rounds, rounds.propensities**-power, request.link, covariance)
            arm, found = _fit_arm(problem, request.rank, whole)
            arms.append(arm)
            checks.append(found)
            advance(1)
    status = np.array([arm.evidence.status for arm in checks], np.int32)
    units = [arm.effective_units for arm in checks] if request.log.unit_count else None
    return Sandwich(arms, status, degrees_of_freedom(units)), checks


def _fit_arm(problem: Problem, rank: Word, whole: bool) -> tuple[ArmEstimate, ArmChecks]:
    rounds, weights, _, covariance = problem
    most = min(next(iter(rounds.contexts))[1].shape[1:])
    lowest = min(rank if isinstance(rank, int) else 1, most)
    groups = covariance.groups(rounds.units).max() + 1
    informed = len(weights) >= MIN_PULLS and groups > 1 and np.ptp(rounds.rewards) > 0
    highest = most if whole else max(lowest, MAX_CHOSEN_RANK)
    start = pilot(problem, lowest, highest if informed else 0)
    start = settled(start, PRECISE)

    # The pilot's residuals stand in for the noise, whatever rank is then assumed.
    here = _with_all_entries(start) if whole else start
    meat = here.meat(start.left_out())
    sample = here.sample(meat, start.adjusted_residuals)._replace(variances=_variances(start))
    arm, solution, kept = estimate_at(sample, meat, max(start.layout.width, lowest), rank)
    if informed and len(weights) >= here.layout.parameters(lowest) + MIN_PULLS:
        return arm, check_fit(start, solution, kept)
    nothing: Any = Status.NO_INFORMATION, lowest, effective_count(weights), 0.0, np.nan, 0.0
    units = covariance.effective_units(rounds.units, weights)
    return arm, ArmChecks(Evidence(*nothing), effective_units=units)


def _with_all_entries(here: Pass) -> Pass:
    point, layout = here.point, here.layout
    plain = plain_point(point.matrix, point.position[-layout.terms :], *point.frame[2:])
    return here.problem.at(plain, min(layout.shape))


def _variances(here: Pass) -> Float[np.ndarray, "rows columns"]:
    """Of each entry of the contexts, about the frame's centre."""
    shares, centre = here.design.weights / here.design.weights.sum(), here.point.frame.centre
    blocks = here.problem.rounds.contexts
    return np.sum([np.tensordot(shares[rows], (x - centre) ** 2, 1) for rows, x in blocks], axis=0)
