"""Build a state from a user's settings, refusing those that cannot work."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Float, PRNGKeyArray

from .._core.checks import (
    check_choice,
    check_count,
    check_rank,
    check_shape,
    is_traced,
)
from .._core.compilation import compiled
from .._core.pytree import as_array, as_pytree, cast, take
from ..estimators._base import Estimator, Round, Setup, join_inputs
from ..estimators._debiased.optimizer import Optimizer
from ..estimators._debiased.paper import Paper
from ..estimators._debiased.streaming import Streaming
from ..estimators._newton.newton import Gram, Newton
from ..policies import BUILT_IN as POLICIES
from ..policies import EpsilonGreedy, Policy, PosteriorSampling, check_policy
from ..schedules import Schedule
from .choice import beliefs_at, probabilities_for
from .observers import nothing_observed
from .state import State, is_shared

METHODS = {"paper": Paper, "streaming": Streaming, "gram": Gram, "newton": Newton}
DEFAULT_METHOD = "newton"
BUILT_IN = tuple(METHODS.values())

ASSUMED = {"link": "identity", "covariates": 0, "shared": False}
"""What holds for the methods that have no such setting."""


def init(
    shape: tuple[int, ...],
    rank: int | tuple[int, ...],
    *,
    arms: int = 2,
    method: str | Estimator | None = None,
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
    optimizer: Optimizer | None = None,
    context_mean: ArrayLike | None = None,
    row_covariance: ArrayLike | None = None,
    column_covariance: ArrayLike | None = None,
    link: str | None = None,
    covariates: int | None = None,
    shared: bool | None = None,
    half_life: ArrayLike | None = None,
) -> State:
    """The state of a new experiment. Numeric settings are leaves: `vmap` and `grad` reach them.

    Args:
        shape: The rows and columns of a context, and any further sides: see docs/tensors.md.
        rank: The rank of the arms' matrices, or an upper bound on it. With three or more sides,
            one for each side or one for all.
        arms: How many arms there are.
        method: `"newton"`, `"gram"`, `"streaming"` or `"paper"`; the same with settings, as in
            `estimators.Newton(...)`; or your own `Estimator`. The default is `"newton"`, which is
            right for any contexts, unless a keyword is given that only another method has.
        epsilon: The exploration rate of the default policy: a number or a schedule.
        start: The matrices to start from, which are cut to `rank`. `"paper"` needs them.
        key: Draws the learner's first directions. The default is `jax.random.key(0)`.
        dtype: float32 or float64. The default is the start's, or else JAX's default.
        policy: A function `(scores, t) -> probabilities`, in place of epsilon-greedy.
        logged_by: `"self"` if this state chooses the arms, `"other"` if anything else does.

    The keywords from `intercept` on are the method's own settings, which replace those in
    `method`. See `Streaming`, `Paper`, `Gram` and `Newton` in `estimators`.

    Examples:
        >>> jb.init((8, 6), rank=2, epsilon=0.2)
        State(Newton, shape=(8, 6), rank=2, arms=2)
    """
    shape, rank, arms = _sizes(shape, rank, arms)
    check_choice("logged_by", logged_by, ("self", "other"))
    dtype = _floating_type(dtype, start)
    policy = _checked_policy(EpsilonGreedy(as_pytree(epsilon)) if policy is None else policy, arms)

    options = {
        "intercept": intercept,
        "weight_power": weight_power,
        "targets": targets,
        "step_size": step_size,
        "optimizer": optimizer,
        "context_mean": context_mean,
        "row_covariance": row_covariance,
        "column_covariance": column_covariance,
        "link": link,
        "covariates": covariates,
        "shared": shared,
        "half_life": half_life,
    }
    samples = isinstance(policy, PosteriorSampling)
    setup = Setup(shape, rank, arms, dtype, logged_by, start is not None, samples)
    estimator = _with_options(method, options).configured(setup)
    count = 1 if is_shared(estimator) else arms
    if count == 1 and start is not None and np.ndim(start) == len(shape):
        start = as_array(start)[None]
    begin = setup.matrices("start", np.zeros((count, *shape)) if start is None else start, count)
    key = jax.random.key(0) if key is None else key
    cold = start is None and type(estimator) in BUILT_IN
    state = assemble(*cast((estimator, policy), dtype), begin, key, rank, arms, logged_by, cold)
    if type(policy) not in POLICIES:  # Those have been checked by their settings.
        _check_probabilities(state)
    if samples and not isinstance(estimator, Newton):
        beliefs_at(
            state, state.learner, begin[0], None
        )  # This refuses a method with no covariance.
    return state


def _sizes(shape: Any, rank: Any, arms: Any) -> tuple[tuple[int, ...], Any, int]:
    if np.ndim(shape) != 1 or len(shape) < 2:
        raise ValueError(f"shape must be (rows, columns), or have more sides, but is {shape!r}.")
    shape = tuple(check_count("each side of shape", side) for side in shape)
    if np.array_equal(arms, 1):
        raise ValueError(
            "arms must be at least 2, but is 1. For one matrix that all items share, let arms be "
            "their number, with shared=True."
        )
    return shape, check_rank(rank, shape), check_count("arms", arms, least=2)


def _checked_policy(policy: Policy, arms: int) -> Policy:
    check_policy(policy, arms)
    return as_pytree(jax.tree.map(as_pytree, policy))


def _floating_type(dtype: DTypeLike | None, start: ArrayLike | None) -> jnp.dtype:
    if dtype is None:
        inherited = None if start is None else jnp.result_type(as_array(start))
        return inherited if inherited in ("float32", "float64") else jnp.result_type(float)  # pyright: ignore[reportReturnType]
    dtype = jnp.dtype(dtype)
    check_choice("dtype", dtype.name, ("float32", "float64"))
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise ValueError('dtype is float64: first call jax.config.update("jax_enable_x64", True).')
    return dtype


def _with_options(method: str | Estimator | None, options: dict[str, Any]) -> Estimator:
    """The method's settings, with those that were given as keywords put in."""
    given = {name: value for name, value in options.items() if value is not None}
    if method is None:
        others = given.keys() - Newton.__dataclass_fields__
        fitting = (
            name for name, kind in METHODS.items() if others & kind.__dataclass_fields__.keys()
        )
        method = next(fitting, DEFAULT_METHOD)
    if isinstance(method, type) and issubclass(method, Estimator):
        raise ValueError(f"method must be an instance: write {method.__name__}(), with brackets.")
    if not isinstance(method, Estimator):
        check_choice("method", method, tuple(METHODS))
    estimator: Any = method if isinstance(method, Estimator) else METHODS[method]()

    def takes(kind: type, name: str) -> bool:
        fixed = issubclass(kind, Paper) and name == "intercept"
        return issubclass(kind, BUILT_IN) and name in kind.__dataclass_fields__ and not fixed

    if not (given.get("intercept") or takes(type(estimator), "intercept")):
        given.pop("intercept", None)
    for name, plain in ASSUMED.items():
        if np.array_equal(given.get(name, ()), plain) and not takes(type(estimator), name):
            del given[name]
    for name in sorted(name for name in given if not takes(type(estimator), name)):
        owners = " or ".join(f'"{owner}"' for owner, kind in METHODS.items() if takes(kind, name))
        raise ValueError(f"{name} is not a setting of method={method!r}. Use method={owners}.")
    return replace(estimator, **given) if given else estimator


@partial(compiled, static_argnums=(4, 5, 6, 7))
def assemble(
    estimator: Estimator,
    policy: Policy,
    start: Any,
    key: PRNGKeyArray,
    rank: Any,
    arms: int,
    logged_by: str,
    cold: bool = False,
) -> State:
    """A new state from settings that have been checked."""
    if cold:  # NumPy decomposes these zeros at once, where JAX would take long to compile that.
        start = np.zeros(start.shape, start.dtype)
    learner = estimator.init(start, rank, key)
    blank, zero = jnp.zeros_like(start[0]), jnp.zeros((), start.dtype)
    inputs = join_inputs(blank, jnp.full(estimator.covariate_count, zero))

    def terms_of_a_round() -> Any:
        observed = Round(inputs, jnp.int32(0), zero, zero, jnp.full(arms, zero), zero, zero)
        _, record = estimator.learn(learner, observed)
        _, records = estimator.settle(learner, take(record, None))
        return estimator.accumulate(records, inputs[None])

    terms = jax.eval_shape(terms_of_a_round)
    sums, memory = nothing_observed(estimator, terms, start, inputs.size, arms)
    return State(estimator, policy, learner, sums, memory, blank.shape, rank, arms, logged_by)


def _check_probabilities(state: State) -> None:
    scores = jnp.zeros(state.arms, state.dtype)
    first = jnp.asarray(state.policy(scores, jnp.ones((), state.dtype)))
    check_shape("the policy's result", first, (state.arms,))
    checked = probabilities_for(state, state.round, None, scores)
    if not is_traced(checked) and jnp.isnan(checked).any():
        raise ValueError(f"policy must give probabilities that sum to 1, but gives {first}.")
