"""From a log to its analysis."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from .._core.checks import check_choice, check_count, check_probability, check_value
from .._core.pytree import compiled, take
from .._core.status import MESSAGES, Status
from .._inference.estimate import Estimate, difference
from .._logs.columns import listed
from .._logs.log import Label, Log, batches
from .._logs.read import as_log
from ..estimators._least_squares.gram import check_memory
from .analysis import Analysis, ArmDiagnostics
from .fitting import Arm, fit_gram
from .least_squares import fits_in_memory
from .replaying import fit_paper, fit_streaming
from .value import PolicyValue, policy_values

METHODS = {"gram": fit_gram, "streaming": fit_streaming, "paper": fit_paper}

MOST_ARMS = 100
"""Each has two maps in the report."""


def analyze(
    log: Any,
    *,
    rank: int | str = "auto",
    method: str = "auto",
    weight_power: float | None = None,
    baseline: Label | None = None,
    level: float = 0.95,
    rate: float = 0.05,
    progress: bool = False,
    **reading: Any,
) -> Analysis:
    """Estimate every arm's matrix, their differences and some policies' values, and check them.

    Args:
        log: A `Log`, or anything that `read_log` takes.
        rank: The rank of every arm's matrix, or `"auto"` for what each arm's data support.
        method: `"gram"`, `"streaming"`, `"paper"`, or `"auto"`: `"gram"` unless it is too large.
        weight_power: gamma, in the weight 1 / propensity^gamma. For `"gram"` the default is 1/2,
            and 1 if the fit test rejects the model.
        baseline: The label of the arm that the others are compared with. The default is the first.
        level: Of the intervals.
        rate: The false-discovery rate within each matrix.
        progress: Whether to show progress on standard error.
        **reading: Passed to `read_log`.
    """
    if isinstance(rank, str):
        check_choice("rank", rank, ("auto",))
    fixed = None if isinstance(rank, str) else check_count("rank", rank)
    check_choice("method", method, ("auto", *METHODS))
    if weight_power is not None:
        check_value("weight_power", weight_power, lambda x: (x >= 0) & (x <= 1), "in [0, 1]")
    check_probability("level", level)
    check_probability("rate", rate)
    log = as_log(log, progress=progress, **reading)
    _check_log(log, fixed)
    reference = _position(baseline, log)
    method, reason = _choose(method, log)

    with jax.enable_x64(True):
        fitted = METHODS[method](log, fixed, weight_power, progress)
        entries, intercept = jax.tree.map(
            lambda *arms: np.stack(arms), *map(_estimates, fitted.arms)
        )
        others = np.delete(np.arange(len(log.arms)), reference)
        differences = jax.device_get(
            _difference(take(entries, others), take(entries, np.array([reference])))
        )
    values, leads = _policies(log, progress)
    pulls = sum(
        np.bincount(b.actions, minlength=len(log.arms)) for b in batches(log, contexts=False)
    )
    diagnostics = [_diagnostics(*arm) for arm in zip(fitted.arms, np.array(pulls), strict=True)]
    warnings = [*log.warnings, *fitted.warnings, *_findings(log, entries), *_about_values(values)]
    return Analysis(
        name=log.name,
        rounds=log.rounds,
        skipped=log.skipped,
        arms=log.arms,
        row_labels=log.row_labels,
        column_labels=log.column_labels,
        method=method,
        weight_power=float(fitted.weight_power),
        rank=[int(arm.evidence.rank) for arm in fitted.arms],
        baseline=log.arms[reference],
        level=float(level),
        rate=float(rate),
        entries=entries,
        intercept=intercept,
        differences=differences,
        policy_values=values,
        policy_leads=leads,
        diagnostics=diagnostics,
        reasons=[reason, *([f"Rank {fixed}, as asked."] if fixed else []), *fitted.reasons],
        warnings=warnings,
    )


_difference = compiled(difference)


def _check_log(log: Log, rank: int | None) -> None:
    rows, columns = log.shape
    if not rows * columns:
        raise ValueError(
            f"{log.name} has no contexts. A table needs a column x.<row>.<column> for each entry, "
            "and an .npz file an array 'context'. Give any other name with --context."
        )
    if not 2 <= len(log.arms) <= MOST_ARMS:
        raise ValueError(
            f"An analysis takes from 2 to {MOST_ARMS} arms, but {log.name} has {len(log.arms)}: "
            f"{listed(log.arms)}. Check that the right column holds the action."
        )
    if rank and rank > min(log.shape):
        raise ValueError(
            f"rank is {rank}, but a {rows} x {columns} matrix has at most {min(log.shape)}."
        )


def _position(baseline: Label | None, log: Log) -> int:
    labels = [str(arm) for arm in log.arms]
    if baseline is not None and str(baseline) not in labels:
        raise ValueError(f"baseline must be one of {listed(log.arms)}, but is {baseline!r}.")
    return 0 if baseline is None else labels.index(str(baseline))


def _choose(method: str, log: Log) -> tuple[str, str]:
    if method == "gram":
        check_memory(log.shape, len(log.arms), np.float64)
    if method != "auto":
        return method, f"Method {method}, as asked."
    if fits_in_memory(log):
        return "gram", (
            "Method gram, because contexts of this size leave room for it, and it assumes nothing "
            "about their means or correlations."
        )
    return "streaming", (
        "Method streaming, because contexts of this size leave no room for gram. It needs them "
        "centred, uncorrelated and of unit variance, and checks that they are."
    )


def _estimates(arm: Arm) -> tuple[Estimate, Estimate | None]:
    status = np.broadcast_to(arm.entries.status, arm.entries.value.shape)
    return replace(arm.entries, status=status), arm.intercept


def _diagnostics(arm: Arm, pulls: int) -> ArmDiagnostics:
    evidence = arm.evidence
    return ArmDiagnostics(
        int(pulls),
        float(evidence.effective_observations),
        float(evidence.noise_to_signal),
        np.nan if evidence.fit_p_value is None else float(evidence.fit_p_value),
        float(arm.linearity_p_value),
    )


def _policies(log: Log, progress: bool) -> tuple[dict[str, PolicyValue], dict[str, PolicyValue]]:
    """The usual policies' values, and their leads over the one that ran."""
    rivals = {"learnt": "learnt", "uniform": "uniform"} | {f"always {a}": {a: 1} for a in log.arms}
    alone = [(policy, None) for policy in ("logged", *rivals.values())]
    results = policy_values(log, alone + [(rival, "logged") for rival in rivals.values()], progress)
    values = dict(zip(("logged", *rivals), results, strict=False))
    return values, dict(zip(rivals, results[len(alone) :], strict=True))


def _findings(log: Log, entries: Estimate) -> list[str]:
    """Each status once, with the arms that it concerns."""
    statuses = np.bitwise_or.reduce(np.asarray(entries.status), axis=(1, 2))
    return [
        f"Arm {listed(log.arms[arm] for arm in np.flatnonzero(statuses & finding))}. "
        + MESSAGES[finding]
        for finding in Status(int(np.bitwise_or.reduce(statuses)))
    ]


def _about_values(values: dict[str, PolicyValue]) -> list[str]:
    doubted = {name: value.warnings[0] for name, value in values.items() if value.warnings}
    if not doubted:
        return []
    first = next(iter(doubted))
    return [f"Policy values in doubt: {listed(doubted)}. For {first!r}: {doubted[first]}"]
