"""When to doubt a least-squares or likelihood fit, online or from a log."""

from typing import Any

import jax.numpy as jnp

from ..._core.status import Status, flag
from ..._numerics.linalg import root
from .._base import MIN_EFFECTIVE
from .._debiased.projection import MAX_NOISE_TO_SIGNAL

TEST_LEVEL = 0.01
"""Selection takes the first rank that the test accepts at this level. The status shares the level
out among the arms, so that a right model is doubted this often in all."""


def norm_p_value(strength: Any, shape: tuple[int, ...], rank: Any) -> Any:
    """A bound on the chance that noise has so strong a direction outside a fit of this rank.

    A normal m x n matrix's norm passes sqrt(m) + sqrt(n) + t with a chance under exp(-t^2 / 2).
    """
    excess = strength - sum(root(jnp.asarray(side - rank, strength.dtype)) for side in shape)
    return jnp.exp(-(jnp.maximum(excess, 0) ** 2) / 2)


def doubts(
    effective: Any,
    parameters: Any,
    noise_to_signal: Any,
    p_value: Any,
    converged: Any,
    arms: int,
    weak: float = MAX_NOISE_TO_SIGNAL,
) -> Any:
    """The status of an arm that has an interval, from the measurements of its fit."""
    return (
        flag(Status.FEW_OBSERVATIONS, effective < MIN_EFFECTIVE + 2 * parameters)
        | flag(Status.WEAK_SIGNAL, noise_to_signal > weak)
        | flag(Status.RANK_TOO_LOW, p_value < TEST_LEVEL / arms)
        | flag(Status.NOT_CONVERGED, converged ^ True)
    )
