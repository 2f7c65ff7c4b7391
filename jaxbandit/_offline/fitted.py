"""What every method gives for a log."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from .._core.status import Status, flag
from .._inference.joint import JointFit
from .._links import Link
from .._logs.log import Log
from .._numerics.sides import Ranked
from ..estimators._base import Evidence
from .rounds import ArmRounds
from .timeline import Timeline, timeline

Stated = int | tuple
Word = Ranked | str | None
"""What was stated about the rank: a number or one for each side, `"auto"`, `"soft"` or nothing."""


class Request(NamedTuple):
    """A log, and the user's settings for its fit. What is None is left to the data."""

    log: Log
    rounds: list[ArmRounds]
    rank: Word
    weight_power: float | None
    link: Link
    progress: bool
    shared: bool = False
    half_life: float | None = None

    @property
    def selects(self) -> bool:
        """Whether an arm's chance differs between rounds, so that weights change the fit."""
        return any(np.ptp(arm.propensities) for arm in self.rounds)


class Checks(NamedTuple):
    """What a fit found about its own validity: for one arm, or stacked for all."""

    evidence: Evidence
    separated: Bool[Any, "*arms"]
    effective_units: Float[Any, "*arms"]
    """Infinite if there are no units."""
    thin_covariates: Bool[np.ndarray, "*arms q"]
    """Whether a coefficient rests on too few rounds, units or events."""
    constant: Bool[np.ndarray, "*arms rows columns"]
    """Entries that are the intercept under another name."""


class Fitted(NamedTuple):
    """A log's fit, with the choices behind it."""

    joint: JointFit
    checks: Checks
    weight_power: float
    reasons: list[str]
    timeline: Timeline
    curved: Bool[Any, " arms"]
    """Which arms failed the test of linearity, under the weights that were tried first."""
    linearity_p_values: Float[np.ndarray, " arms"]
    """NaN if the method has no such test."""


def watched(
    request: Request,
    joint: Any,
    checks: Checks,
    weight_power: float,
    always_cuts: bool = False,
    scored: Any = None,
) -> Fitted:
    """A fit with its timeline, whose findings are put on the answers that they spoil.

    `scored` is the fit whose residuals are checked, if that is another, and each arm's `Overfit`.
    """
    log, rounds, fades = request.log, request.rounds, request.half_life is not None
    (fit, overfits), arms = scored or (joint, []), len(rounds)
    course = timeline(log, rounds, fit, request.link, weight_power, fades, overfits)
    matrix, level = course.found.statuses(selected=weight_power < 1 and request.selects)
    # A curve bears on the choice of weights, and a rank that is refuted is then not assumed.
    matrix &= ~int(Status.NOT_LINEAR)
    status = (joint.status | matrix) & ~flag(Status.RANK_TOO_LOW, not always_cuts)
    joint, untested = replace(joint, status=status, level_status=level), np.full(arms, np.nan)
    return Fitted(joint, checks, weight_power, [], course, np.zeros(arms, bool), untested)
