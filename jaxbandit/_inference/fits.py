"""Fit a state's arms, with the findings about the whole experiment attached."""

from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int32

from .._core.checks import check_choice, check_value
from .._core.status import Status, flag
from .._numerics.linalg import divide, root
from .._numerics.summation import totals
from .._online.block import probabilities_for
from .._online.monitor import MOST_FOREIGN, anisotropy
from .._online.state import State
from .._online.value import allows_for_mistakes, measured_shortfall, value_estimate
from ..estimators._base import LEAST_EFFECTIVE, LEAST_PULLS, Fit
from .estimate import Estimate, from_variance

Rank = ArrayLike | tuple[int, ...] | list[int] | str | None
"""The state's own rank (None), a smaller one, one for each arm, or `"auto"`."""


class ArmFit(NamedTuple):
    """An arm's fit and its status, from which any number of estimates follow cheaply."""

    fit: Fit
    status: Int32[Array, ""]

    def target(self, targets: Float[Array, "*stack rows columns"], form: str) -> Estimate:
        """<M, T> for each T."""
        flat = targets.reshape(-1, *targets.shape[-2:])
        variances = jax.vmap(lambda target: self.fit.variance(target, form))(flat)
        value = jnp.tensordot(targets, self.fit.matrix)
        return from_variance(value, variances.reshape(value.shape), self.status)

    def declared(self, targets: Array, index: Int32[Array, "*stack"], form: str) -> Estimate:
        """<M, T> for declared targets, with the variance that was estimated online."""
        status = self.status | flag(Status.INVALID_SETTING, (index < 0) | (index >= len(targets)))
        value = jnp.tensordot(targets[index], self.fit.matrix)
        return from_variance(value, self.fit.declared_variances(form)[index], status)

    def entries(self) -> Estimate:
        """Every entry of M."""
        return from_variance(self.fit.matrix, self.fit.entry_variances(), self.status)

    def intercept(self) -> Estimate:
        """The arm's intercept."""
        return from_variance(*self.fit.intercept(), self.status)


def checked_arm(name: str, arm: Any, state: State) -> Any:
    """An arm's number, refused if it is concrete and there is no such arm."""
    if jnp.ndim(arm) or not jnp.issubdtype(jnp.asarray(arm).dtype, jnp.integer):
        raise ValueError(f"{name} must be one whole number, but is {arm!r}.")
    check_value(name, arm, lambda x: (x >= 0) & (x < state.arms), f"from 0 to {state.arms - 1}")
    return arm


def checked_ranks(rank: Rank, state: State) -> Int32[Array, " arms"] | None:
    """A rank for each arm, or None to let the data choose."""
    if isinstance(rank, str):
        check_choice("rank", rank, ("auto",))
        return None
    rank = state.rank if rank is None else rank
    ranks = jnp.asarray(rank)
    if ranks.shape not in ((), (state.arms,)) or not jnp.issubdtype(ranks.dtype, jnp.integer):
        raise ValueError(f"rank must be a whole number, or {state.arms} of them, but is {rank!r}.")
    expected = f"from 1 to the state's rank, {state.rank}"
    check_value("rank", rank, lambda x: (x >= 1) & (x <= state.rank), expected)
    return jnp.broadcast_to(ranks.astype(jnp.int32), (state.arms,))


def foreign_share(state: State) -> Float[Array, ""]:
    """The share of rounds whose propensity the state's own policy would not have given."""
    return divide(*state.memory.counts[jnp.array([2, 0])].astype(state.dtype))


def experiment_status(state: State) -> Int32[Array, ""]:
    """The findings that concern every arm."""
    _, distorted = anisotropy(totals(state.sums.contexts))
    foreign = foreign_share(state) > MOST_FOREIGN
    probabilities = probabilities_for(state, jnp.zeros(state.arms, state.dtype), state.round)
    return (
        flag(Status.SKIPPED_ROUNDS, state.skipped > 0)
        | flag(Status.NOT_ISOTROPIC, distorted & state.estimator.assumes_isotropy)
        | flag(Status.FOREIGN_PROPENSITIES, foreign & (state.logged_by == "self"))
        | flag(Status.INVALID_SETTING, jnp.any(jnp.isnan(probabilities)))
    )


def fit_arm(state: State, arm: ArrayLike, ranks: Int32[Array, " arms"] | None) -> ArmFit:
    """Fit one arm."""
    arm = jnp.asarray(arm, jnp.int32)
    rank = None if ranks is None else ranks[arm]
    invalid = (arm < 0) | (arm >= state.arms)
    if rank is not None:
        invalid |= (rank < 1) | (rank > state.rank)
    fit = state.estimator.fit(state.learner, totals(state.sums.estimator), arm, rank)
    status = fit.evidence.status | experiment_status(state) | flag(Status.INVALID_SETTING, invalid)
    return ArmFit(fit, status)


def fit_arms(state: State, ranks: Int32[Array, " arms"] | None) -> ArmFit:
    """Fit every arm in turn, and stack the results."""
    return jax.lax.map(lambda arm: fit_arm(state, arm, ranks), jnp.arange(state.arms))


def combined(statuses: Int32[Array, " arms"]) -> Int32[Array, ""]:
    """Every finding about any arm."""
    return reduce(jnp.bitwise_or, statuses)


def value_from(state: State, fits: ArmFit) -> Estimate:
    """The optimal value, which inherits the findings about every arm's fit."""
    sums = totals(state.sums.value)
    value, variance, effective = value_estimate(sums, state.memory.origin)
    status = combined(fits.status) | flag(Status.NO_INFORMATION, effective < LEAST_PULLS)
    if state.estimator.assumes_isotropy and not state.estimator.intercept:
        low = ~allows_for_mistakes(sums) & _reads_low(state, fits.fit, variance)
        status |= flag(Status.NOT_CONVERGED, low & (effective >= LEAST_EFFECTIVE))
    few = (effective >= LEAST_PULLS) & (effective < LEAST_EFFECTIVE)
    return from_variance(value, variance, status | flag(Status.FEW_OBSERVATIONS, few))


def _reads_low(state: State, fits: Fit, variance: Float[Array, ""]) -> Bool[Array, ""]:
    """Whether the learner's mistakes cost the value over half of its standard error."""
    noise = jax.vmap(lambda fit: jnp.sum(fit.entry_variances()))(fits)
    # A fit's squared error is about chi-squared: allow two of its standard deviations.
    noise *= 1 + 2 * (2 / (state.rank * (sum(state.shape) - state.rank))) ** 0.5
    learnt = state.estimator.matrices(state.learner)
    return measured_shortfall(learnt, fits.matrix, noise) > root(variance) / 2
