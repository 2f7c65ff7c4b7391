"""One set of questions, for a `State`, an `Analysis` or an `Experiment`. None changes it.

For a state they work under `jit`, `vmap` and `grad`. An `Experiment` answers from its log, so it
allows for units and for the order of the decisions.
"""

import math
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int32

from .._core.arrays import namespace
from .._core.checks import check_choice, check_value, is_traced
from .._core.pytree import as_array
from .._links import LINKS
from .._numerics.sides import ranked_sides
from .._online.state import State
from ..estimators._debiased.projection import FORMS
from ..estimators._newton.shared import Outer
from .diagnosis import Diagnosis
from .estimate import Estimate, bounded
from .factors import Patterns, leading_patterns
from .fits import Rank
from .joint import Arms, JointFit
from .sources import OfState, source_of
from .value import value_from

Asked = State | Any
"""A `State`, an `Analysis` or an `Experiment`."""


def infer(
    source: Asked,
    T: ArrayLike,
    *,
    arm: Any = None,
    baseline: Any = None,
    variance: str = "tangent",
    rank: Rank = None,
) -> Estimate:
    """<M_arm, T> = sum(M_arm * T), with a standard error that allows for adaptive sampling.

    Args:
        source: A `State`, an `Analysis` or an `Experiment`.
        T: One matrix, a stack of them, or the index of a target that was declared to `init`.
        arm: The arm: its number from 0, or in a log its label. With `shared=True` none is needed,
            here or in any question.
        baseline: Another arm, for the difference from it.
        variance: `"published"` drops P_U T P_V from the variance, as the article does. That is
            harmless for single entries, and wrong for a target aligned with the matrix.
        rank: The most that the rank is, or that for each arm; by default what the source was
            told. A state's own is the highest that it takes. `"auto"` takes `select_rank`'s as if
            it were known. `"soft"` is for a matrix that is only nearly of low rank: it shrinks the
            rest, and its intervals cover on average over the entries, not each alone.

    Examples:
        >>> Xs, _, ys = jb.environments.low_rank((8, 6), (1.0, 1.0)).sample(jax.random.key(0), 2000)
        >>> state, _ = jb.rollout(jb.init((8, 6), 2), Xs, ys, jax.random.key(1))
        >>> print(f"{jb.infer(state, np.eye(8, 6), arm=1).stderr:.2f}")
        0.01
    """
    asked, index = source_of(source), as_array(T)
    check_choice("variance", variance, FORMS)
    if index.ndim >= 2 or not np.issubdtype(index.dtype, np.integer):
        targets = asked.matrices("T", T)
        return asked.answer(_target, asked.fitted(arm, baseline, rank), targets, form=variance)
    if (targets := asked.targets) is None:
        raise ValueError(f"T is the index {T}, but no targets were declared: pass init targets=.")
    count = targets.shape[-1 - len(asked.model.shape)]
    check_value("T", T, lambda x: (x >= 0) & (x < count), f"an index from 0 to {count - 1}")
    return asked.answer(_declared, asked.fitted(arm, baseline, rank), targets, index, form=variance)


def contrast(
    source: Asked,
    T: ArrayLike,
    *,
    arm: Any,
    baseline: Any,
    variance: str = "tangent",
    rank: Rank = None,
) -> Estimate:
    """<M_arm - M_baseline, T>. This is `infer`, with a baseline that must be given.

    Examples:
        >>> Xs, _, ys = jb.environments.low_rank((8, 6), (1.0, 1.0)).sample(jax.random.key(0), 2000)
        >>> state, _ = jb.rollout(jb.init((8, 6), 2), Xs, ys, jax.random.key(1))
        >>> print(f"{jb.contrast(state, np.eye(8, 6), arm=1, baseline=0).stderr:.2f}")
        0.01
    """
    if baseline is None:
        raise ValueError("baseline is missing: say which arm is to be subtracted.")
    return infer(source, T, arm=arm, baseline=baseline, variance=variance, rank=rank)


def entries(
    source: Asked,
    *,
    arm: Any = None,
    baseline: Any = None,
    rank: Rank = None,
) -> Estimate:
    """Every entry of M_arm, or of M_arm - M_baseline, shaped like a context.

    Examples:
        >>> Xs, _, ys = jb.environments.low_rank((8, 6), (1.0, 1.0)).sample(jax.random.key(0), 2000)
        >>> state, _ = jb.rollout(jb.init((8, 6), 2), Xs, ys, jax.random.key(1))
        >>> jb.entries(state, arm=1, baseline=0).stderr.shape
        (8, 6)
    """
    asked = source_of(source)
    return asked.answer(JointFit.entries, asked.fitted(arm, baseline, rank))


def intercept(
    source: Asked,
    *,
    arm: Any = None,
    baseline: Any = None,
    rank: Rank = None,
) -> Estimate:
    """An arm's score where the context and the covariates are 0, or its lead over a baseline.

    Examples:
        >>> print(jb.intercept(jb.init((8, 6), 2), arm=0).stderr)  # no rounds yet
        inf
    """
    asked = source_of(source)
    if not asked.has_intercept:
        raise ValueError("This fit has no intercepts: use the default method, or intercept=True.")
    zeros = asked.covariates(np.zeros(asked.model.covariates))
    return asked.answer(_intercept, asked.fitted(arm, baseline, rank), zeros)


def coefficients(
    source: Asked,
    *,
    arm: Any = None,
    baseline: Any = None,
    rank: Rank = None,
) -> Estimate:
    """The coefficient of each covariate for an arm, or its difference from the baseline's.

    Examples:
        >>> state = jb.init((8, 6), 2, covariates=3)
        >>> print(jb.coefficients(state, arm=0).stderr)  # no rounds yet
        [inf inf inf]
    """
    asked = source_of(source)
    if not asked.model.covariates:
        raise ValueError("There are no covariates: give init their number, or analyze their names.")
    return asked.answer(_coefficients, asked.fitted(arm, baseline, rank))


def expected_reward(
    source: Asked,
    X: Float[ArrayLike, "*stack rows columns"] | Outer | None,
    *,
    arm: Any = None,
    baseline: Any = None,
    covariates: Any = None,
    rank: Rank = None,
) -> Estimate:
    """An arm's mean reward at a context, or its gain over the baseline, by the delta method.

    Unlike `predict`, it comes from the debiased fit, and has an interval. With `shared=True`, X is
    any context or stack of them, or an `Outer` of any items, whether or not they were ever shown.
    For a log, X is None if it had no contexts, and `covariates` may be `{column: value}` or a data
    frame; by default they are at their means.

    Examples:
        >>> Xs, _, ys = jb.environments.low_rank((8, 6), (1.0, 1.0)).sample(jax.random.key(0), 2000)
        >>> state, _ = jb.rollout(jb.init((8, 6), 2), Xs, ys, jax.random.key(1))
        >>> jb.expected_reward(state, Xs[:3], arm=1, baseline=0).stderr.shape
        (3,)
    """
    asked = source_of(source)
    if isinstance(X, Outer):
        user, items = map(as_array, X)
        X = (
            user[..., None, :, None] * items[..., None, :]
            if items.ndim > 1
            else user[..., None] * items
        )
    contexts = asked.matrices("X", np.empty((0, 0)) if X is None else X)
    covariates, stack = asked.covariates(covariates), contexts.shape[: -len(asked.model.shape)]
    try:
        np.broadcast_shapes(stack, covariates.shape[:-1])
    except ValueError:
        raise ValueError(
            f"X has {stack} contexts, but covariates has {covariates.shape[:-1]} "
            "rows. Give one row, or one for each context."
        ) from None
    fitted = asked.fitted(arm, baseline, rank)
    if asked.has_intercept or asked.model.covariates or asked.model.link != "identity":
        found = asked.answer(_mean_reward, fitted, contexts, covariates, link=asked.model.link)
    else:
        found = asked.answer(_target, fitted, contexts, form="tangent")
    return bounded(found, asked.reward_range, lead=baseline is not None)


def factors(
    source: Asked,
    *,
    arm: Any = None,
    baseline: Any = None,
    rank: Rank = None,
) -> Patterns | tuple[Patterns, ...]:
    """The singular `values`, `rows` and `columns` of M_arm, or of M_arm - M_baseline.

    `rows[i]` and `columns[i]` are pattern i's unit vectors, the strongest first. One that cannot be
    told from noise, or from a pattern of like strength, has the status `WEAK_SIGNAL`, and its
    intervals are not to be relied on. There are as many as the arms' ranks allow, so this question
    alone cannot be asked under `jit`, `vmap` or `grad`.

    For tensors it gives a tuple, with the patterns of each side's unfolding.

    Examples:
        >>> Xs, _, ys = jb.environments.low_rank((8, 6), (1.0, 1.0)).sample(jax.random.key(0), 2000)
        >>> state, _ = jb.rollout(jb.init((8, 6), 2), Xs, ys, jax.random.key(1))
        >>> jb.factors(state, arm=1).rows.value.shape
        (2, 8)
    """
    asked = source_of(source)
    if is_traced((source, arm, baseline)):
        raise ValueError("factors needs a concrete state: call it outside jit, vmap and grad.")
    if not min(asked.model.shape):
        raise ValueError("This log has no contexts, so its arms have no patterns.")
    fit, arms = asked.fitted(arm, baseline, rank, low=True)
    counts = np.atleast_1d(np.asarray(fit.ranks)[arms].sum(axis=0))
    found = [leading_patterns(fit, arms, counts[x], x) for x in ranked_sides(asked.model.shape)]
    return tuple(found) if found[1:] else found[0]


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
    if not isinstance(state, State):
        raise ValueError("optimal_value takes a State. For a log, use policy_value.")
    return OfState(state).about_all(value_from, rank)


def select_rank(source: Asked) -> Int32[Array, " arms"]:
    """The rank that the data support for each arm: from 1, and for a state up to its own.

    It is the lowest beyond which no direction is stronger than noise could make it.

    Examples:
        >>> Xs, _, ys = jb.environments.low_rank((8, 6), (1.0, 1.0)).sample(jax.random.key(0), 2000)
        >>> state, _ = jb.rollout(jb.init((8, 6), 2), Xs, ys, jax.random.key(1))
        >>> print(jb.select_rank(state))
        [2 2]
    """
    return source_of(source).ranks()


def diagnose(source: Asked, *, rank: Rank = None) -> Diagnosis:
    """Check what the intervals assume, at the `rank` that they are asked for.

    Examples:
        >>> Xs, _, ys = jb.environments.low_rank((8, 6), (1.0, 1.0)).sample(jax.random.key(0), 2000)
        >>> state, _ = jb.rollout(jb.init((8, 6), 2), Xs, ys, jax.random.key(1))
        >>> print(jb.diagnose(state).ok)
        True
    """
    return source_of(source).diagnosis(rank)


def _target(fit: JointFit, arms: Arms, targets: Any, form: str) -> Estimate:
    return fit.target(arms, targets, form)


def _declared(fit: Any, arms: Arms, targets: Any, index: Any, form: str) -> Estimate:
    return fit.declared(arms, targets, index, form)


def _with_one(covariates: Float[Any, "*stack count"]) -> Float[Any, "*stack 1+count"]:
    xp = namespace(covariates)
    return xp.concatenate([xp.ones((*covariates.shape[:-1], 1), covariates.dtype), covariates], -1)


def _intercept(fit: JointFit, arms: Arms, zeros: Float[Any, " count"]) -> Estimate:
    return fit.combination(arms, _with_one(zeros))


def _coefficients(fit: JointFit, arms: Arms) -> Estimate:
    dtype, terms = fit.coefficients.dtype, fit.coefficients.shape[1]
    return fit.combination(arms, np.eye(terms, dtype=dtype)[1:])


def _mean_reward(fit: JointFit, arms: Arms, X: Any, covariates: Any, link: str) -> Estimate:
    xp, sides = namespace(X, covariates), fit.matrices.ndim - 1
    stack = np.broadcast_shapes(X.shape[:-sides], covariates.shape[:-1])

    def flat(values: Any, shape: tuple[int, ...]) -> Any:
        return xp.broadcast_to(values, stack + shape).reshape(math.prod(stack), *shape)

    terms = _with_one(flat(covariates, covariates.shape[-1:]))
    found = fit.prediction(arms, flat(X, X.shape[-sides:]), terms, LINKS[link])
    return jax.tree.map(lambda part: part.reshape(stack)[()], found)
