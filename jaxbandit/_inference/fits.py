"""Fit a state's arms, with the findings about the whole experiment attached."""

import math
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Int32

from .._core.arrays import namespace
from .._core.checks import check_choice, check_value, is_traced
from .._core.compilation import compiled, eager_on_cpu
from .._core.pytree import as_array, take
from .._core.status import NO_INTERVAL, Status, flag, has
from .._numerics.leftover import LEVEL, p_value
from .._numerics.summation import totals
from .._online.offers import follow_the_context
from .._online.state import State, matrix_count
from ..estimators._base import Fit
from ..estimators._newton.frame import MAX_WHOLE
from .doubts import Findings, experiment_status, findings
from .joint import Arms, IndependentArms

Rank = ArrayLike | tuple[int, ...] | list[int] | str | None
"""The state's own rank (None), a smaller one, one for each arm, `"auto"` or `"soft"`."""

MAX_POOLED = 4
"""Arms. With more, it would cost too much to fit them all for a question about one."""

LIKE_A_HIGHER_RANK = Status.DEPENDENT_ROUNDS | Status.NOT_NORMAL
"""These make the noise larger than the test of the rank expects, so they are the cause to name."""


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
    ranks, count = as_array(rank), matrix_count(state)
    if ranks.shape not in ((), (count,)) or not jnp.issubdtype(ranks.dtype, jnp.integer):
        raise ValueError(f"rank must be a whole number, or {count} of them, but is {rank!r}.")
    expected = f"from 1 to the state's rank, {state.rank}"
    check_value("rank", rank, lambda x: (x >= 1) & (x <= state.rank), expected)
    return namespace(ranks).broadcast_to(ranks.astype(np.int32), (count,))


def fit_arms(state: State, ranks: Ranks, arms: Arms = None) -> IndependentArms:
    """The fit of these arms, in this order, or by default of all.

    Eager calls on a CPU all go through one program, which has a place for every arm, and may
    leave zeros in those that were not asked for.
    """
    asked: Any = np.arange(matrix_count(state), dtype=np.int32) if arms is None else arms
    if eager_on_cpu():
        places = np.resize(asked, matrix_count(state)), np.int32(len(asked))
        return _fit_arms(state, findings(state), ranks, *places)
    return _fit_arms(state, findings(state), ranks, asked, None)


@compiled
def _fit_arms(state: State, found: Findings, ranks: Ranks, arms: Any, count: Any) -> Any:
    soft, matrices = isinstance(ranks, Soft), matrix_count(state)
    fit_at = state.estimator.soft_fit if soft else state.estimator.fit
    ranks = ranks.ranks if isinstance(ranks, Soft) else ranks

    @jax.jit  # So that the fit is traced once, for its shapes and its values.
    def fit_arm(arm: Array) -> Fit:
        rank = None if ranks is None else ranks[arm]
        return fit_at(state.learner, totals(state.sums.estimator), arm, rank)

    def fill(place: Array, fits: Fit) -> Fit:
        return jax.tree.map(lambda old, new: old.at[place].set(new), fits, fit_arm(arms[place]))

    # A little is left out of every arm's matrix, if of any, and together they show it sooner.
    quick = state.estimator.assumes_isotropy or math.prod(state.shape) <= MAX_WHOLE
    shapes = jax.eval_shape(fit_arm, arms[0])
    pools = hasattr(shapes, "leftover") and quick and matrices <= MAX_POOLED and not soft
    leftover = False
    if pools:
        every = jax.lax.map(fit_arm, jnp.arange(matrices, dtype=jnp.int32))
        fits, leftover = take(every, arms), _leftover(every)
    elif count is None:
        fits = jax.lax.map(fit_arm, arms)
    else:
        blank = jax.tree.map(lambda x: jnp.zeros((len(arms), *x.shape), x.dtype), shapes)
        fits = jax.lax.fori_loop(0, count, fill, blank)

    invalid = (arms < 0) | (arms >= state.arms)
    invalid |= (count is None) & (len(arms) == 2) & (arms[0] == arms[-1])
    if ranks is not None:
        invalid |= (ranks[arms] < 1) | (ranks[arms] > state.rank)
    status = fits.evidence.status | flag(Status.INVALID_SETTING, invalid)
    status |= experiment_status(state) | found.matrix[arms]
    if offers := state.memory.offers:
        status |= flag(Status.NOT_ISOTROPIC, follow_the_context(offers, state.round)[arms])
    status |= flag(Status.RANK_TOO_LOW, leftover & ~has(status, NO_INTERVAL))
    excused, p_values = has(status, LIKE_A_HIGHER_RANK), fits.evidence.fit_p_value
    if p_values is not None:  # Unequal noise misleads the test too, but only so far.
        excused |= has(status, Status.UNEQUAL_NOISE) & (p_values > 1e-10)
    status &= ~flag(Status.RANK_TOO_LOW, soft | excused)
    return IndependentArms(fits, status, found.level[arms], found.measures[arms])


def _leftover(fits: Any) -> Bool[Array, ""]:
    """Whether what the arms' fits leave out is more than noise."""
    sound = ~has(fits.evidence.status, NO_INTERVAL | Status.FEW_OBSERVATIONS)
    return p_value(jnp.sum(jax.lax.stop_gradient(fits.leftover), 0, where=sound[:, None])) < LEVEL


def combined(statuses: Int32[Array, " arms"]) -> Int32[Array, ""]:
    """Every finding about any arm."""
    return reduce(jnp.bitwise_or, statuses)
