"""Whether a matrix moves with time in any direction, and how fast its past should then fade."""

import math
from typing import Any

from jaxtyping import Float

from .._core.arrays import namespace, special
from .._core.loops import fixed
from .linalg import divide

TREND_LEVEL = 0.008
"""The chance that any arm of a stable world is said to drift."""


def as_chi_squared(score: Any, inverse: Any, covariance: Any) -> tuple[Any, Any]:
    """score' inverse score, scaled to be about chi-squared, and its degrees (Satterthwaite)."""
    spread = inverse @ covariance
    scale = divide(spread.trace(), (spread * spread.T).sum())
    return scale * (score @ inverse @ score), scale * spread.trace()


def suitable_half_life(strength: Any, parameters: Any, rounds: Any) -> Float[Any, "..."]:
    """For a steady drift that stands so many squared standard errors out of so many rounds.

    A mean lag of L rounds costs a squared error in proportion to L^2, and the noise costs k / L.
    """
    lag = rounds * namespace(strength).cbrt(divide(parameters, 48 * strength))
    return math.log(2) * lag


def half_life_for(statistic: Any, degrees: Any, rounds: Any, arms: int) -> Float[Any, "..."]:
    """The one that suits a trend whose statistic is chi-squared, or 0 if that could be chance."""
    statistic, degrees = fixed((statistic, degrees))  # This law has no second derivative in JAX.
    real = special(statistic).gammaincc(degrees / 2, statistic / 2) < TREND_LEVEL / arms
    half_life = suitable_half_life(statistic - degrees, degrees, rounds)
    return namespace(statistic).where(real, half_life, 0)


def to_one_digit(half_life: Any) -> int:
    """For a message. It is never under the shortest that a method takes."""
    return max(30, int(float(f"{half_life:.1g}")))
