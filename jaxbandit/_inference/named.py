"""Any question about a state, for the functions that follow one through time."""

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool

from .._core.checks import check_choice
from .._core.status import Status
from .._online.state import State
from .estimate import Estimate
from .fits import Rank
from .questions import entries, infer, intercept, optimal_value


def answer(
    state: State, T: ArrayLike | str, arm: ArrayLike | None, baseline: ArrayLike | None, rank: Rank
) -> Estimate:
    """The estimate of a target, or of `"entries"`, `"intercept"` or `"value"`."""
    if isinstance(T, str):
        check_choice("a named T", T, ("entries", "intercept", "value"))
        if T == "value":
            if arm is not None or baseline is not None:
                raise ValueError("The value belongs to no arm: leave arm and baseline out.")
            return optimal_value(state, rank=rank)
    if arm is None and not state.shared:
        raise ValueError('arm is missing: say whose matrix is meant. Only T="value" needs none.')
    if isinstance(T, str):
        ask = entries if T == "entries" else intercept
        return ask(state, arm=arm, baseline=baseline, rank=rank)
    return infer(state, T, arm=arm, baseline=baseline, rank=rank)


def subject(state: State, T: ArrayLike | str, arm: ArrayLike | None) -> ArrayLike | None:
    """The arm that `answer` is about, or None for the value."""
    return 0 if state.shared and not (isinstance(T, str) and T == "value") else arm


def trusted(estimate: Estimate, excused: ArrayLike = 0) -> Bool[Array, "..."]:
    """Whether there is an interval, and no finding against it but skipped rounds or `excused`."""
    doubts = estimate.status & ~(jnp.int32(Status.SKIPPED_ROUNDS) | excused)
    return jnp.isfinite(estimate.stderr) & (doubts == 0)
