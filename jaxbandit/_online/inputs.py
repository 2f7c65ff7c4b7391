"""A user's contexts, covariates, offers and outcomes, checked and in the driver's form."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from .._core.arrays import namespace
from .._core.checks import check_shape
from .._core.pytree import as_array
from ..estimators._base import join_inputs
from ..estimators._newton.shared import Candidates, Outer
from .block import Logged, Simulated
from .state import State

Stack = tuple[Any, ...]
"""The leading axes that there must be, as in `check_shape`."""


def floats(name: str, values: Any, shape: Stack, state: State) -> Array:
    values = as_array(values, state.dtype)
    check_shape(name, values, shape)
    return values


def contexts_of(
    name: str, X: Any, covariates: Any, stack: Stack, state: State
) -> tuple[Any, tuple[int, ...]]:
    """Contexts joined to their covariates, and the leading axes that they have."""
    count = state.estimator.covariate_count
    if (covariates is None) != (count == 0):
        raise ValueError(
            f"This state takes {count} covariates with each context: pass them as covariates=."
            if count
            else "This state takes no covariates. Give init their number."
        )
    if state.shared:
        return _candidates(name, X, covariates, stack, state)
    if isinstance(X, Outer):
        raise ValueError(f"{name} is an Outer, which needs init(..., shared=True).")
    X = floats(name, X, (*stack, *state.shape), state)
    stack = X.shape[: -len(state.shape)]
    if count:
        X = join_inputs(X, floats("covariates", covariates, (*stack, count), state))
    return X, stack


def _candidates(
    name: str, X: Any, covariates: Any, stack: Stack, state: State
) -> tuple[Candidates, tuple[int, ...]]:
    (rows, columns, *further), arms, count = (
        state.shape,
        state.arms,
        state.estimator.covariate_count,
    )
    if isinstance(X, Outer):
        if further:
            raise ValueError(f"{name} is an Outer, which makes matrices. Give each arm's tensor.")
        user = floats(f"{name}.user", X.user, (*stack, rows), state)
        stack, items = user.shape[:-1], as_array(X.items, state.dtype)
        X = Outer(user, _for_each_round(f"{name}.items", items, stack, (arms, columns)))
    else:
        X = floats(f"{name}, with a context for each arm,", X, (*stack, arms, *state.shape), state)
        stack = X.shape[: -1 - len(state.shape)]
    covariates = as_array(covariates if count else np.zeros((*stack, 0)), state.dtype)
    each = covariates.ndim > len(stack) + 1
    check_shape("covariates", covariates, (*stack, *[arms] * each, count))
    covariates = covariates if each else covariates[..., None, :]
    return Candidates(
        X, namespace(covariates).broadcast_to(covariates, (*stack, arms, count))
    ), stack


def _for_each_round(name: str, values: Any, stack: tuple[int, ...], shape: tuple[int, ...]) -> Any:
    """Values that were given once for all rounds, or once for each."""
    check_shape(name, values, shape if values.ndim <= len(shape) else (*stack, *shape))
    return namespace(values).broadcast_to(values, (*stack, *shape))


def offers_of(
    available: Any, stack: tuple[int, ...], state: State
) -> Bool[Array, "... arms"] | None:
    """A mask for each round. Numbers are refused, since they could be a list of arms."""
    if available is None:
        return None
    available = as_array(available)
    if available.dtype != bool:
        expected = "True or False for each arm, with none masked, and not a list of arms"
        raise ValueError(f"available must be {expected}. If these are flags, use .astype(bool).")
    return _for_each_round("available", available, stack, (state.arms,))


def simulated(name: str, y: Any, available: Any, stack: tuple[int, ...], state: State) -> Simulated:
    """Rounds that are yet to be played."""
    rewards = floats(name, y, (*stack, state.arms), state)
    return Simulated(rewards, None, offers_of(available, stack, state))


def logged(names: str, values: tuple[Any, ...], stack: tuple[int, ...], state: State) -> Logged:
    """A log's columns. Actions keep their type, so that arm 0.5 is skipped and not rounded."""
    action, reward, propensity = names.split()
    check_shape(action, actions := as_array(values[0]), stack)
    return Logged(
        as_array(actions, jnp.result_type(actions, np.int32)),
        floats(reward, values[1], stack, state),
        floats(propensity, values[2], stack, state),
        offers_of(values[3], stack, state),
    )


def observed_rounds(given: tuple[Any, ...], stack: Stack, state: State) -> tuple[Any, Logged]:
    """From `observe`'s context, covariates, action, reward, propensity and offer."""
    contexts, stack = contexts_of("X", given[0], given[1], stack, state)
    return contexts, logged("action reward propensity", given[2:], stack, state)
