"""Questions about a state. None of them changes it, and all work under `jit`, `vmap` and `grad`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Int32

from .._core.checks import check_choice, check_finite, check_shape, check_value
from .._core.pytree import compiled
from .._core.status import Status, flag
from .._online.state import State
from ..estimators._debiased.projection import FORMS
from .estimate import Estimate
from .fits import Rank, checked_arm, checked_ranks, fit_arm, fit_arms, value_from
from .joint import Arms, IndependentArms, JointFit


def infer(
    state: State, T: ArrayLike, *, arm: ArrayLike, variance: str = "tangent", rank: Rank = None
) -> Estimate:
    """<M_arm, T>.

    Args:
        state: The experiment so far.
        T: One matrix, a stack of them, or the index of a target that was declared to `init`.
        arm: The arm, from 0.
        variance: `"published"` drops P_U T P_V from the variance, as the article does. That is
            harmless for single entries, and wrong for a target aligned with the matrix.
        rank: A rank below the state's, one for each arm, or `"auto"` for `select_rank`'s.
    """
    return _ask(state, _target, _checked_target(T, state), arm, None, rank, variance)


def contrast(
    state: State,
    T: ArrayLike,
    *,
    arm: ArrayLike,
    baseline: ArrayLike,
    variance: str = "tangent",
    rank: Rank = None,
) -> Estimate:
    """<M_arm - M_baseline, T>. The arguments are those of `infer`."""
    checked_arm("baseline", baseline, state)
    return _ask(state, _target, _checked_target(T, state), arm, baseline, rank, variance)


def entries(
    state: State, *, arm: ArrayLike, baseline: ArrayLike | None = None, rank: Rank = None
) -> Estimate:
    """Every entry of M_arm, or of M_arm - M_baseline, shaped like a context."""
    return _ask(state, _entries, None, arm, baseline, rank)


def intercept(
    state: State, *, arm: ArrayLike, baseline: ArrayLike | None = None, rank: Rank = None
) -> Estimate:
    """An arm's intercept, or its difference from the baseline's."""
    if not state.estimator.intercept:
        raise ValueError("This state has no intercepts: build it with intercept=True.")
    return _ask(state, _intercept, None, arm, baseline, rank)


def optimal_value(state: State, *, rank: Rank = None) -> Estimate:
    """V* = E max_a <M_a, X>, intercepts included. `rank` bears only on the status."""
    return _optimal_value(state, checked_ranks(rank, state))


def select_rank(state: State) -> Int32[Array, " arms"]:
    """The rank that the data support for each arm, from 1 to the state's."""
    return _select_rank(state)


def _checked_target(T: Any, state: State) -> Array:
    target, declared = jnp.asarray(T), state.estimator.targets
    if target.ndim >= 2 or not jnp.issubdtype(target.dtype, jnp.integer):
        check_shape("T", target, (..., *state.shape))
        check_finite("T", target)
        return target.astype(state.dtype)
    if declared is None:
        raise ValueError(f"T is the index {T}, but no targets were declared: pass init targets=.")
    count = declared.shape[-3]
    check_value("T", T, lambda x: (x >= 0) & (x < count), f"an index from 0 to {count - 1}")
    return target


def _target(
    state: State, fitted: IndependentArms, arms: Arms, target: Array, form: str
) -> Estimate:
    if target.ndim < 2 and state.estimator.targets is not None:
        return fitted.declared(arms, state.estimator.targets, target, form)
    return fitted.target(arms, target, form)


def _entries(state: State, fitted: JointFit, arms: Arms, target: None, form: str) -> Estimate:
    return fitted.entries(arms)


def _intercept(state: State, fitted: JointFit, arms: Arms, target: None, form: str) -> Estimate:
    return fitted.coefficient(arms)


def _ask(
    state: State,
    question: Callable[..., Estimate],
    target: Array | None,
    arm: ArrayLike,
    baseline: ArrayLike | None,
    rank: Rank,
    form: str = "tangent",
) -> Estimate:
    check_choice("variance", form, FORMS)
    arms = [checked_arm("arm", arm, state)]
    if baseline is not None:
        arms.append(checked_arm("baseline", baseline, state))
        check_value("baseline", arms, lambda x: x[0] != x[1], "another arm than arm")
    return _answer(state, question, target, jnp.asarray(arms), checked_ranks(rank, state), form)


@partial(compiled, static_argnums=(1, 5))
def _answer(
    state: State,
    question: Callable[..., Estimate],
    target: Array | None,
    arms: Int32[Array, " asked"],
    ranks: Int32[Array, " arms"] | None,
    form: str,
) -> Estimate:
    fits, status = jax.lax.map(lambda arm: fit_arm(state, arm, ranks), arms)
    status |= flag(Status.INVALID_SETTING, (len(arms) == 2) & (arms[0] == arms[-1]))
    return question(state, IndependentArms(fits, status), jnp.arange(len(arms)), target, form)


@compiled
def _optimal_value(state: State, ranks: Int32[Array, " arms"] | None) -> Estimate:
    return value_from(state, fit_arms(jax.lax.stop_gradient(state), ranks))


@compiled
def _select_rank(state: State) -> Int32[Array, " arms"]:
    return fit_arms(state, None).fit.evidence.rank
