"""Fit a log's arms with `glm`, and choose its weights."""

import math
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, cast

import numpy as np
from jaxtyping import Float

from ..._core.progress import progress_bar
from ..._core.status import Status, flag
from ..._core.threads import one_blas_thread, usual_blas_threads
from ..._inference.estimate import stacked
from ..._likelihood.frame import MAX_WHOLE, Point, plain_point
from ..._links import IDENTITY
from ..._logs.log import changed
from ..._numerics.rank import further_freedom
from ..._numerics.sides import capped
from ..fitted import Fitted, Request, Stated, Word, watched
from ..means import STRETCHES, degrees_of_freedom, fading, stretches_of
from ..timeline import Overfit
from .checks import check_fit, is_informative, is_separable, with_trend
from .pilot import MAX_CHOSEN_RANK, MAX_PARAMETERS, ROUGH, pilot, settled, whitened_by_all
from .rows import Pass, Problem
from .sandwich import ArmEstimate, Sandwich, estimate_at

PRECISE = 1e-4
"""Standard errors within which the pilot comes to its minimum."""


@one_blas_thread()
def fit_glm(request: Request, whole: bool = False) -> Fitted:
    """Weighted maximum likelihood, with reduced bias and a sandwich covariance.

    If neighbours turn out to depend on each other, stretches of the log are the units.
    """
    log, whole = request.log, whole or math.prod(request.log.shape) <= MAX_WHOLE
    fitted = _with_chosen_weights(request, whole)
    if log.unit_count:
        errors = (
            f"Standard errors allow for any dependence within each of {log.unit_count:,} units."
        )
    elif correlation := fitted.timeline.correlation:
        stretches = stretches_of(fading(log.rounds, request.half_life))
        rounds = [arm._replace(units=stretches[arm.turns]) for arm in request.rounds]
        again = request._replace(log=changed(log, units=stretches), rounds=rounds)
        fitted = _with_chosen_weights(again, whole)
        errors = (
            f"Each residual has a correlation of {correlation:.2g} with the next, so the fit's "
            f"standard errors allow for any dependence within each of {STRETCHES} stretches."
        )
    else:
        errors = "Standard errors come from each round's own residual, so the noise may vary."
    arms: Any = fitted.joint
    if not whole and any(arm.estimated.layout.whole for arm in arms.arms):
        errors += " The contexts' covariance does not factor by rows and columns, so all is kept."
    return fitted._replace(reasons=[*fitted.reasons, errors])


def _with_chosen_weights(request: Request, whole: bool) -> Fitted:
    """Weight rounds by 1 / propensity^gamma, with gamma = 1/2 unless there is cause for 1.

    1/2 is the adaptive weighting of Zhang, Janson and Murphy (NeurIPS 2021). Only with 1 does a
    wrong model, or one whose level moves, aim at something that the logging policy cannot move.
    """
    power, reason = _first_weight_power(request)
    first = fitted = _fit_arms(request, whole, power)
    curved, p_values = first.timeline.found.curved, first.timeline.linearity_p_values
    moved = first.timeline.found.stepped[:, 0].any() and request.selects and not curved.any()
    if request.weight_power is None and power == 0.5 and (curved.any() or moved):
        cause = "an arm's level moved" if moved else "the fit test rejected the model"
        power, reason = 1.0, f"1 in place of 1/2, because {cause}."
        fitted = _fit_arms(request, whole, power) if request.selects else first
    # The heavier weights see a step less sharply, so the first fit's word on it stands.
    joint, dated = cast(tuple[Any, Any], (fitted.joint, first if moved else fitted))
    status = joint.status | flag(Status.NOT_LINEAR, curved)
    joint = replace(joint, status=status, level_status=dated.joint.level_status)
    reasons = [f"Weight power {reason}"]
    return Fitted(joint, fitted.checks, power, reasons, dated.timeline, curved, p_values)


def _first_weight_power(request: Request) -> tuple[float, str]:
    if request.weight_power is not None:
        return float(request.weight_power), f"{request.weight_power:g}, as asked."
    if request.log.filled:
        return 1.0, "1, because the logging policy may have seen the cells that are empty."
    if request.shared:
        return 0.0, (
            "0: one matrix serves all arms, so every round bears on it alike, and weights for many "
            "arms would rest the fit on a few rare choices."
        )
    return 0.5, (
        "1/2, because the fit test did not reject the model. It allows for a logging policy that "
        "learns, with shorter intervals than power 1."
    )


def _fit_arms(request: Request, whole: bool, power: float) -> Fitted:
    fits, steady = (
        [],
        len(request.rounds) * (request.half_life is None and not request.log.shuffled),
    )
    with progress_bar("Fitting arms", len(request.rounds), request.progress) as advance:
        for rounds in request.rounds:
            problem = Problem(rounds, rounds.weights(power), request.link)
            fits.append(_fit_arm(problem, request.rank, whole, steady))
            advance(1)
    arms, checks, scored, overfits = map(list, zip(*fits, strict=True))
    checks = stacked(checks)
    degrees = degrees_of_freedom(checks.effective_units if request.log.unit_count else None)
    joint = Sandwich(arms, checks.evidence.status.astype(np.int32), degrees)
    return watched(request, joint, checks, power, scored=(replace(joint, arms=scored), overfits))


def _for_residuals(arm: ArmEstimate, start: Pass, here: Pass) -> tuple[ArmEstimate, Overfit]:
    """The fit to check. The step from the pilot is inexact under a link or with a guessed H, which
    looks like a curve. So there it is the pilot."""
    (frame, expansion, *_), problem = arm.solution.sample, start.problem
    exact = expansion.layout.whole and problem.link is IDENTITY
    if not exact:
        arm = arm._replace(estimated=replace(arm.estimated, point=Point(frame, expansion.position)))
    # The pass is made again, since holding every arm's would take much memory.
    used = here if exact and arm.kept.share > 0.5 else start
    point, width = used.point, used.layout.width
    further = further_freedom(arm.solution.weakest, used.layout.shape, arm.solution.rank)
    parameters = used.layout.parameters(width) * (1 + (used is start) * further)
    return arm, Overfit(parameters, lambda: problem.at(point, width).design.leverages)


def _fit_arm(problem: Problem, rank: Word, whole: bool, steady: int) -> tuple[Any, ...]:
    """An arm's estimate, its checks, and what `_for_residuals` gives.

    `steady` counts the arms whose matrices should not move with the rounds: all, or none.
    """
    shape, rounds = next(iter(problem.rounds.contexts))[1].shape[1:], problem.rounds
    lowest = capped(rank if isinstance(rank, Stated) else 1, shape)
    highest = capped(shape if whole else np.maximum(lowest, MAX_CHOSEN_RANK), shape)
    rough = pilot(problem, lowest, highest if is_informative(rounds) else 0)
    variances, guessed = _variances(rough), not (whole or rough.layout.whole)
    guessed = guessed and is_informative(rounds, rough.layout.parameters(lowest))
    poor = guessed and not is_separable(rough, variances)

    def fit(start: Pass, whole: bool) -> tuple[ArmEstimate, Pass, Pass]:
        # Least squares in all entries is exact from any point, and a large pilot is dear.
        tolerance = ROUGH if poor and whole and problem.link is IDENTITY else PRECISE
        point = whitened_by_all(start, variances) if guessed and not whole else start.point
        start = settled(problem.at(point, start.layout.width), tolerance)
        here = _with_all_entries(start) if whole else start
        # The pilot's residuals stand in for the noise, whatever rank is then assumed.
        noise = start.design.left_out(start.residuals, rounds.units)
        with usual_blas_threads() if whole and variances.size > MAX_WHOLE else nullcontext():
            meat = here.made_up(noise)
            sample = here.sample(meat, start.adjusted_residuals)._replace(variances=variances)
            width = capped(np.maximum(start.layout.width, lowest), shape)
            return estimate_at(sample, meat, width, rank), start, here

    # What is kept beyond the rank rests on a guess at the covariance, unless every entry is kept.
    widens = poor and variances.size < MAX_PARAMETERS
    found = None if widens and rank is None else fit(rough, whole)
    if found is None or (widens and found[0].kept.deviation > 0):
        stopped = np.max(rough.layout.width) >= MAX_CHOSEN_RANK
        found = fit(pilot(problem, lowest, capped(shape, shape)) if stopped else rough, True)
    arm, start, here = found
    checks = check_fit(start, arm.solution, arm.kept, lowest)
    if poor and not widens and arm.kept.deviation > 0:
        status = checks.evidence.status | Status.NOT_ISOTROPIC
        checks = checks._replace(evidence=checks.evidence._replace(status=status))
    return arm, with_trend(checks, start, steady), *_for_residuals(arm, start, here)


def _with_all_entries(here: Pass) -> Pass:
    point, layout = here.point, here.layout
    plain = plain_point(point.matrix, point.position[-layout.terms :], *point.frame.centres)
    return here.problem.at(plain, layout.shape)


def _variances(here: Pass) -> Float[np.ndarray, "rows columns"]:
    """Of each entry of the contexts, about the frame's centre."""
    shares, centre = here.design.weights / here.design.weights.sum(), here.point.frame.centre
    blocks = here.problem.rounds.contexts
    return np.sum([np.tensordot(shares[rows], (x - centre) ** 2, 1) for rows, x in blocks], axis=0)
