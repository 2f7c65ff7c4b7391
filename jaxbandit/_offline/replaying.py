"""Fit a log's arms with `streaming` or `paper`, by replaying its rounds in order."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import numpy as np

from .._core.arrays import float64_on_cpu
from .._core.loops import for_each
from .._core.progress import progress_bar
from .._inference.fits import checked_ranks, fit_arms
from .._inference.joint import IndependentArms
from .._logs.log import Batch, rounds_at
from .._logs.source import batch_length
from .._numerics.sides import Ranked, capped
from .._online.driver import replay
from .._online.init import init
from .._online.state import State
from ..estimators._debiased.nuclear import nuclear_start
from ..estimators._debiased.paper import Paper
from ..schedules import Power
from .fitted import Checks, Fitted, Request, Stated, watched
from .glm.pilot import MAX_CHOSEN_RANK

MIN_BLOCKS = 5
"""`paper` spends the first block on its start."""

MIN_START_VALUE = 0.2
"""Of a start's largest singular value. Weaker directions do not count towards its rank."""


@dataclass(frozen=True, eq=False)
class Replayed(IndependentArms):
    """The fit of a state's arms, in NumPy's arrays."""

    state: State = field(kw_only=True)

    def at_rank(self, rank: Any) -> Self:
        """The fit of the same rounds under another word on the rank."""
        return replace(self, fits=_fitted(self.state, rank).fits)


@float64_on_cpu()
def fit_streaming(request: Request) -> Fitted:
    """From a cold start, with intercepts."""
    log, power = request.log, 1.0 if request.weight_power is None else request.weight_power
    state = init(
        log.shape,
        _stated(request) or capped(MAX_CHOSEN_RANK, log.shape),
        arms=len(log.arms),
        method="streaming",
        logged_by="other",
        intercept=True,
        weight_power=power,
        half_life=request.half_life,
    )
    reason = f"Weight power {power:g}{', which holds under any logging policy' * (power == 1)}."
    return _replayed(request, state, _blocks(request), power, reason)


@float64_on_cpu()
def fit_paper(request: Request) -> Fitted:
    """From a nuclear-norm start, with the article's step size in the start's unit of reward."""
    if request.weight_power not in (None, 1):
        raise ValueError('method="paper" always has weight power 1. Leave that setting out.')
    if len(request.log.shape) > 2:
        raise ValueError('method="paper" is for matrices, not tensors. Leave the method out.')
    if request.half_life is not None:
        raise ValueError('method="paper" has no half-life. Leave the method out.')
    arms, blocks = len(request.log.arms), _blocks(request)
    first = next(blocks)
    if len(np.unique(first.actions)) < arms:
        raise ValueError(
            f'method="paper" takes its start from the first {len(first.rows)} rounds, and they do '
            "not hold every arm. Leave the method to be chosen: the others need no start."
        )
    start = nuclear_start(first.contexts, first.actions, first.rewards, arms=arms)
    values = np.linalg.svd(start, compute_uv=False)
    unit = float(values.max()) or 1.0
    state = init(
        request.log.shape,
        _stated(request) or max(1, int(np.sum(values > MIN_START_VALUE * unit, axis=1).max())),
        arms=arms,
        method="paper",
        start=start,
        step_size=Power(np.divide(Power.scale, unit)),
        logged_by="other",
    )
    reason = (
        f"The first {len(first.rows):,} rounds gave the start, and the rest the estimates. This "
        "method has no intercepts, and weights each round by 1 / propensity."
    )
    return _replayed(request, state, blocks, 1.0, reason)


def _stated(request: Request) -> Ranked | None:
    return request.rank if isinstance(request.rank, Stated) else None


def _blocks(request: Request) -> Iterator[Batch]:
    """The log in blocks of about equal length."""
    log = request.log
    count = max(MIN_BLOCKS, -(-log.rounds // batch_length(math.prod(log.shape))))
    with progress_bar("Replaying rounds", log.rounds, request.progress) as advance:
        for turns in np.array_split(np.arange(log.rounds), min(count, log.rounds)):
            block = rounds_at(log, turns)
            yield block._replace(contexts=block.contexts.astype(np.float64))
            advance(len(block.rows))


def _replayed(
    request: Request, state: State, blocks: Iterator[Batch], weight_power: float, reason: str
) -> Fitted:
    for block in blocks:
        rounds = block.contexts, block.actions, block.rewards, block.propensities
        state, _ = jax.block_until_ready(replay(state, *rounds))
    arms, state = _fitted(state, request.rank), jax.device_get(state)
    evidence, never = arms.fits.evidence._replace(status=arms.status), np.zeros(state.arms, bool)
    thin, constant = (np.zeros((state.arms, *shape), bool) for shape in ([0], state.shape))
    checks = Checks(evidence, never, np.full(state.arms, np.inf), thin, constant)
    joint, cuts = Replayed(arms.fits, arms.status, state=state), isinstance(state.estimator, Paper)
    return watched(request, joint, checks, float(weight_power), cuts)._replace(reasons=[reason])


@float64_on_cpu()
def _fitted(state: State, rank: Any) -> IndependentArms:
    """With no word on the rank, none is assumed. Only `paper` always cuts, as was published."""
    arms: Any = fit_arms(state, checked_ranks("auto" if rank is None else rank, state))
    if rank is None and not isinstance(state.estimator, Paper):
        arms = replace(arms, fits=for_each(lambda fit: fit.unassuming(), arms.fits))
    return jax.device_get(arms)
