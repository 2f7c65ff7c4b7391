"""Whether a matrix moves with time in any direction, and how fast its past should then fade."""

import math
from typing import Any

from jaxtyping import Float

from .._core.arrays import namespace, special
from .linalg import divide

TREND_LEVEL = 0.001
"""A trend with a smaller p-value is real."""


def suitable_half_life(strength: Any, parameters: Any, rounds: Any) -> Float[Any, "..."]:
    """For a steady drift that stands so many squared standard errors out of so many rounds.

    A mean lag of L rounds costs a squared error in proportion to L^2, and the noise costs k / L.
    """
    lag = rounds * namespace(strength).cbrt(divide(parameters, 48 * strength))
    return math.log(2) * lag


def trend_strength(statistic: Any, degrees: Any) -> Float[Any, "..."]:
    """By how much a chi-squared statistic exceeds its mean, or 0 if that could be chance."""
    p_value = special(statistic).gammaincc(degrees / 2, statistic / 2)
    return namespace(statistic).where(p_value < TREND_LEVEL, statistic - degrees, 0)


def to_one_digit(half_life: Any) -> int:
    """For a message. It is never under the shortest that a method takes."""
    return max(30, int(float(f"{half_life:.1g}")))
