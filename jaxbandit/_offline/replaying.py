"""Fit a log's arms with `streaming` or `paper`, by replaying its rounds in order."""

import math
from collections.abc import Iterator
from dataclasses import replace

import jax
import numpy as np

from .._core.progress import progress_bar
from .._inference.diagnosis import diagnose
from .._inference.questions import entries, intercept
from .._logs.log import Batch, Log, stretches
from .._logs.source import batch_length
from .._online.driver import replay
from .._online.init import init
from .._online.state import State
from ..estimators._base import Evidence
from ..estimators._debiased.nuclear import nuclear_start
from .fitting import Arm, Fitted
from .least_squares import HIGHEST_RANK

LEAST_BLOCKS = 5
"""`paper` spends the first block on its start."""

LEAST_START = 0.2
"""Of a start's largest singular value. Weaker directions do not count towards its rank."""


def fit_streaming(log: Log, rank: int | None, weight_power: float | None, progress: bool) -> Fitted:
    """From a cold start, with intercepts."""
    power = 1.0 if weight_power is None else weight_power
    state = init(
        log.shape,
        rank or min(*log.shape, HIGHEST_RANK),
        arms=len(log.arms),
        logged_by="other",
        intercept=True,
        weight_power=power,
    )
    arms = _replayed(state, _blocks(log, progress), rank, unit=1.0)
    warnings = [
        f"With weight power {power:g} the streaming method is biased under most logging policies. "
        "Leave it at 1."
    ]
    reasons = [
        f"Weight power {power:g}"
        + (", which holds under any logging policy." if power == 1 else ".")
    ]
    return Fitted(arms, power, reasons + _about_rank(rank), warnings * (power != 1))


def fit_paper(log: Log, rank: int | None, weight_power: float | None, progress: bool) -> Fitted:
    """From a nuclear-norm start, in the unit of reward that the article's step size suits."""
    if weight_power not in (None, 1):
        raise ValueError('method="paper" always has weight power 1. Leave that setting out.')
    blocks = _blocks(log, progress)
    first = next(blocks)
    if len(np.unique(first.actions)) < len(log.arms):
        raise ValueError(
            f'method="paper" takes its start from the first {len(first.rows)} rounds, and they do '
            'not hold every arm. Use method="gram", which needs no start.'
        )
    start = nuclear_start(first.contexts, first.actions, first.rewards, arms=len(log.arms))
    values = np.linalg.svd(start, compute_uv=False)
    unit = float(values.max()) or 1.0
    bound = rank or max(1, int(np.sum(values > LEAST_START * unit, axis=1).max()))
    state = init(
        log.shape, bound, arms=len(log.arms), method="paper", start=start / unit, logged_by="other"
    )
    reason = (
        f"The first {len(first.rows):,} rounds gave the start, and the rest the estimates. This "
        "method has no intercepts, and weights each round by 1 / propensity."
    )
    return Fitted(_replayed(state, blocks, rank, unit), 1.0, [reason, *_about_rank(rank)], [])


def _about_rank(rank: int | None) -> list[str]:
    return ["Each arm's rank counts its singular values that stand above the noise."] * (not rank)


def _blocks(log: Log, progress: bool) -> Iterator[Batch]:
    """The log in blocks of at most two lengths, since each length is compiled."""
    count = max(LEAST_BLOCKS, -(-log.rounds // batch_length(math.prod(log.shape))))
    with progress_bar("Replaying rounds", log.rounds, progress) as advance:
        for stretch in stretches(log, min(count, log.rounds)):
            block = Batch(*map(np.concatenate, zip(*(piece for _, piece in stretch), strict=True)))
            yield block._replace(contexts=block.contexts.astype(np.float64))
            advance(len(block.rows))


def _replayed(state: State, blocks: Iterator[Batch], rank: int | None, unit: float) -> list[Arm]:
    for _, actions, rewards, propensities, contexts in blocks:
        state, _ = jax.block_until_ready(
            replay(state, contexts, actions, rewards / unit, propensities)
        )
    found = jax.device_get(diagnose(state, rank=rank or "auto"))

    def results(arm: int) -> Arm:
        matrix = jax.device_get(entries(state, arm=arm, rank=found.rank))
        constant = intercept(state, arm=arm, rank=found.rank) if state.estimator.intercept else None
        measures = found.arm_status, found.rank, found.effective_observations, found.noise_to_signal
        return Arm(
            replace(matrix, value=unit * matrix.value, stderr=unit * matrix.stderr),
            jax.device_get(constant),
            Evidence(*(measure[arm] for measure in measures)),
            np.nan,
        )

    return [results(arm) for arm in range(state.arms)]
