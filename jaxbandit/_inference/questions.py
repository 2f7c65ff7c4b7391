"""Questions about a state. None of them changes it, and all work under `jit`, `vmap` and `grad`."""

import itertools
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int32

from .._core.checks import check_choice, check_finite, check_shape, check_value, is_traced
from .._core.compilation import compiled, eager_on_cpu
from .._core.pytree import as_array
from .._links import LINKS
from .._online.init import BUILT_IN
from .._online.inputs import floats
from .._online.state import State
from ..estimators._debiased.projection import FORMS
from ..estimators._newton.fit import NewtonFit
from ..estimators._newton.shared import Outer
from .diagnosis import Diagnosis, diagnosis_from
from .estimate import Estimate
from .factors import Patterns, leading_patterns
from .fits import Rank, checked_arm, checked_arms, checked_ranks, fit_arms
from .joint import Arms, IndependentArms
from .value import value_from


def infer(
    state: State,
    T: ArrayLike,
    *,
    arm: ArrayLike | None = None,
    variance: str = "tangent",
    rank: Rank = None,
) -> Estimate:
    """<M_arm, T> = sum(M_arm * T), with a standard error that allows for adaptive sampling.

    The estimate is the debiased matrix, cut to its rank. Its error lies in the tangent space, so
    the variance is that of <error, P_U T + T P_V - P_U T P_V> (Han, Sun and Zhang, 2022).

    Args:
        state: The experiment so far.
        T: One matrix, a stack of them, or the index of a target that was declared to `init`.
        arm: The arm, from 0. With `shared=True` none is needed, here or in any question.
        variance: `"published"` drops P_U T P_V from the variance, as the article does. That is
            harmless for single entries, and wrong for a target aligned with the matrix.
        rank: A rank below the state's, one for each arm, or `"auto"` for `select_rank`'s.
            `"soft"` is for a matrix that is only nearly of the state's rank: it shrinks the rest,
            and its intervals cover on average over the entries, not each alone.

    Examples:
        >>> Xs, _, ys = jb.environments.low_rank((8, 6), (1.0, 1.0)).sample(jax.random.key(0), 2000)
        >>> state, _ = jb.rollout(jb.init((8, 6), 2), Xs, ys, jax.random.key(1))
        >>> print(f"{jb.infer(state, np.eye(8, 6), arm=1).stderr:.2f}")
        0.01
    """
    return _ask(state, "target", rank, checked_arms(arm, None, state), T, variance)


def contrast(
    state: State,
    T: ArrayLike,
    *,
    arm: ArrayLike | None,
    baseline: ArrayLike,
    variance: str = "tangent",
    rank: Rank = None,
) -> Estimate:
    """<M_arm - M_baseline, T>. The arguments are those of `infer`.

    Examples:
        >>> Xs, _, ys = jb.environments.low_rank((8, 6), (1.0, 1.0)).sample(jax.random.key(0), 2000)
        >>> state, _ = jb.rollout(jb.init((8, 6), 2), Xs, ys, jax.random.key(1))
        >>> print(f"{jb.contrast(state, np.eye(8, 6), arm=1, baseline=0).stderr:.2f}")
        0.01
    """
    checked_arm("baseline", baseline, state)
    return _ask(state, "target", rank, checked_arms(arm, baseline, state), T, variance)


def entries(
    state: State,
    *,
    arm: ArrayLike | None = None,
    baseline: ArrayLike | None = None,
    rank: Rank = None,
) -> Estimate:
    """Every entry of M_arm, or of M_arm - M_baseline, shaped like a context.

    Examples:
        >>> Xs, _, ys = jb.environments.low_rank((8, 6), (1.0, 1.0)).sample(jax.random.key(0), 2000)
        >>> state, _ = jb.rollout(jb.init((8, 6), 2), Xs, ys, jax.random.key(1))
        >>> jb.entries(state, arm=1, baseline=0).stderr.shape
        (8, 6)
    """
    return _ask(state, "entries", rank, checked_arms(arm, baseline, state))


def intercept(
    state: State,
    *,
    arm: ArrayLike | None = None,
    baseline: ArrayLike | None = None,
    rank: Rank = None,
) -> Estimate:
    """An arm's intercept, or its difference from the baseline's.

    Examples:
        >>> print(jb.intercept(jb.init((8, 6), 2, intercept=True), arm=0).stderr)  # no rounds yet
        inf
    """
    if not state.estimator.intercept:
        raise ValueError("This state has no intercepts: build it with intercept=True.")
    return _ask(state, "intercept", rank, checked_arms(arm, baseline, state))


def coefficients(
    state: State,
    *,
    arm: ArrayLike | None = None,
    baseline: ArrayLike | None = None,
    rank: Rank = None,
) -> Estimate:
    """The coefficient of each covariate for an arm, or its difference from the baseline's.

    Examples:
        >>> state = jb.init((8, 6), 2, method="newton", covariates=3)
        >>> print(jb.coefficients(state, arm=0).stderr)  # no rounds yet
        [inf inf inf]
    """
    if not state.estimator.covariate_count:
        raise ValueError(
            'This state has no covariates: give init their number and method="newton".'
        )
    return _ask(state, "coefficients", rank, checked_arms(arm, baseline, state))


def expected_reward(
    state: State,
    X: Float[ArrayLike, "*stack rows columns"] | Outer,
    *,
    arm: ArrayLike | None = None,
    baseline: ArrayLike | None = None,
    covariates: ArrayLike | None = None,
    rank: Rank = None,
) -> Estimate:
    """An arm's mean reward at a context, or its gain over the baseline, by the delta method.

    Unlike `predict`, it comes from the debiased fit, and has an interval. With `shared=True`, X is
    any context or stack of them, or an `Outer` of any items, whether or not they were ever shown.

    Examples:
        >>> Xs, _, ys = jb.environments.low_rank((8, 6), (1.0, 1.0)).sample(jax.random.key(0), 2000)
        >>> state, _ = jb.rollout(jb.init((8, 6), 2), Xs, ys, jax.random.key(1))
        >>> jb.expected_reward(state, Xs[:3], arm=1, baseline=0).stderr.shape
        (3,)
    """
    arms, count = checked_arms(arm, baseline, state), state.estimator.covariate_count
    if isinstance(X, Outer):
        user, items = map(as_array, X)
        X = (
            user[..., None, :, None] * items[..., None, :]
            if items.ndim > 1
            else user[..., None] * items
        )
    contexts = floats("X", X, (..., *state.shape), state)
    covariates = floats(
        "covariates", np.zeros(0) if covariates is None else covariates, (..., count), state
    )
    for name, values in (("X", contexts), ("covariates", covariates)):
        check_finite(name, values)
    fitted = fit_arms(state, checked_ranks(rank, state), arms)
    link = getattr(state.estimator, "link", "identity")
    return _expected_reward(
        fitted, contexts, covariates, len(arms), link, bool(state.estimator.intercept)
    )


@partial(compiled, static_argnums=(3, 4, 5))
def _expected_reward(
    fitted: IndependentArms, X: Array, covariates: Array, count: int, link: str, intercept: bool
) -> Estimate:
    arms, stack = np.arange(count), X.shape[:-2]
    if not (intercept or isinstance(fitted.fits, NewtonFit)):
        return fitted.target(arms, X)
    covariates = jnp.broadcast_to(covariates, (*stack, covariates.shape[-1]))
    contexts = X.reshape(-1, *X.shape[-2:])
    terms = jnp.insert(covariates, 0, 1, axis=-1).reshape(len(contexts), -1)
    found = fitted.prediction(arms, contexts, terms, LINKS[link])
    return jax.tree.map(lambda part: jnp.broadcast_to(part, len(contexts)).reshape(stack), found)


def factors(
    state: State,
    *,
    arm: ArrayLike | None = None,
    baseline: ArrayLike | None = None,
    rank: Rank = None,
) -> Patterns:
    """The singular `values`, `rows` and `columns` of M_arm, or of M_arm - M_baseline.

    They are as in `Analysis.factors`. Their number depends on the data, so this question alone
    cannot be asked under `jit`, `vmap` or `grad`.

    Examples:
        >>> Xs, _, ys = jb.environments.low_rank((8, 6), (1.0, 1.0)).sample(jax.random.key(0), 2000)
        >>> state, _ = jb.rollout(jb.init((8, 6), 2), Xs, ys, jax.random.key(1))
        >>> jb.factors(state, arm=1).rows.value.shape
        (2, 8)
    """
    arms = checked_arms(arm, baseline, state)
    if is_traced((state, arms)):
        raise ValueError("factors needs a concrete state: call it outside jit, vmap and grad.")
    fitted, places = fit_arms(state, checked_ranks(rank, state), arms), np.arange(len(arms))
    ranks = np.asarray(fitted.fits.evidence.rank)[places]
    return leading_patterns(fitted, places, int(ranks.sum()))


def optimal_value(state: State, *, rank: Rank = None) -> Estimate:
    """V* = E max_a <M_a, X>, intercepts included. `rank` bears only on the status.

    The estimate is a weighted mean of the greedy arm's doubly robust score,
    max(scores) + 1{the greedy arm was played} residual / propensity (Dudik, Langford and Li, 2011).

    Examples:
        >>> Xs, _, ys = jb.environments.low_rank((8, 6), (1.0, 1.0)).sample(jax.random.key(0), 2000)
        >>> state, _ = jb.rollout(jb.init((8, 6), 2), Xs, ys, jax.random.key(1))
        >>> print(jb.optimal_value(state).stderr < 0.05)
        True
    """
    return _ask(state, "value", rank)


def select_rank(state: State) -> Int32[Array, " arms"]:
    """The rank that the data support for each arm, from 1 to the state's.

    It counts the singular values that stand above the noise, or tests each rank in turn.

    Examples:
        >>> Xs, _, ys = jb.environments.low_rank((8, 6), (1.0, 1.0)).sample(jax.random.key(0), 2000)
        >>> state, _ = jb.rollout(jb.init((8, 6), 2), Xs, ys, jax.random.key(1))
        >>> print(jb.select_rank(state))
        [2 2]
    """
    return fit_arms(state, None).fits.evidence.rank


def diagnose(state: State, *, rank: Rank = None) -> Diagnosis:
    """Check what the intervals assume, at the `rank` that they are asked for.

    Examples:
        >>> Xs, _, ys = jb.environments.low_rank((8, 6), (1.0, 1.0)).sample(jax.random.key(0), 2000)
        >>> state, _ = jb.rollout(jb.init((8, 6), 2), Xs, ys, jax.random.key(1))
        >>> print(jb.diagnose(state).ok)
        True
    """
    return _ask(state, "diagnosis", rank)


def _checked_target(T: Any, state: State) -> Array:
    target, declared = as_array(T), state.estimator.targets
    if target.ndim >= 2 or not np.issubdtype(target.dtype, np.integer):
        check_shape("T", target, (..., *state.shape))
        check_finite("T", target)
        return target.astype(state.dtype)
    if declared is None:
        raise ValueError(f"T is the index {T}, but no targets were declared: pass init targets=.")
    count = declared.shape[-3]
    check_value("T", T, lambda x: (x >= 0) & (x < count), f"an index from 0 to {count - 1}")
    return target


def _ask(
    state: State, kind: str, rank: Rank, arms: Arms = None, T: Any = None, form: str = "tangent"
) -> Any:
    """Fit the arms that a question is about, which by default are all, and answer it."""
    check_choice("variance", form, FORMS)
    target = _checked_target(T, state) if kind == "target" else np.zeros(state.shape, state.dtype)
    if isinstance(rank, str) and rank == "soft" and target.ndim < 2:
        target = jnp.asarray(state.estimator.targets)[target]  # Their online variance is the cut's.
    # The fit bears only on the status of the value, which has no derivative.
    fixed = jax.lax.stop_gradient(state) if arms is None and is_traced(state) else state
    fitted = fit_arms(fixed, checked_ranks(rank, state), arms)
    question = (kind, 0 if arms is None else len(arms))

    # Even a tiny program is slow to compile, so one program gives all the usual answers. A user's
    # own estimator is asked only what its user asks, since its fit may offer no more than that.
    usual = type(state.estimator) in BUILT_IN and target.shape == state.shape and form == "tangent"
    kinds = ["target", "entries"] + ["intercept"] * state.estimator.intercept
    kinds += ["coefficients"] * bool(state.estimator.covariate_count)
    together = (
        ("value", 0),
        ("diagnosis", 0),
        *itertools.product(kinds, (1,) if state.shared else (1, 2)),
    )
    questions = together if usual and eager_on_cpu() else (question,)
    return _answers(state, fitted, target, questions, form)[question]


@partial(compiled, static_argnums=(3, 4))
def _answers(
    state: State,
    fitted: IndependentArms,
    target: Any,
    questions: tuple[tuple[str, int], ...],
    form: str,
) -> dict[tuple[str, int], Any]:
    """The answer to each (kind, count), which is about the first `count` arms of the fit."""

    def answer(kind: str, count: int) -> Any:
        if not count:
            return (value_from if kind == "value" else diagnosis_from)(state, fitted)
        arms = np.arange(count)
        if kind == "coefficients":
            return fitted.coefficient(arms, slice(1, None))
        if kind != "target":
            return fitted.entries(arms) if kind == "entries" else fitted.coefficient(arms)
        if target.ndim < 2 and state.estimator.targets is not None:
            return fitted.declared(arms, state.estimator.targets, target, form)
        return fitted.target(arms, target, form)

    return {question: answer(*question) for question in questions}
