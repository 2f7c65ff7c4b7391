"""Build a state from a user's settings, refusing those that cannot work."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from .._core.checks import (
    check_choice,
    check_count,
    check_finite,
    check_rank,
    check_shape,
    check_value,
    is_traced,
)
from .._core.pytree import as_pytree, cast, compiled, take
from .._numerics.summation import empty_sums
from .._numerics.whitening import whitening
from ..estimators._base import Estimator, Round
from ..estimators._debiased.paper import Paper
from ..estimators._debiased.streaming import Streaming
from ..estimators._least_squares.gram import Gram, check_memory
from ..policies import EpsilonGreedy, Policy, check_policy
from ..schedules import Power, Schedule
from .block import probabilities_for
from .monitor import CONTEXT_TERMS
from .state import Memory, State, Sums
from .value import TERMS

OPTIONS = {
    "paper": {"step_size", "optimizer", "targets"},
    "streaming": {
        "intercept",
        "weight_power",
        "targets",
        "context_mean",
        "row_covariance",
        "column_covariance",
    },
    "gram": {"intercept", "weight_power", "targets"},
}
"""The keywords of `init` that belong to each method."""


def init(
    shape: tuple[int, int],
    rank: int,
    *,
    arms: int = 2,
    method: str | Estimator = "streaming",
    epsilon: Schedule = 0.1,
    start: Float[ArrayLike, "arms rows columns"] | None = None,
    key: PRNGKeyArray | None = None,
    dtype: DTypeLike | None = None,
    policy: Policy | None = None,
    logged_by: str = "self",
    intercept: bool | None = None,
    weight_power: ArrayLike | None = None,
    targets: Float[ArrayLike, "targets rows columns"] | None = None,
    step_size: Schedule | None = None,
    optimizer: Callable[[Any], optax.GradientTransformation] | None = None,
    context_mean: ArrayLike | None = None,
    row_covariance: ArrayLike | None = None,
    column_covariance: ArrayLike | None = None,
) -> State:
    """The state of a new experiment. Numeric settings are leaves: `vmap` and `grad` reach them.

    Args:
        shape: The rows and columns of a context.
        rank: The rank of the arms' matrices, or an upper bound on it.
        arms: How many arms there are.
        method: `"streaming"`, `"paper"`, `"gram"` or an `estimators.Estimator`.
        epsilon: The exploration rate of the default policy: a number or a schedule.
        start: The matrices to start from, which are cut to `rank`. `"paper"` needs them.
        key: Draws the learner's first directions. The default is `jax.random.key(0)`.
        dtype: float32 or float64. The default is the start's, or else JAX's default.
        policy: A function `(scores, t) -> probabilities`, in place of epsilon-greedy.
        logged_by: `"self"` if this state chooses the arms, `"other"` if anything else does.
        intercept: Whether each arm has an intercept. By default, only with `"gram"`.
        weight_power: gamma, in the weight 1 / propensity^gamma. For `"streaming"` the default is
            0 with `logged_by="self"` and 1 otherwise. For `"gram"` it is 1/2.
        targets: Targets whose variance is estimated online. Ask for one by its index.
        step_size: For `"paper"`: a number or a schedule. The default is `schedules.Power()`.
        optimizer: For `"paper"`: a function from a step size to an optax optimiser.
        context_mean: For `"streaming"`: the contexts' known mean. It brings intercepts with it.
        row_covariance: For `"streaming"`: the known covariance between a context's rows.
        column_covariance: For `"streaming"`: the same between its columns.
    """
    shape, rank, arms = _sizes(shape, rank, arms)
    check_choice("logged_by", logged_by, ("self", "other"))
    dtype = _floating_type(dtype, start)
    policy = _checked_policy(EpsilonGreedy(as_pytree(epsilon)) if policy is None else policy, arms)

    if targets is not None:
        targets = _matrices("targets", targets, (None, *shape), dtype)
    if weight_power is not None:
        check_value("weight_power", weight_power, lambda x: (x >= 0) & (x <= 1), "in [0, 1]")
    options = {
        "intercept": bool(intercept) or None,
        "weight_power": weight_power,
        "targets": targets,
        "step_size": step_size,
        "optimizer": optimizer,
        "context_mean": context_mean,
        "row_covariance": row_covariance,
        "column_covariance": column_covariance,
    }
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    _check_options(method, given)
    if isinstance(method, Estimator):
        estimator = method
    elif method == "paper":
        estimator = _paper(start, **given)
    elif method == "streaming":
        estimator = _streaming(shape, dtype, logged_by, **given)
    else:
        check_memory(shape, arms, dtype)
        given["intercept"] = intercept is None or bool(intercept)
        estimator = Gram(rank, **given)

    start = jnp.zeros((arms, *shape)) if start is None else start
    start = _matrices("start", start, (arms, *shape), dtype)
    key = jax.random.key(0) if key is None else key
    state = assemble(cast(estimator, dtype), cast(policy, dtype), start, key, rank, logged_by)
    _check_probabilities(state)
    return state


def _sizes(shape: Any, rank: Any, arms: Any) -> tuple[tuple[int, int], int, int]:
    if jnp.shape(jnp.asarray(shape)) != (2,):
        raise ValueError(f"shape must be (rows, columns), but is {shape!r}.")
    rows, columns = (check_count("each side of shape", side) for side in shape)
    return (rows, columns), check_rank(rank, (rows, columns)), check_count("arms", arms, least=2)


def _checked_policy(policy: Policy, arms: int) -> Policy:
    check_policy(policy, arms)
    return as_pytree(jax.tree.map(as_pytree, policy))


def _floating_type(dtype: DTypeLike | None, start: ArrayLike | None) -> jnp.dtype:
    if dtype is None:
        inherited = None if start is None else jnp.asarray(start).dtype
        return inherited if inherited in ("float32", "float64") else jnp.result_type(float)  # pyright: ignore[reportReturnType]
    dtype = jnp.dtype(dtype)
    check_choice("dtype", dtype.name, ("float32", "float64"))
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise ValueError('dtype is float64: first call jax.config.update("jax_enable_x64", True).')
    return dtype


def _matrices(name: str, values: ArrayLike, shape: tuple[Any, ...], dtype: DTypeLike) -> Array:
    values = jnp.asarray(values, dtype)
    check_shape(name, values, shape)
    check_finite(name, values)
    return values


def _check_options(method: str | Estimator, given: dict[str, Any]) -> None:
    if not isinstance(method, Estimator):
        check_choice("method", method, tuple(OPTIONS))
    for name in sorted(given.keys() - OPTIONS.get(str(method), set())):
        owners = " or ".join(f'"{owner}"' for owner, names in OPTIONS.items() if name in names)
        raise ValueError(f"{name} is not a setting of method={method!r}. Use method={owners}.")


def _paper(
    start: ArrayLike | None,
    step_size: Schedule | None = None,
    optimizer: Callable[[Any], optax.GradientTransformation] = optax.sgd,
    targets: Array | None = None,
) -> Paper:
    if start is None:
        raise ValueError(
            'method="paper" needs a start near the truth. Get one from a uniformly explored sample '
            "with start=jaxbandit.nuclear_start(Xs, actions, rewards, arms=2), or use "
            'method="streaming", which needs none.'
        )
    if not callable(optimizer):
        raise ValueError(
            "optimizer must be a function of the step size: pass optax.adam and step_size=0.001, "
            "not optax.adam(0.001)."
        )
    step_size = Power() if step_size is None else step_size
    first = step_size(jnp.ones(())) if callable(step_size) else step_size
    check_value("step_size", first, lambda x: (x >= 0) & (x < jnp.inf), "finite and at least 0")
    return Paper(as_pytree(step_size), targets, optimizer)


def _streaming(
    shape: tuple[int, int],
    dtype: DTypeLike,
    logged_by: str,
    intercept: bool = False,
    weight_power: ArrayLike | None = None,
    targets: Array | None = None,
    context_mean: ArrayLike | None = None,
    row_covariance: ArrayLike | None = None,
    column_covariance: ArrayLike | None = None,
) -> Streaming:
    moments = (context_mean, row_covariance, column_covariance)
    own = logged_by == "self"
    return Streaming(
        weight_power=(0.0 if own else 1.0) if weight_power is None else weight_power,
        targets=targets,
        whitening=whitening(shape, dtype, *moments) if jax.tree.leaves(moments) else None,
        corrected=own,
        intercept=intercept or context_mean is not None,
    )


@partial(compiled, static_argnums=(4, 5))
def assemble(
    estimator: Estimator, policy: Policy, start: Array, key: PRNGKeyArray, rank: int, logged_by: str
) -> State:
    """A new state from settings that have been checked."""
    arms, rows, columns = start.shape
    learner = estimator.init(start, rank, key)
    blank, zero = jnp.zeros_like(start[0]), jnp.zeros((), start.dtype)

    def terms_of_a_round() -> Sums:
        observed = Round(blank, jnp.int32(0), zero, zero, jnp.full(arms, zero), zero, zero)
        _, record = estimator.learn(learner, observed)
        _, records = estimator.settle(learner, take(record, None))
        terms = estimator.accumulate(records, blank[None])
        return Sums(terms, jnp.full(TERMS, zero), jnp.full(CONTEXT_TERMS, zero))

    sums = empty_sums(jax.eval_shape(terms_of_a_round))
    memory = Memory(jnp.zeros(3, jnp.int32), blank, zero)
    return State(estimator, policy, learner, sums, memory, (rows, columns), rank, arms, logged_by)


def _check_probabilities(state: State) -> None:
    scores = jnp.zeros(state.arms, state.dtype)
    first = jnp.asarray(state.policy(scores, jnp.ones((), state.dtype)))
    check_shape("the policy's result", first, (state.arms,))
    checked = probabilities_for(state, scores, state.round)
    if not is_traced(checked) and jnp.isnan(checked).any():
        raise ValueError(f"policy must give probabilities that sum to 1, but gives {first}.")
