"""From a log to its analysis, one way: read, screen, fit, judge."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._core.checks import check_choice, check_count, check_probability, check_rank, check_value
from .._core.pytree import take
from .._core.status import Status, flag
from .._inference.diagnosis import Diagnosis
from .._inference.estimate import Estimate, stacked
from .._inference.joint import JointFit
from .._likelihood.frame import Layout
from .._links import IDENTITY, LINKS, Link
from .._logs.labels import Label, arm_position, listed
from .._logs.log import Log, only, pooled
from .._logs.read import as_log
from .._logs.screening import screened
from .._model import Model
from .._numerics.sides import Ranked, capped
from ..estimators._base import check_half_life
from .analysis import Analysis, ArmDiagnostics, Details
from .asked import OfLog
from .courses import courses
from .effects import allocation, effect
from .fitted import Fitted, Request
from .glm.fit import fit_glm
from .glm.pilot import MAX_PARAMETERS
from .judge import (
    about_constants,
    about_covariates,
    about_effects,
    about_half_life,
    about_ranks,
    better_link,
    judge,
)
from .lift import lift
from .replaying import fit_paper, fit_streaming
from .rounds import by_arm
from .value import ESTIMATORS, PolicyValue, Trial, check_rewards

METHODS = {
    "glm": fit_glm,
    "gram": partial(fit_glm, whole=True),
    "streaming": fit_streaming,
    "paper": fit_paper,
}

MAX_ARMS = 100
"""Each has two maps in the report."""

HALF_LIVES = 14
"""Older rounds have under a ten-thousandth of the weight, and are left out."""


def analyze(
    log: Any,
    *,
    rank: Ranked | str | None = None,
    method: str = "auto",
    weight_power: float | None = None,
    baseline: Label | None = None,
    level: float = 0.95,
    rate: float = 0.05,
    progress: bool = False,
    link: str | None = None,
    minimise: bool = False,
    shared: bool | None = None,
    period: tuple[int | None, int | None] | None = None,
    half_life: float | None = None,
    **reading: Any,
) -> Analysis:
    """Estimate every arm's matrix, their differences and some policies' values, and check them.

    Arm a's expected reward is g(<M_a, X> + b_a' z), for a matrix M_a of low rank, a 1 and the
    covariates in z, and the inverse g of the link. docs/likelihood.md has the method.

    Args:
        log: A `Log`, or anything that `read_log` takes.
        rank: The most that any arm's matrix has, or `"auto"` for what each arm's data support.
            `"soft"` also keeps a share of what lies beyond that. Its intervals cover on average
            over the entries, and not each alone. The default is an `Experiment`'s own rank, and
            otherwise none. Tensors have one for each side, or one for all: see docs/tensors.md.
        method: `"glm"`, which `"auto"` picks; `"gram"`, which is the same with second moments for
            all the entries however many they are; or `"streaming"` or `"paper"`, which take no
            link, covariates or units.
        weight_power: gamma, in the weight 1 / propensity^gamma. For `"glm"` and `"gram"` the
            default is 1/2, and 1 if the fit test rejects the model or empty cells were filled.
        baseline: The label of the arm that the others are compared with. The default is the first.
        level: Of the intervals.
        rate: The false-discovery rate within each matrix.
        progress: Whether to show progress on standard error.
        link: `"identity"`; `"logit"` for rewards of 0 or 1; or `"log"` for counts. The default
            is the identity, or for an `Experiment`'s folder, its own link.
        minimise: Whether the reward is a cost, so that less is better.
        shared: Whether all arms share one matrix. A round's context is then that of the arm
            played, as with the item's features in `columns`. The default is an `Experiment`'s own
            setting, and otherwise False.
        period: `(start, stop)`, to analyse only those rounds, as a slice in the order of time.
        half_life: The rounds after which a round's weight has halved. Matrices, effects and values
            are then averages under those weights. Such an average may have any rank, so only
            `rank="soft"` bears on its entries.
        **reading: Passed to `read_log`.

    Examples:
        >>> X, action = np.random.default_rng(0).normal(size=(2000, 4, 3)), np.arange(2000) % 2
        >>> reward = action * (1 + X[:, 0, 0]) + X[:, 1, 1] + np.cos(np.arange(2000) ** 2) / 10
        >>> found = jb.analyze({"context": X, "action": action, "reward": reward}, propensity=0.5)
        >>> found.rank, found.differences.value[0, 0].round(1) + 0
        ([1, 2], array([1., 0., 0.]))
    """
    if isinstance(rank, str):
        check_choice("rank", rank, ("auto", "soft"))
    elif rank is not None:
        rank = tuple(np.asarray(rank).tolist()) if np.ndim(rank) else check_count("rank", rank)
    check_choice("method", method, ("auto", *METHODS))
    check_choice("link", "identity" if link is None else link, tuple(LINKS))
    if weight_power is not None:
        check_value("weight_power", weight_power, lambda x: (x >= 0) & (x <= 1), "in [0, 1]")
    check_probability("level", level)
    check_probability("rate", rate)
    check_half_life(half_life)
    log = as_log(log, progress=progress, **reading)
    word, link = rank or log.model.rank, str(link or log.model.link)
    word = word if half_life is None or word == "soft" else None
    shared = bool(log.model.shared if shared is None else shared)
    log = screened(log._as_read, shared) if shared else log
    played = log if period is None else _in_period(log, period, shared)
    if half_life is not None:
        played = _in_period(played, (-round(HALF_LIVES * half_life), None), shared)
    log = _as_shared(played, baseline) if shared else played
    _check_log(log, LINKS[link], shared)
    fixed = None if word is None or isinstance(word, str) else check_rank(word, log.shape)
    word = fixed or word
    reference = 0 if baseline is None else arm_position(log.arms, baseline, "baseline")
    method, reason = _choose_method(method, log, fixed, LINKS[link], shared)

    rounds = by_arm(log, half_life)
    request = Request(log, rounds, word, weight_power, LINKS[link], progress, shared, half_life)
    fitted = METHODS[method](request)
    fit, arms = fitted.joint, np.arange(len(log.arms))
    entries = stacked([fit.entries(arms[arm : arm + 1]) for arm in arms])
    pairs = [np.array([arm, reference]) for arm in arms if arm != reference]
    terms = np.eye(1 + len(log.covariate_labels))
    # The fit measures the covariates from their means, and the intercept is where they are 0.
    terms[0, 1:] = -log.covariate_encoding.centre
    intercept, covariates = (_combinations(fit, x) for x in (terms[0], terms[1:]))
    thin = flag(Status.FEW_OBSERVATIONS, fitted.checks.thin_covariates)
    covariates = replace(covariates, status=covariates.status | thin)
    # A table for a shared matrix does not hold the contexts of the arms that were not played.
    always = {} if shared else {f"always {arm}": {arm: 1} for arm in log.arms}
    rivals = {x: x for x in ("learnt", "uniform") if not shared or log.model.shared} | always
    policies, valued = {"logged": "logged"} | rivals, played if log.model.shared else log
    trial = Trial(valued, rounds, request.link, policies, minimise, progress, half_life)
    drift = (fit.status | fit.level_status) & int(Status.DRIFT)
    values = {x: _doubted(trial.compare(x).value(), drift.max()) for x in policies}
    leads = {x: _doubted(trial.compare(x, "logged").value(), drift.max()) for x in rivals}
    names, earned = list(always), lift(trial)
    effects = {log.arms[pair[0]]: effect(trial, *(names[arm] for arm in pair)) for pair in pairs}
    gains = (
        stacked(x.reward for x in effects.values())
        if pairs
        else take(entries, (slice(0), *[0] * len(log.shape)))
    )
    gains = replace(gains, status=gains.status | np.delete(drift, reference) | drift[reference])

    checks = _diagnosis(log, fitted)
    asked = OfLog(
        Model(log.shape, fixed, link, len(log.covariate_labels), shared),
        fit,
        word,
        log.arms,
        [*log.labels.values()],
        log.covariate_encoding,
        method != "paper",
        trial.reward_range,
        checks,
    )
    ranks = about_ranks(asked, fitted, method, "as asked" if rank else "as in the experiment")
    ranks = ranks if half_life is None else [about_half_life(half_life, word)]
    reasons = [reason, *ranks, *about_constants(log, fitted), *fitted.reasons]
    return Analysis(
        name=log.name,
        rounds=log.rounds,
        skipped=log.skipped,
        arms=log.arms,
        row_labels=log.row_labels,
        column_labels=log.column_labels,
        labels=log.labels,
        method=method,
        weight_power=fitted.weight_power,
        rank=checks.rank.tolist(),
        baseline=log.arms[reference],
        level=float(level),
        rate=float(rate),
        entries=entries,
        intercept=None if method == "paper" else intercept,
        differences=take(entries, slice(0)) if shared else stacked(map(fit.entries, pairs)),
        policy_values=values,
        policy_leads=leads,
        diagnostics=_diagnostics(log, fitted, checks),
        reasons=[*reasons, *trial.reasons, *log.notes, *filter(None, [better_link(request)])],
        warnings=[
            *log.warnings,
            *judge(request, method, fitted, entries),
            *about_covariates(log, fitted, covariates),
            *about_effects(log, effects),
            *(earned.doubts if earned and shared else []),
        ],
        link=link,
        minimise=bool(minimise),
        units=log.unit_count,
        covariate_labels=log.covariate_labels,
        covariates=covariates,
        effects=gains,
        shared=shared,
        half_life=half_life and float(half_life),
        _source=asked,
        _details=Details(
            list(effects.values()),
            allocation(log, asked.low, -1 if minimise else 1, level),
            log.overlap,
            fitted.timeline,
            earned,
            courses(request, fitted),
        ),
    )


def _in_period(log: Log, period: Any, shared: bool) -> Log:
    try:
        start, stop = period
        chosen = range(log.rounds)[start:stop]
    except (TypeError, ValueError):
        raise ValueError(
            f"period must be a first and a last round, such as (1000, None), but is {period!r}."
        ) from None
    if log.shuffled and not log._timed:
        raise ValueError(f"{log.name} looks sorted, so it has no periods. Give `time`.")
    absent = set(range(len(log.arms))) - set(log._rounds.actions[chosen].tolist())
    if absent and not (shared and len(chosen)):
        raise ValueError(
            f"The period holds {len(chosen):,} of {log.rounds:,} rounds, and none of arm "
            f"{listed(log.arms[arm] for arm in sorted(absent))}. Choose a longer one."
        )
    view = only(log, np.array(chosen))
    note = f"Only rounds {chosen.start:,} to {chosen.stop:,} of {log.rounds:,}."
    view.notes = [note] * (len(chosen) < log.rounds) + log.notes
    return view


def _as_shared(log: Log, baseline: Label | None) -> Log:
    if baseline is not None:
        raise ValueError("With shared=True all arms have one matrix, so none is a baseline.")
    if not min(log.shape):
        raise ValueError(
            f"A shared matrix needs contexts, and {log.name} has none. Give the user's features as "
            "`rows`, and those of the item played as `columns`."
        )
    return pooled(log)


def _check_log(log: Log, link: Link, shared: bool) -> None:
    if not (shared or 2 <= len(log.arms) <= MAX_ARMS):
        raise ValueError(
            f"An analysis takes from 2 to {MAX_ARMS} arms, but {log.name} has {len(log.arms)}: "
            f"{listed(log.arms)}. Check that the right column holds the action. For many items "
            "with features, use shared=True."
        )
    if log.model.shared and not shared and len(np.unique(log.actions)) < len(log.arms):
        raise ValueError("Some of the experiment's arms were never played. Leave shared out.")
    check_rewards(log, link)


def _choose_method(
    method: str, log: Log, rank: Ranked | None, link: Link, shared: bool
) -> tuple[str, str]:
    needs = {
        "a shared matrix": shared,
        f"the {link.name} link": link is not IDENTITY,
        "covariates": bool(log.covariate_labels),
        "units": bool(log.unit_count),
        "a log that has no contexts": not min(log.shape),
    }
    needed = " or ".join(name for name, asked in needs.items() if asked)
    if method == "gram" and math.prod(log.shape) >= MAX_PARAMETERS:
        raise ValueError(
            f'method="gram" takes contexts of under {MAX_PARAMETERS:,} entries. Leave it out.'
        )
    if method == "gram":
        return method, "Method gram, as asked: glm with every entry kept, however many there are."
    if method not in ("auto", "glm"):
        if needed:
            raise ValueError(f'method="{method}" cannot take {needed}. Leave the method out.')
        return method, f"Method {method}, as asked."
    size = Layout(log.shape, capped(rank or 1, log.shape), len(log.covariate_labels)).size
    if size >= MAX_PARAMETERS and (needed or method == "glm"):
        raise ValueError(
            f"An arm would have {size:,} parameters, and the limit is {MAX_PARAMETERS - 1:,}. "
            "Give a lower rank, or pool some of the contexts' rows or columns."
        )
    if size >= MAX_PARAMETERS:
        return "streaming", (
            "Method streaming, because glm has no room for so many parameters. It needs contexts "
            "that are centred, uncorrelated and of unit variance, and checks that they are."
        )
    if not min(log.shape):
        return "glm", (
            "Method glm, with no matrices: the log has no contexts. A table gives them as columns "
            "x.<row>.<column>, or through `context`, `rows` and `columns`, or `long`."
        )
    return "glm", (
        f"Method glm with the {link.name} link. It assumes nothing about the contexts' means or "
        "correlations."
    )


def _combinations(fit: JointFit, weights: Any) -> Estimate:
    """Of each arm's intercept and coefficients."""
    return stacked(fit.combination(arm, weights) for arm in np.arange(len(fit.status))[:, None])


def _diagnosis(log: Log, fitted: Fitted) -> Diagnosis:
    """The checks, as `diagnose` gives them for a state."""
    status, found = fitted.joint.status | fitted.joint.level_status, fitted.timeline.found
    # A method that has no such measure leaves it NaN.
    _, rank, *others = fitted.checks.evidence
    columns = (np.full(len(status), x, float) for x in others)
    effective, noise, p_value, share, half_life = columns
    whole = np.bitwise_or.reduce(status), status, log.rounds, log.skipped, np.nan, np.nan
    in_time = np.max(np.abs(found.steps), axis=1), found.correlations[0], found.curvature
    measures: Any = *whole, np.asarray(rank, np.int32), effective, noise, p_value, *in_time
    return Diagnosis(*measures, share=share, half_life=np.nan_to_num(half_life))  # pyright: ignore[reportArgumentType]


def _diagnostics(log: Log, fitted: Fitted, checks: Any) -> list[ArmDiagnostics]:
    pulls, tests = np.bincount(log._rounds.actions), (checks.fit_p_value, fitted.linearity_p_values)
    columns = pulls, checks.effective_observations, checks.noise_to_signal, *tests
    return list(map(ArmDiagnostics, *(column.tolist() for column in columns)))


def _doubted(value: PolicyValue, status: Any) -> PolicyValue:
    estimates = {name: getattr(value, name) for name in ESTIMATORS}
    return replace(value, **{n: replace(x, status=x.status | status) for n, x in estimates.items()})
