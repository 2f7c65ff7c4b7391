"""What an arm's `glm` fit shows about its own validity."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from ..._core.status import Status
from ..._likelihood.fit import Solution
from ..._likelihood.whitening import line_variances
from ..._links import IDENTITY
from ..._numerics.linalg import divide
from ..._numerics.rank import Kept
from ..._numerics.sides import Ranked, outer
from ..._numerics.trend import as_chi_squared, half_life_for
from ...estimators._base import MIN_PULLS, Evidence, likelihood_evidence
from ..fitted import Checks
from ..means import MIN_UNITS, effective_count
from ..rounds import ArmRounds
from .rows import Pass

MIN_SUPPORT = 10
"""Effective groups, or events, on which a covariate's coefficient must rest."""

SEPARATED = 0.05
"""Residuals whose variance along some direction is this share of the usual have vanished there."""

EXCESS = 0.2
"""A variance that is guessed too low by this share leaves a 95% interval with 92.6%."""


def is_informative(rounds: ArmRounds, parameters: int = 0) -> bool:
    """Whether an arm's rounds can show its noise, beside so many parameters."""
    if len(rounds.turns) < parameters + MIN_PULLS:
        return False
    return bool((rounds.units is None or np.ptp(rounds.units)) and np.ptp(rounds.rewards))


def is_separable(here: Pass, variances: Float[np.ndarray, "rows columns"]) -> bool:
    """Whether the contexts' covariance is near a product of one for rows and one for columns."""
    frame, count = here.point.frame, effective_count(here.design.weights)
    centred = here.problem.some_contexts() - frame.centre
    guessed = outer(line_variances(variances, count))
    chance = np.sqrt(np.mean((centred**2 / guessed) ** 2) / count)
    # The cosine between two whitened contexts has the variance (1 + c^2) / entries, where c is the
    # coefficient of variation of the eigenvalues that whitening has left.
    white = frame.core(centred).reshape(len(centred), -1)
    white = divide(white, np.linalg.norm(white, axis=1, keepdims=True))
    cosines = (white @ white.T)[np.triu_indices(len(white), 1)]
    squares = variances.size * (cosines - cosines.mean()) ** 2
    correlated = squares.mean() > 1 + EXCESS / 2 + 4 * squares.std() / np.sqrt(len(squares))
    return not (correlated or np.max(variances / guessed) > 1 + EXCESS + 5 * chance)


def check_fit(here: Pass, solution: Solution, kept: Kept, lowest: Ranked) -> Checks:
    """The checks of an arm whose rank is `lowest` or more."""
    (rounds, weights, link), count = here.problem, effective_count(here.problem.weights)
    groups = np.arange(len(weights)) if rounds.units is None else rounds.units
    groups = np.unique(groups, return_inverse=True)[1]
    units = np.inf if rounds.units is None else effective_count(np.bincount(groups, weights))
    constant = (solution.sample.variances <= 0) & (here.point.frame.centre != 0)
    if not is_informative(rounds, solution.sample.expansion.layout.parameters(lowest)):
        nothing: Any = Status.NO_INFORMATION, np.array(lowest), count, 0.0, np.nan, 0.0
        thin = np.zeros(here.layout.terms - 1, bool)
        return Checks(Evidence(*nothing), False, units, thin, constant)
    # A rare event is worth more than a round without one, so events are what must be many.
    rarity = min(1, 4 * here.design.weights.sum() / weights.sum() / here.dispersion)
    evidence = likelihood_evidence(solution, kept, count, rarity)
    separated = link is not IDENTITY and _is_separated(here)
    if separated or units < MIN_UNITS:
        evidence = evidence._replace(status=evidence.status | Status.FEW_OBSERVATIONS)
    return Checks(evidence, separated, units, _thin_covariates(here, groups), constant)


def with_trend(checks: Checks, here: Pass, arms: int) -> Checks:
    """After a score test of whether one of so many matrices moves in proportion to time."""
    evidence, design, turns = checks.evidence, here.design, here.problem.rounds.turns
    if not arms or not here.layout.entries or evidence.status & Status.NO_INFORMATION:
        return checks._replace(evidence=evidence.drifting(np.float64(0)))
    # Weights by the propensities would only blunt the test.
    residuals, slopes = np.array([here.residuals, design.weights]) / here.problem.weights
    times = turns - np.average(turns, weights=slopes)
    # A level that moves has a check of its own.
    terms = times * (residuals - residuals @ times / (slopes @ times**2) * slopes * times)
    inverse = design.basis @ design.basis.T
    test = as_chi_squared(design.correlate(terms), inverse, here.meat(terms).matrix)
    return checks._replace(evidence=evidence.drifting(half_life_for(*test, np.ptp(turns), arms)))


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
