"""The rank of an arm's matrix: a test of one rank, and the path that climbs to the first to fit."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ..._numerics.leftover import chi_squared, p_value
from ..._numerics.spectral import tangent_dimension
from ...estimators._base import MIN_PULLS
from ...estimators._least_squares.doubts import TEST_LEVEL
from ..covariances import Covariance
from .newton import Expansion, Problem, minimise, raise_rank

MAX_CHOSEN_RANK = 6
MAX_PARAMETERS = 4096

ROUGH, ROUGH_SHARE = 1.5, 0.15
"""A fit is near enough to its minimum to test its rank within so many standard errors, or within
this share of the step that a higher rank would take."""

PILOT_FROM, PILOT_LEVEL = 20_000, 1e-6
"""An arm with more rounds starts from a fit to an eighth of them, at a rank beyond doubt."""

FEW_DRAWS, DRAWS = 16, 128
"""Of the bootstrap. A few draws settle the matter unless the p-value is near the level."""

MAX_SIGNS = 4096
"""Further groups share these signs, which only makes larger independent groups of them."""

NOTHING = np.zeros(2)


class Climb(NamedTuple):
    """Where a path over the ranks stopped."""

    expansion: Expansion
    p_value: float
    leftover: Float[np.ndarray, "2"]


def can_afford(here: Expansion, rank: int) -> bool:
    """Whether the arm's matrix, its rounds and the memory all allow a fit of that rank."""
    model = here.model
    size = tangent_dimension(model.centre.shape, rank) + len(model.coefficients)
    return rank <= min(model.centre.shape) and size <= min(
        len(here.scores) - MIN_PULLS, MAX_PARAMETERS
    )


def pilot_start(problem: Problem, covariance: Covariance, highest: int) -> Expansion:
    """A start that saves most of the passes over a long log."""
    count = len(problem.weights)
    if count < PILOT_FROM:
        return problem.start()
    pilot = Problem(problem.rounds.first(count // 8), problem.weights[: count // 8], problem.link)
    here = pilot_start(pilot, covariance, highest)
    return problem.start(climb(here, covariance, 0, highest, PILOT_LEVEL).expansion.model)


def climb(
    here: Expansion,
    covariance: Covariance,
    lowest: int,
    highest: int,
    level: float = TEST_LEVEL,
    draws: int = DRAWS,
) -> Climb:
    """A rough fit at the first rank in a range that the test accepts, or else at the last."""
    while True:
        here = minimise(here, ROUGH, ROUGH_SHARE)
        rank = here.model.rank
        found, leftover = rank_test(here, covariance, draws) if rank >= lowest else (0.0, NOTHING)
        if found >= level or rank >= highest or not can_afford(here, rank + 1):
            return Climb(here, found, leftover)
        here = raise_rank(here)


def rank_test(here: Expansion, covariance: Covariance, draws: int) -> tuple[float, np.ndarray]:
    """The p-value of a fit's rank against a higher one, by a bootstrap; and the leftover.

    The statistic is the largest singular value of the score's normal part. If the rank is right,
    that is noise, and as large when each independent group of residuals gets a random sign. The
    leftover is that part's whole length, as a chi-squared and its degrees.
    """
    model, units = here.model, here.problem.rounds.units
    if model.rank == min(model.centre.shape) or here.residuals @ here.residuals <= here.rounding:
        return 1.0, NOTHING
    residuals = covariance.left_out(here.design, units, here.residuals, power=0.5)
    groups, largest, whole = covariance.groups(units) % MAX_SIGNS, NOTHING, NOTHING
    for count in (FEW_DRAWS, draws):
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (groups.max() + 1, count))
        squares = _squared_values(here, residuals, signs, groups)
        # A gamma law with the draws' mean and variance reaches further into the tail than they do.
        largest, whole = (
            chi_squared(x[0], x[1:].mean(), x[1:].var(ddof=1) / 2)
            for x in (squares[:, 0], squares.sum(axis=1))
        )
        if not (p_value(largest) > 1e-20 and min(p_value(largest), p_value(whole)) < 0.25):
            break
    return float(p_value(largest)), whole


def _squared_values(
    here: Expansion, residuals: np.ndarray, signs: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """The normal part's, for the residuals as they are and then under each column of signs."""
    design, model = here.design, here.model

    def signed(rows: slice) -> np.ndarray:
        return np.column_stack([here.residuals[rows], signs[groups[rows]] * residuals[rows, None]])

    # A refit would absorb part of each column, so that part is taken out first.
    absorbed = design.solve(np.sum([block.T @ signed(rows) for rows, block in design.features], 0))
    scores = np.zeros((signs.shape[1] + 1, *model.centre.shape))
    for (rows, features), (_, block) in zip(
        design.features, here.problem.rounds.contexts, strict=True
    ):
        left = signed(rows) - design.weights[rows, None] * (features @ absorbed)
        scores += np.tensordot(left.T, model.centred(block), 1)
    squares = np.linalg.svd(model.normal(scores), compute_uv=False)
    return (squares / (squares.max() or 1)) ** 2
