"""What an arm's `glm` fit shows about its own validity."""

import numpy as np
from jaxtyping import Bool

from ..._core.status import Status
from ..._likelihood.fit import Solution
from ..._links import IDENTITY
from ..._numerics.rank import Kept
from ...estimators._base import likelihood_evidence
from ..covariances import MIN_UNITS, IndependentRounds, effective_count
from ..fitted import ArmChecks
from .rows import Pass

MIN_SUPPORT = 10
"""Effective groups, or events, on which a covariate's coefficient must rest."""

SEPARATED = 0.05
"""Residuals whose variance along some direction is this share of the usual have vanished there."""


def check_fit(here: Pass, solution: Solution, kept: Kept) -> ArmChecks:
    """The checks of an arm that has rounds enough for intervals."""
    rounds, weights, link, covariance = here.problem
    units = covariance.effective_units(rounds.units, weights)
    # A rare event is worth more than a round without one, so events are what must be many.
    rarity = min(1, 4 * here.design.weights.sum() / weights.sum() / here.dispersion)
    evidence = likelihood_evidence(solution, kept, effective_count(weights), rarity)
    separated = link is not IDENTITY and _is_separated(here)
    if separated or (units is not None and units < MIN_UNITS):
        evidence = evidence._replace(status=evidence.status | Status.FEW_OBSERVATIONS)
    return ArmChecks(evidence, np.nan, separated, units, _thin_covariates(here))


def _thin_covariates(here: Pass) -> Bool[np.ndarray, " q"]:
    """Which coefficients rest on so few groups or events that their residuals show too little."""
    (rounds, weights, _, covariance), design, size = here.problem, here.design, here.layout.size
    count, groups = here.layout.terms - 1, covariance.groups(rounds.units)
    slopes = design.solve(np.eye(size, count, count - size))
    # Each round's share in each coefficient's variance, summed within the groups.
    shares, events = np.zeros((groups.max() + 1, count)), np.zeros(count)
    for rows, block in design.features:
        squares = design.weights[rows, None] * (block @ slopes) ** 2
        np.add.at(shares, groups[rows], squares)
        events += 4 * design.weights[rows] / weights[rows] / here.dispersion @ squares
    totals = shares.sum(axis=0)
    return totals * np.minimum(totals, events) < MIN_SUPPORT * np.sum(shares**2, axis=0)


def _is_separated(here: Pass) -> bool:
    """Whether the features predict the rewards, or those of some rounds, without any error.

    The likelihood then has no maximum, and only the penalty keeps the estimate finite.
    """
    rounds, weights, link, _ = here.problem
    if link.reward_range[1] == 1 and np.all(rounds.rewards == (here.scores > 0)):
        return True
    basis, rows = here.design.basis, IndependentRounds()
    sums, errors = rows.empty(basis.shape[1]), here.residuals / np.sqrt(weights)
    for place, block in here.design.features:
        rows.add(sums, rounds.units[place], block @ basis * errors[place, None])
    variances = np.linalg.eigvalsh(sums) / here.dispersion
    return bool(variances[0] < SEPARATED * min(variances[-1], 1))
