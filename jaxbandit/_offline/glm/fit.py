"""Fit a log's arms with `glm`."""

from functools import partial
from typing import Any

import numpy as np

from ..._core.progress import progress_bar
from ..._core.status import Status
from ..._core.threads import one_blas_thread
from ...estimators._base import MIN_PULLS, Evidence
from ..covariances import Covariance, covariance_for, degrees_of_freedom, effective_count
from ..fitted import ArmChecks, Fitted, Request, fit_with_weights
from .checks import check_fit
from .newton import Expansion, Problem, minimise
from .rank import MAX_CHOSEN_RANK, climb, pilot_start
from .sandwich import ArmEstimate, Sandwich, arm_estimate
from .soft import Softened, beyond_the_rank

PRECISE = 1e-5
"""Standard errors within which the search brings the estimate to the exact minimum."""


@one_blas_thread()
def fit_glm(request: Request) -> Fitted:
    """Weighted maximum likelihood at a low rank, with reduced bias and a sandwich covariance."""
    return fit_with_weights(request, partial(_fit_arms, request))


def _fit_arms(request: Request, weight_power: float) -> tuple[Sandwich, list[ArmChecks]]:
    covariance, estimates, checks, beyond = covariance_for(request.log), [], [], []
    with progress_bar("Fitting arms", len(request.rounds), request.progress) as advance:
        for rounds in request.rounds:
            problem = Problem(rounds, rounds.propensities**-weight_power, request.link)
            here, estimate, found = _fit_arm(problem, covariance, request)
            beyond += [beyond_the_rank(here, covariance)] if request.soft else []
            estimates.append(estimate)
            checks.append(found)
            advance(1)
    status = np.array([arm.evidence.status for arm in checks], np.int32)
    units = [arm.effective_units for arm in checks] if request.log.unit_count else None
    kind = partial(Softened, beyond=beyond) if request.soft else Sandwich
    return kind(estimates, covariance, status, degrees_of_freedom(units)), checks


def _fit_arm(
    problem: Problem, covariance: Covariance, request: Request
) -> tuple[Expansion, ArmEstimate, ArmChecks]:
    rounds, weights, _ = problem
    least = min(request.rank or 1, *request.log.shape)
    groups = covariance.groups(rounds.units).max() + 1
    informed = len(weights) >= MIN_PULLS and groups > 1 and np.ptp(rounds.rewards) > 0
    highest = (request.rank or MAX_CHOSEN_RANK) if informed else 0
    start = pilot_start(problem, covariance, highest)
    here, p_value, leftover = climb(start, covariance, least, highest)
    here = minimise(here, PRECISE)
    left_out = covariance.left_out(here.design, rounds.units, here.residuals)
    estimate = arm_estimate(here, covariance, left_out)

    if informed and here.model.rank >= least and len(weights) >= here.model.size + MIN_PULLS - 1:
        checks = check_fit(request.log, here, estimate, left_out, p_value)
        return here, estimate, checks._replace(leftover=leftover)
    nothing: Any = Status.NO_INFORMATION, least, effective_count(weights), 0.0, np.nan
    units = covariance.effective_units(rounds.units, weights)
    return here, estimate, ArmChecks(Evidence(*nothing), effective_units=units)
