"""What every method gives for a log, and how the methods with weights choose them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._core.status import Status, flag
from .._inference.joint import JointFit
from .._links import Link
from .._logs.log import Log
from ..estimators._base import Evidence
from .rounds import ArmRounds
from .timeline import Timeline, timeline

Word = int | str | None
"""What was stated about the rank: a number, `"auto"`, `"soft"` or nothing."""


class Request(NamedTuple):
    """A log, and the user's settings for its fit. What is None is left to the data."""

    log: Log
    rounds: list[ArmRounds]
    rank: Word
    weight_power: float | None
    link: Link
    progress: bool
    shared: bool = False


class ArmChecks(NamedTuple):
    """What an arm's fit found about its own validity. A p-value is NaN if there is no such test."""

    evidence: Evidence
    linearity_p_value: float = np.nan
    separated: bool = False
    effective_units: float | None = None
    thin_covariates: Any = False
    """For each covariate, whether its coefficient rests on too few rounds, units or events."""


class Fitted(NamedTuple):
    """A log's fit, with the choices behind it."""

    joint: JointFit
    checks: list[ArmChecks]
    weight_power: float
    reasons: list[str]
    curved: Any = ()
    """The arms that failed the test of linearity."""
    timeline: Timeline | None = None
    """The checks on its residuals, if they were made in choosing the weights."""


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
    curved = first.found.curved
    if request.weight_power is None and power == 0.5 and curved.any():
        power = 1.0
        reason = "Weight power 1 in place of 1/2, because the fit test rejected the model."
        if any(np.ptp(arm.propensities) for arm in request.rounds):
            joint, checks = fit(power)
            course = timeline(request.log, request.rounds, joint, request.link, power)
    p_values = zip(checks, first.linearity_p_values, strict=True)
    checks = [arm._replace(linearity_p_value=p_value) for arm, p_value in p_values]
    found: Any = joint
    joint = replace(found, status=found.status | flag(Status.NOT_LINEAR, curved))
    errors = (
        f"Standard errors allow for any dependence within each of {request.log.unit_count:,} units."
        if request.log.unit_count
        else "Standard errors come from each round's own residual, so the noise may vary."
    )
    return Fitted(joint, checks, float(power), [reason, errors], np.flatnonzero(curved), course)
