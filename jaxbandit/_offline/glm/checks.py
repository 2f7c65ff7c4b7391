"""What an arm's `glm` fit shows about its own validity."""

import numpy as np
from jaxtyping import Bool, Float

from ..._core.status import Status
from ..._links import IDENTITY
from ..._logs.log import Log
from ...estimators._base import Evidence
from ...estimators._least_squares.doubts import doubts
from ..covariances import MIN_UNITS, Covariance, IndependentRounds, covariance_for, effective_count
from ..fitted import ArmChecks
from .newton import Expansion
from .sandwich import ArmEstimate

CONVERGED = 0.05
"""Standard errors from the exact minimum, within which the distance does not matter."""

MIN_SUPPORT = 10
"""Effective groups, or events, on which a covariate's coefficient must rest."""

WEAK = 0.7
"""The noise to signal at which noise alone could give the weakest singular value. Up to there the
curvature in the bread keeps the intervals wide enough."""

SEPARATED = 0.05
"""Residuals whose variance along some direction is this share of the usual have vanished there."""


def check_fit(
    log: Log,
    here: Expansion,
    estimate: ArmEstimate,
    left_out: Float[np.ndarray, " n"],
    rank_p_value: float,
) -> ArmChecks:
    """The checks of an arm that has rounds enough for intervals."""
    (rounds, weights, link), design, covariance = here.problem, here.design, covariance_for(log)
    effective, units = effective_count(weights), covariance.effective_units(rounds.units, weights)
    # A rare event is worth more than a round without one, so events are what must be many.
    events = effective * min(1, 4 * design.weights.sum() / weights.sum() / here.dispersion)
    noise = _noise_to_signal(estimate, covariance)
    size, converged = design.directions.identified.shape[1], here.newton_step()[1] < CONVERGED
    status = doubts(events, size, noise, rank_p_value, converged, len(log.arms), WEAK)
    separated = link is not IDENTITY and _is_separated(here)
    if separated or (units is not None and units < MIN_UNITS):
        status |= Status.FEW_OBSERVATIONS

    evidence = Evidence(status, here.model.rank, effective, noise, rank_p_value)  # pyright: ignore[reportArgumentType]
    return ArmChecks(evidence, np.nan, separated, units, _thin_covariates(here, covariance))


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
