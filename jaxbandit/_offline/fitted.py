"""What every method gives for a log, and how the methods with weights choose them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._core.status import NO_INTERVAL, Status, flag, has
from .._inference.joint import JointFit
from .._links import Link
from .._logs.log import Log
from .._numerics.leftover import LEVEL, p_value
from ..estimators._base import Evidence
from ..estimators._least_squares.doubts import TEST_LEVEL
from .glm.rank import MAX_CHOSEN_RANK
from .rounds import ArmRounds
from .timeline import Timeline, timeline


class Request(NamedTuple):
    """A log, and the user's settings for its fit. What is None is left to the data."""

    log: Log
    rounds: list[ArmRounds]
    rank: int | None
    weight_power: float | None
    link: Link
    progress: bool
    shared: bool = False
    soft: bool = False
    word: int | str | None = None
    """What was stated about the rank: nothing, a number, `"auto"` or `"soft"`."""


class ArmChecks(NamedTuple):
    """What an arm's fit found about its own validity. A p-value is NaN if there is no such test."""

    evidence: Evidence
    linearity_p_value: float = np.nan
    separated: bool = False
    effective_units: float | None = None
    thin_covariates: Any = False
    """For each covariate, whether its coefficient rests on too few rounds, units or events."""
    leftover: Any = (0.0, 0.0)
    """What lies beyond the rank, as a chi-squared and its degrees."""


class Fitted(NamedTuple):
    """A log's fit, with the choices behind it."""

    joint: JointFit
    checks: list[ArmChecks]
    weight_power: float
    reasons: list[str]
    rejected: tuple[Any, Any] = ((), ())
    """The arms that failed the test of linearity, and those that failed the test of the rank."""
    timeline: Timeline | None = None
    """The checks on its residuals, if they were made in choosing the weights."""


def _rank_rejected(checks: list[ArmChecks]) -> np.ndarray:
    """The arms share the test's level, so that a right model is doubted no more with many."""
    informed = [not int(arm.evidence.status) & NO_INTERVAL for arm in checks]
    p_values = np.array([arm.evidence.fit_p_value for arm in checks], float)
    return np.flatnonzero((TEST_LEVEL / len(checks) > p_values) & informed)


def fit_with_weights(
    request: Request, fit: Callable[[float], tuple[JointFit, list[ArmChecks]]]
) -> Fitted:
    """Weight rounds by 1 / propensity^gamma, with gamma = 1/2 unless there is cause for 1.

    1/2 is the adaptive weighting of Zhang, Janson and Murphy (NeurIPS 2021). Only with 1 does a
    wrong model aim at something that the logging policy cannot move.
    """
    if request.weight_power is not None:
        power, reason = request.weight_power, f"Weight power {request.weight_power:g}, as asked."
    elif request.shared and not request.log.filled:
        power = 0.0
        reason = (
            "Weight power 0: one matrix serves all arms, so every round bears on it alike, and "
            "weights for many arms would rest the fit on a few rare choices."
        )
    elif request.log.filled:
        power = 1.0
        reason = (
            "Weight power 1, because the logging policy may have seen the cells that are empty."
        )
    else:
        power = 0.5
        reason = (
            "Weight power 1/2, because the fit test did not reject the model. It allows for a "
            "logging policy that learns, with shorter intervals than power 1."
        )
    joint, checks = fit(power)
    course = first = timeline(request.log, request.rounds, joint, request.link, power)
    rejected = np.flatnonzero(course.found.curved), () if request.soft else _rank_rejected(checks)
    if request.weight_power is None and power == 0.5 and any(map(len, rejected)):
        power = 1.0
        reason = "Weight power 1 in place of 1/2, because the fit test rejected the model."
        if any(np.ptp(arm.propensities) for arm in request.rounds):
            joint, checks = fit(power)
            course = timeline(request.log, request.rounds, joint, request.link, power)
    p_values = zip(checks, first.linearity_p_values, strict=True)
    checks = [arm._replace(linearity_p_value=p_value) for arm, p_value in p_values]
    found: Any = joint
    sound = ~has(found.status, NO_INTERVAL | Status.FEW_OBSERVATIONS)
    leftover = p_value(sound @ np.array([arm.leftover for arm in checks])) < LEVEL
    status = found.status | flag(Status.RANK_TOO_LOW, leftover & sound)
    # With weight power 1 the aim of a rejected model is the best fit of its rank.
    best_fit = power == 1 and (any(map(len, rejected)) or request.weight_power == 1)
    status &= ~flag(Status.RANK_TOO_LOW, best_fit or request.soft)
    status |= flag(Status.NOT_LINEAR, np.isin(np.arange(len(checks)), rejected[0]))
    joint = replace(found, status=status)

    reasons = [reason]
    if request.rank is None and min(request.log.shape):
        reasons.append(
            "Each arm's rank is the lowest that leaves nothing in the residuals for a higher one "
            f"to explain, by a test at the {TEST_LEVEL:.0%} level, up to {MAX_CHOSEN_RANK}."
        )
    if request.soft:
        reasons.append(
            "Soft rank: what lies beyond it is shrunk, and not cut off. The entries' intervals "
            "then cover on average, and not each alone."
        )
    reasons.append(
        f"Standard errors allow for any dependence within each of {request.log.unit_count:,} units."
        if request.log.unit_count
        else "Standard errors come from each round's own residual, so the noise may vary."
    )
    return Fitted(joint, checks, float(power), reasons, rejected, course)
