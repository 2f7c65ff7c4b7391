"""When to doubt a least-squares or likelihood fit, online or from a log."""

from typing import Any

from ..._core.status import Status, flag
from .._base import MIN_EFFECTIVE
from .._debiased.projection import MAX_NOISE_TO_SIGNAL

TEST_LEVEL = 0.01
"""Selection takes the first rank that the test accepts at this level. The status shares the level
out among the arms, so that a right model is doubted this often in all."""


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
