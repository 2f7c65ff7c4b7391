"""Fit a log's arms with `glm`, and check each fit."""

from functools import partial

import numpy as np
from jaxtyping import Bool

from ..._core.progress import progress_bar
from ..._core.status import Status
from ..._core.threads import one_blas_thread
from ..._links import IDENTITY
from ...estimators._base import MIN_PULLS, Evidence
from ...estimators._least_squares.doubts import doubts
from ..covariances import (
    MIN_UNITS,
    Covariance,
    IndependentRounds,
    covariance_for,
    degrees_of_freedom,
)
from ..fitted import ArmChecks, Fitted, Request, fit_with_weights
from ..linearity import linearity_p_value
from .newton import Expansion, Problem, minimise
from .rank import MAX_CHOSEN_RANK, climb, pilot_start
from .sandwich import ArmEstimate, Sandwich, arm_estimate

PRECISE, CONVERGED = 1e-5, 0.05
"""Standard errors from the exact minimum: what the search aims for, and what is near enough."""

MIN_SUPPORT = 10
"""Effective groups, or events, on which a covariate's coefficient must rest."""

WEAK = 0.7
"""The noise to signal at which noise alone could give the weakest singular value. Up to there the
curvature in the bread keeps the intervals wide enough."""

SEPARATED = 0.05
"""Residuals whose variance along some direction is this share of the usual have vanished there."""


@one_blas_thread()
def fit_glm(request: Request) -> Fitted:
    """Weighted maximum likelihood at a low rank, with reduced bias and a sandwich covariance."""
    return fit_with_weights(request, partial(_fit_arms, request))


def _fit_arms(request: Request, weight_power: float) -> tuple[Sandwich, list[ArmChecks]]:
    covariance, estimates, checks = covariance_for(request.log), [], []
    with progress_bar("Fitting arms", len(request.rounds), request.progress) as advance:
        for rounds in request.rounds:
            problem = Problem(rounds, rounds.propensities**-weight_power, request.link)
            estimate, found = _fit_arm(problem, covariance, request)
            estimates.append(estimate)
            checks.append(found)
            advance(1)
    status = np.array([arm.evidence.status for arm in checks], np.int32)
    units = [arm.effective_units for arm in checks] if request.log.unit_count else None
    return Sandwich(estimates, covariance, status, degrees_of_freedom(units)), checks


def _fit_arm(
    problem: Problem, covariance: Covariance, request: Request
) -> tuple[ArmEstimate, ArmChecks]:
    rounds, weights, link = problem
    least = min(request.rank or 1, *request.log.shape)
    groups = covariance.groups(rounds.units).max() + 1
    informed = len(weights) >= MIN_PULLS and groups > 1 and np.ptp(rounds.rewards) > 0
    highest = (request.rank or MAX_CHOSEN_RANK) if informed else 0
    here, p_value = climb(pilot_start(problem, covariance, highest), covariance, least, highest)
    here, remaining = minimise(here, PRECISE)
    left_out = covariance.left_out(here.design, rounds.units, here.residuals)
    estimate = arm_estimate(here, covariance, left_out)

    effective = weights.sum() ** 2 / (weights @ weights)
    units = covariance.effective_units(rounds.units, weights)
    if not informed or here.model.rank < least or len(weights) < here.model.size + MIN_PULLS - 1:
        return estimate, ArmChecks(
            Evidence(Status.NO_INFORMATION, least, effective, 0.0, np.nan), effective_units=units
        )  # pyright: ignore[reportArgumentType]

    # A rare event is worth more than a round without one, so events are what must be many.
    events = effective * min(1, 4 * here.design.weights.sum() / weights.sum() / here.dispersion)
    noise_to_signal = _noise_to_signal(estimate, covariance)
    parameters = here.design.directions.identified.shape[1]
    status = doubts(
        events,
        parameters,
        noise_to_signal,
        p_value,
        remaining < CONVERGED,
        len(request.rounds),
        WEAK,
    )
    separated = link is not IDENTITY and _is_separated(here)
    if separated or (units is not None and units < MIN_UNITS):
        status |= Status.FEW_OBSERVATIONS
    evidence = Evidence(status, here.model.rank, effective, noise_to_signal, p_value)  # pyright: ignore[reportArgumentType]
    variances = weights * here.design.weights
    variances = None if link is IDENTITY else variances * (left_out @ left_out) / variances.sum()
    linear = linearity_p_value(
        request.log, rounds, here.design, here.scores, here.adjusted_residuals, left_out, variances
    )
    return estimate, ArmChecks(
        evidence, linear, separated, units, _thin_covariates(here, covariance)
    )


def _noise_to_signal(estimate: ArmEstimate, covariance: Covariance) -> float:
    """The weakest singular value's standard error over its size, on the other methods' scale."""
    model = estimate.model
    if model.rank == min(model.centre.shape):
        return 0.0
    weakest = estimate.influence[:, (model.rank - 1) * (len(model.right) + 1)]
    noise = np.sqrt(sum(model.centre.shape) * covariance.variance([weakest]))
    return float(noise / model.values[-1]) if model.values[-1] else np.inf


def _thin_covariates(here: Expansion, covariance: Covariance) -> Bool[np.ndarray, " q"]:
    """Which coefficients rest on so few groups or events that their residuals show too little."""
    (rounds, weights, _), design = here.problem, here.design
    count, groups = len(here.model.coefficients) - 1, covariance.groups(rounds.units)
    slopes = design.solve(np.eye(here.model.size, count, count - here.model.size))
    # Each round's share in each coefficient's variance, summed within the groups.
    shares, events = np.zeros((groups.max() + 1, count)), np.zeros(count)
    for rows, block in design.features:
        squares = design.weights[rows, None] * (block @ slopes) ** 2
        np.add.at(shares, groups[rows], squares)
        events += 4 * design.weights[rows] / weights[rows] / here.dispersion @ squares
    totals = shares.sum(axis=0)
    return totals * np.minimum(totals, events) < MIN_SUPPORT * np.sum(shares**2, axis=0)


def _is_separated(here: Expansion) -> bool:
    """Whether the features predict the rewards, or those of some rounds, without any error.

    The likelihood then has no maximum, and only the penalty keeps the estimate finite.
    """
    rounds, weights, link = here.problem
    if link.reward_range[1] == 1 and np.all(rounds.rewards == (here.scores > 0)):
        return True
    basis, rows = here.design.directions.identified, IndependentRounds()
    sums, errors = rows.empty(basis.shape[1]), here.residuals / np.sqrt(weights)
    for place, block in here.design.features:
        rows.add(sums, rounds.units[place], block @ basis * errors[place, None])
    variances = np.linalg.eigvalsh(sums) / here.dispersion
    return bool(variances[0] < SEPARATED * min(variances[-1], 1))
