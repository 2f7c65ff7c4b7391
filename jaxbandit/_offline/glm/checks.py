"""What an arm's `glm` fit shows about its own validity."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from ..._core.status import Status
from ..._likelihood.fit import Solution
from ..._links import IDENTITY
from ..._numerics.rank import Kept
from ...estimators._base import MIN_PULLS, Evidence, likelihood_evidence
from ..fitted import Checks
from ..means import MIN_UNITS, effective_count
from ..rounds import ArmRounds
from .rows import Pass

MIN_SUPPORT = 10
"""Effective groups, or events, on which a covariate's coefficient must rest."""

SEPARATED = 0.05
"""Residuals whose variance along some direction is this share of the usual have vanished there."""


def is_informative(rounds: ArmRounds, parameters: int = 0) -> bool:
    """Whether an arm's rounds can show its noise, beside so many parameters."""
    several = rounds.units is None or np.ptp(rounds.units) > 0
    return bool(several and len(rounds.turns) >= parameters + MIN_PULLS and np.ptp(rounds.rewards))


def check_fit(here: Pass, solution: Solution, kept: Kept, lowest: int) -> Checks:
    """The checks of an arm whose rank is `lowest` or more."""
    (rounds, weights, link), count = here.problem, effective_count(here.problem.weights)
    groups = np.arange(len(weights)) if rounds.units is None else rounds.units
    groups = np.unique(groups, return_inverse=True)[1]
    units = np.inf if rounds.units is None else effective_count(np.bincount(groups, weights))
    if not is_informative(rounds, solution.sample.expansion.layout.parameters(lowest)):
        nothing: Any = Status.NO_INFORMATION, lowest, count, 0.0, np.nan, 0.0
        return Checks(Evidence(*nothing), False, units, np.zeros(here.layout.terms - 1, bool))
    # A rare event is worth more than a round without one, so events are what must be many.
    rarity = min(1, 4 * here.design.weights.sum() / weights.sum() / here.dispersion)
    evidence = likelihood_evidence(solution, kept, count, rarity)
    separated = link is not IDENTITY and _is_separated(here)
    if separated or units < MIN_UNITS:
        evidence = evidence._replace(status=evidence.status | Status.FEW_OBSERVATIONS)
    return Checks(evidence, separated, units, _thin_covariates(here, groups))


def _thin_covariates(here: Pass, groups: Int[np.ndarray, " n"]) -> Bool[np.ndarray, " q"]:
    """Which coefficients rest on so few groups or events that their residuals show too little."""
    design, weights, count = here.design, here.problem.weights, here.layout.terms - 1
    slopes = design.basis @ design.basis[here.layout.size - count :].T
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
    rounds, weights, link = here.problem
    if link.reward_range[1] == 1 and np.all(rounds.rewards == (here.scores > 0)):
        return True
    basis, squares = here.design.basis, here.design.outer(here.residuals / np.sqrt(weights))
    variances = np.linalg.eigvalsh(basis.T @ squares @ basis) / here.dispersion
    return bool(variances[0] < SEPARATED * min(variances[-1], 1))
