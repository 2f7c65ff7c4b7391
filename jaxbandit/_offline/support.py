"""Whether a log covers a policy's choices, as the policy's importance weights show it."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, Int

from .._core.status import Status
from .._logs.screening import LARGEST_SHARE, STANDARD_ERRORS
from ..estimators._base import MIN_EFFECTIVE
from .means import effective_count

BIASED = "The log gave some of the {}'s choices no chance, or next to none: {}."


def about_weights(
    name: str,
    weights: Float[np.ndarray, " n"],
    rows: Int[np.ndarray, " n"],
    units: Int[np.ndarray, " n"] | None,
    least_propensity: float,
) -> Iterator[tuple[Status, str]]:
    """The findings about one policy's weights, in the rounds that it is judged on."""
    if not (rounds := len(weights)):
        return
    mean = weights.mean()
    spread = weights - mean if units is None else np.bincount(units, weights - mean)
    # By chance the log may hold none of the policy's rare choices, so allow for one more.
    unseen = min(least_propensity**-2, rounds)
    if 1 - mean > max(STANDARD_ERRORS * np.sqrt(spread @ spread + unseen) / rounds, 0.01):
        sign = f"its weights average {mean:.2g}, where full support gives 1"
        cost = " The estimates are biased by whatever those choices would have paid."
        yield Status.NO_SUPPORT, BIASED.format(name, sign) + cost
    effective, largest = effective_count(weights), weights.max()
    dominated = largest > max(LARGEST_SHARE, 10 / rounds) * weights.sum()
    if largest and (dominated or effective < MIN_EFFECTIVE):
        message = (
            f"The {name}'s value rests on {effective:.1f} effective rounds, so its intervals may "
            f"not cover. The largest weight, {largest:.4g}, is in data row "
            f"{rows[weights.argmax()]}."
        )
        yield Status.FEW_OBSERVATIONS, message
