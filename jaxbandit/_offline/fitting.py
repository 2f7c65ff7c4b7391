"""Fit a log's arms with `gram`, choosing the rank and the weights, and saying why."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from .._core.progress import progress_bar
from .._core.pytree import compiled
from .._core.status import NO_INTERVAL, Status
from .._inference.estimate import Estimate
from .._inference.fits import ArmFit
from .._logs.columns import listed
from .._logs.log import Log, batches
from ..estimators._base import Evidence
from ..estimators._least_squares.fit import TEST_LEVEL, GramFit
from .least_squares import HIGHEST_RANK, LeastSquares

ROUNDS_PER_PARAMETER = 4
"""With fewer, the test of the rank has little power."""

MOST_RESIDUAL_PASSES = 2
"""The variance needs the rank and the rank's test needs the variance, so they may take turns."""


class Arm(NamedTuple):
    """One arm's results. A p-value is NaN where the method has no such test."""

    entries: Estimate
    intercept: Estimate | None
    evidence: Evidence
    linearity_p_value: float


class Fitted(NamedTuple):
    """Every arm's results, with the choices behind them."""

    arms: list[Arm]
    weight_power: float
    reasons: list[str]
    warnings: list[str]


def fit_gram(log: Log, rank: int | None, weight_power: float | None, progress: bool) -> Fitted:
    """Weighted least squares, at gamma = 1/2 unless the model fails its tests."""
    power = 0.5 if weight_power is None else weight_power
    arms = _fit_arms(log, rank, power, progress)
    reasons, warnings = [], []
    if misfit := _misfit(log, arms):
        if weight_power is None:
            power, arms = 1.0, _fit_arms(log, rank, 1.0, progress)
        warnings.append(f"The fit test rejects the model: {misfit}. " + _estimand(power))
        if power == 1:  # The best fit of a rank needs no higher one.
            arms = [_without(arm, Status.RANK_TOO_LOW) for arm in arms]

    if weight_power is not None:
        reasons.append(f"Weight power {power:g}, as asked.")
    elif misfit:
        reasons.append("Weight power 1 in place of 1/2, because the fit test rejected the model.")
    else:
        reasons.append(
            "Weight power 1/2, because the fit test did not reject the model. It allows for a "
            "logging policy that learns, with shorter intervals than power 1."
        )
    if rank is None:
        reasons.append(
            "Each arm's rank is the lowest that leaves nothing in the residuals for a higher one "
            f"to explain, by a test at the {TEST_LEVEL:.0%} level, up to {HIGHEST_RANK}."
        )
        warnings += _about_power(log, arms)
    reasons.append("Standard errors come from each round's own residual, so the noise may vary.")
    return Fitted(arms, power, reasons, warnings)


def _about_power(log: Log, arms: list[Arm]) -> list[str]:
    """A test that cannot reject would choose rank 1 whatever the truth."""

    def is_scarce(evidence: Evidence) -> bool:
        following = int(evidence.rank) + 1
        needed = ROUNDS_PER_PARAMETER * following * (sum(log.shape) - following)
        asked = following <= min(log.shape) and not int(evidence.status) & NO_INTERVAL
        return asked and float(evidence.effective_observations) < needed

    scarce = [label for label, arm in zip(log.arms, arms, strict=True) if is_scarce(arm.evidence)]
    message = (
        f"Arm {listed(scarce)}. There are too few rounds to tell whether a higher rank is needed, "
        "and too low a rank biases the estimates. Collect more rounds, or give the rank."
    )
    return [message] if scarce else []


def _estimand(weight_power: float) -> str:
    if weight_power == 1:
        return (
            "So each round is weighted by 1 / propensity, and the estimates are not of a true "
            "matrix: they are of the best linear fit of that rank to the arm's expected reward, "
            "over all the contexts, whichever arms were played."
        )
    return (
        f"With weight power {weight_power:g}, what is estimated then depends on the logging "
        "policy, and the intervals may not cover. Use weight power 1, or leave it to be chosen."
    )


def _misfit(log: Log, arms: list[Arm]) -> str:
    """What the tests reject, in words. The arms share each test's level."""
    tests = {
        "the reward is not linear in the context": [arm.linearity_p_value for arm in arms],
        "the rank is too low": [arm.evidence.fit_p_value for arm in arms],
    }
    informed = [not int(arm.evidence.status) & NO_INTERVAL for arm in arms]
    found = []
    for finding, p_values in tests.items():
        rejected = np.flatnonzero((np.array(p_values) < TEST_LEVEL / len(arms)) & informed)
        if len(rejected):
            found.append(f"{finding} for arm {listed(log.arms[arm] for arm in rejected)}")
    return ", and ".join(found)


def _without(arm: Arm, finding: Status) -> Arm:
    def cleared(part: Any) -> Any:
        return replace(part, status=part.status & ~int(finding))

    evidence = arm.evidence._replace(status=arm.evidence.status & ~int(finding))
    return Arm(cleared(arm.entries), cleared(arm.intercept), evidence, arm.linearity_p_value)


def _fit_arms(log: Log, rank: int | None, weight_power: float, progress: bool) -> list[Arm]:
    sums = LeastSquares(log, weight_power)
    with progress_bar("Summing rounds", log.rounds, progress) as advance:
        for batch in batches(log):
            sums.add(batch)
            advance(len(batch.rows))

    def fit_each(label: str, meats: dict[int, np.ndarray | None]) -> dict[int, GramFit]:
        fits = {}
        with progress_bar(label, len(meats), progress) as advance:
            for arm, meat in meats.items():
                fits[arm] = sums.fit(arm, rank, meat)
                advance(1)
        return fits

    unsettled, arms = fit_each("Fitting arms", dict.fromkeys(range(len(log.arms)))), {}
    for _ in range(MOST_RESIDUAL_PASSES):
        with progress_bar("Summing residuals", log.rounds, progress) as advance:
            residuals = sums.residuals(unsettled, advance)
        fits = fit_each("Finding variances", {arm: residuals[arm].meat for arm in unsettled})
        for arm, fit in fits.items():
            entries, intercept, evidence = jax.device_get((*_estimates(fit), fit.evidence))
            arms[arm] = Arm(entries, intercept, evidence, residuals[arm].linearity_p_value)
        unsettled = {
            arm: fit
            for arm, fit in fits.items()
            if int(fit.evidence.rank) != int(unsettled[arm].evidence.rank)
        }
        if not unsettled:
            break
    return list(arms.values())


@compiled
def _estimates(fit: GramFit) -> tuple[Estimate, Estimate]:
    arm = ArmFit(fit, fit.evidence.status)
    return arm.entries(), arm.intercept()
