"""Fit a state's arms, with the findings about the whole experiment attached."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from operator import or_
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Int32

from .._core.arrays import namespace, on_host
from .._core.checks import check_choice, check_rank, check_value, is_traced
from .._core.compilation import compiled, eager_on_cpu
from .._core.loops import in_turn
from .._core.pytree import Tree, as_array
from .._core.status import Status, flag, has
from .._numerics.summation import totals
from .._online.offers import follow_the_context
from .._online.state import State, matrix_count
from ..estimators._base import BLOCK, Fit
from ..estimators._debiased.paper import Paper
from .doubts import Findings, experiment_status, findings
from .joint import Arms, IndependentArms

Rank = ArrayLike | tuple[int, ...] | list[int] | str | None
"""The state's own rank (None), a smaller one, one for each arm, `"auto"` or `"soft"`.

A tensor's is one number for all sides or one for each, and only a list of those goes by arm."""


class Soft(NamedTuple):
    """Ranks beyond which the rest is shrunk, and not cut off."""

    ranks: Int32[Array, " arms"]


Ranks = Int32[Array, " arms"] | Soft | None


def checked_arm(name: str, arm: Any, state: State) -> Any:
    """An arm's number, refused if it is concrete and there is no such arm."""
    if np.ndim(arm) or not np.issubdtype(as_array(arm).dtype, np.integer):
        raise ValueError(f"{name} must be one whole number, but is {arm!r}.")
    check_value(name, arm, lambda x: (x >= 0) & (x < state.arms), f"from 0 to {state.arms - 1}")
    return arm


def checked_arms(arm: Any, baseline: Any, state: State) -> Arms:
    """The arm, and after it the baseline if there is one."""
    if state.shared:
        if baseline is not None:
            raise ValueError("With shared=True all arms have one matrix, so none is a baseline.")
        checked_arm("arm", 0 if arm is None else arm, state)
        return np.zeros(1, np.int32)
    if arm is None:
        raise ValueError("arm is missing: say whose matrix is meant, as in arm=0.")
    arms = [checked_arm("arm", arm, state)]
    if baseline is not None:
        arms.append(checked_arm("baseline", baseline, state))
        expected = "two different arms (the baseline must be another arm)"
        check_value("arm and baseline", arms, lambda x: x[0] != x[1], expected)
    return (jnp if is_traced(arms) else np).asarray(arms, np.int32)


def checked_ranks(rank: Rank | Soft, state: State) -> Any:
    """A rank for each arm, or None to let the data choose."""
    if isinstance(rank, Soft):
        return rank
    if isinstance(rank, str):
        check_choice("rank", rank, ("auto", "soft"))
        return Soft(checked_ranks(None, state)) if rank == "soft" else None
    rank = state.rank if rank is None else rank
    ranks, count, sides = as_array(rank), matrix_count(state), np.shape(state.rank)
    if sides and not is_traced(ranks):
        for one in ranks if ranks.ndim > 1 else [ranks]:
            check_rank(one.tolist(), state.shape)
    if ranks.shape not in ((), sides, (count, *sides)) or not jnp.issubdtype(
        ranks.dtype, jnp.integer
    ):
        raise ValueError(f"rank must be a whole number, or {count} of them, but is {rank!r}.")
    expected = f"from 1 to the state's rank, {state.rank}"
    check_value("rank", rank, lambda x: (x >= 1) & (x <= state.rank), expected)
    return namespace(ranks).broadcast_to(ranks.astype(np.int32), (count, *sides))


def fit_arms(state: State, ranks: Ranks, arms: Arms = None) -> IndependentArms:
    """The fit of these arms, in this order, or by default of all."""
    asked = np.arange(matrix_count(state), dtype=np.int32) if arms is None else arms
    return evaluated(_fit, state, ranks, asked)


def evaluated(function: Callable[..., Tree], state: State, *arguments: Any) -> Tree:
    """Outside a trace, NumPy works for an estimator that allows it, and nothing is compiled."""
    if not (eager_on_cpu() and state.estimator.fits_on_host):
        return _compiled(function, state, *arguments)
    # The settings keep their type, which tells how precise the sums are.
    estimator, policy, arguments = jax.device_get((state.estimator, state.policy, arguments))
    with np.errstate(all="ignore"):
        return function(replace(on_host(state), estimator=estimator, policy=policy), *arguments)


@partial(compiled, static_argnums=0)
def _compiled(function: Callable[..., Tree], *arguments: Any) -> Tree:
    return function(*arguments)


def _fit(state: State, ranks: Ranks, arms: Any) -> IndependentArms:
    estimator, parts = state.estimator, (state.learner, totals(state.sums.estimator))

    def fit(arm: Any) -> Fit:
        if isinstance(ranks, Soft):
            return estimator.soft_fit(*parts, arm, ranks.ranks[arm])
        return estimator.fit(*parts, arm, None if ranks is None else ranks[arm])

    fits, found = in_turn(fit, arms), findings(state)
    status = _status(state, found, ranks, arms, fits.evidence.status)
    statuses, inflation = [status, found.level[arms]], None
    if not isinstance(estimator, Paper):  # The published variance stays, and can only be doubted.
        alike = namespace(status).stack([has(x[0], Status.DEPENDENT_ROUNDS) for x in statuses])
        inflation = 1 + alike * (found.inflation - 1)
        statuses = [x & ~int(Status.DEPENDENT_ROUNDS) for x in statuses]
    return IndependentArms(fits, statuses[0], statuses[1], inflation, found)


def _status(state: State, found: Findings, ranks: Ranks, arms: Any, own: Array) -> Array:
    """The arms' own findings, with those about the whole experiment."""
    soft, ranks = isinstance(ranks, Soft), ranks.ranks if isinstance(ranks, Soft) else ranks
    invalid = (arms < 0) | (arms >= state.arms)
    invalid |= (len(arms) == 2) & (arms[0] == arms[-1])
    if ranks is not None:
        outside = (ranks[arms] < 1) | (ranks[arms] > np.array(state.rank))
        invalid |= outside.reshape(len(arms), -1).any(axis=1)
    if state.estimator.half_life is not None:
        invalid |= ~(state.estimator.half_life >= BLOCK)
    # Runs of like rounds make a learner chase what has not changed.
    own = own & ~flag(Status.DRIFT, has(found.matrix[arms], Status.DEPENDENT_ROUNDS))
    status = own | flag(Status.INVALID_SETTING, invalid)
    status |= experiment_status(state) | found.matrix[arms]
    if offers := state.memory.offers:
        status |= flag(Status.NOT_ISOTROPIC, follow_the_context(offers, state.round)[arms])
    # These make the noise larger than the other tests expect, so they are the cause to name.
    excused = has(status, Status.DEPENDENT_ROUNDS | Status.NOT_NORMAL | Status.DRIFT)
    # An average of matrices that move has a higher rank than any of them.
    expected = soft or state.estimator.half_life is not None
    return status & ~flag(Status.RANK_TOO_LOW, expected | excused)


def combined(statuses: Int32[Array, " arms"]) -> Int32[Array, ""]:
    """Every finding about any arm."""
    return reduce(or_, statuses)
