"""Sums of weighted means over a log's rounds, with variances that allow for units and for time."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from .._core.status import Status
from .._inference.estimate import Estimate, from_variance
from .._numerics.linalg import divide
from ..estimators._base import MIN_EFFECTIVE

STRETCHES = 25
"""Where neighbours depend on each other, the log is cut into so many stretches. Fewer would hold
more of the dependence, but make the standard error itself uncertain."""

MIN_BLOCKS, DEPENDENT = 128, 3.0
"""Dependence is sought between so many blocks of rounds or more, at so many standard errors."""

MIN_UNITS = 20
"""Effective units, under which a standard error is itself too uncertain to go unremarked."""

HEAVIEST = 0.8
"""A cap on the estimate of a tail's index. At 1 there would be no mean to estimate."""


def effective_count(weights: Float[np.ndarray, " n"]) -> float:
    """How many equal weights would give a mean as precise as these do (Kish, 1965)."""
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0


def fading(count: int, half_life: float | None) -> Float[np.ndarray, " count"]:
    """What a half-life leaves of each round's weight at the end of a log."""
    return 0.5 ** (np.arange(count)[::-1] / (half_life or np.inf))


def stretches_of(weights: Float[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
    """Runs of rounds that each hold the same share of the weight."""
    return ((np.cumsum(weights) - weights) * STRETCHES // (weights.sum() or 1)).astype(int)


def degrees_of_freedom(units: Any) -> Any:
    """Those of Student's t, for standard errors that rest on so many effective units."""
    return None if units is None else np.maximum(np.subtract(units, 1), 1.0)


def tail_factor(terms: Float[np.ndarray, " n"]) -> float:
    """By how much the terms' own variance falls short, if their tail is too heavy to have one.

    Most samples then lack the rare terms that carry the mean, and look precise just when they are
    too low. So the largest count as a fitted Pareto tail's would (Peng, 2001).
    """
    sizes = np.abs(terms - np.median(terms)) if len(terms) else terms
    sizes = sizes[sizes > 1e-9 * sizes.max(initial=0)]
    if len(sizes) < MIN_EFFECTIVE:
        return 1.0
    count = math.isqrt(len(sizes))
    largest = np.partition(sizes, -count - 1)[-count - 1 :]
    edge, top = largest[0], largest[1:]
    index = min(np.mean(np.log(top / edge)), HEAVIEST)
    fitted = count * edge**2 * (index**2 + (1 - index) ** 2) / (1 - index) ** 4
    # Rewards with a few levels can give a high index too, but their largest are all alike.
    heavy = index > 1 / 2 and top.max() > 1.5 * np.median(top)
    return 1 + heavy * max(fitted - top @ top, 0) / (sizes @ sizes)


class Mean(NamedTuple):
    """sum(weights values) / sum(weights)."""

    values: Float[np.ndarray, " n"]
    weights: Float[np.ndarray, " n"]
    slopes: Float[np.ndarray, " n"] | float = 0.0
    """Of each value in its round's reward."""

    @property
    def value(self) -> float:
        return self.weights @ self.values / total if (total := self.weights.sum()) else np.nan

    @property
    def influence(self) -> Float[np.ndarray, " n"]:
        """Of each round's reward on the mean."""
        return divide(self.slopes * self.weights, self.weights.sum())  # pyright: ignore[reportReturnType]

    def changes(self, groups: Int[np.ndarray, " n"] | None) -> Float[np.ndarray, " groups"]:
        """How far the mean falls when each group, or else each round, is left out."""
        moved, weights = self.weights * (self.values - self.value), self.weights
        if groups is not None:
            moved, weights = np.bincount(groups, moved), np.bincount(groups, weights)
        return divide(moved, weights.sum() - weights)  # pyright: ignore[reportReturnType]


class Groups(NamedTuple):
    """Which rounds may depend on each other."""

    units: Int[np.ndarray, " n"] | None
    stretches: Int[np.ndarray, " n"] | None


def total(
    sums: Sequence[Sequence[Mean]],
    factors: Sequence[float],
    groups: Groups,
    status: Status,
    units: float | None,
    unmet: Float[np.ndarray, " n"] | float = 0.0,
) -> Estimate:
    """Sums of means, each times its factor. They rest on so many effective `units`.

    `unmet` is the variance that a model gives each reward, less its squared residual. If the few
    rounds of great weight happen to get few clicks, their residuals are small too, so without it a
    value would look most precise just when it is too low.
    """

    def combined(part: Callable[[Mean], Any]) -> Any:
        return sum(x * sum(map(part, means)) for x, means in zip(factors, sums, strict=True))

    def jackknife(labels: Int[np.ndarray, " n"] | None) -> float:
        return float(np.sum(combined(lambda mean: mean.changes(labels)) ** 2))

    variance = jackknife(groups.units)
    variance += max(float(np.sum(combined(lambda mean: mean.influence) ** 2 * unmet)), 0)
    if (stretches := groups.stretches) is not None:
        both = None if groups.units is None else groups.units * np.int64(STRETCHES) + stretches
        both = None if both is None else np.unique(both, return_inverse=True)[1]
        # Pairs of rounds in one unit and one stretch are counted already (Cameron et al., 2011).
        variance += max(jackknife(stretches) - jackknife(both), 0)
        units = min(units or STRETCHES, STRETCHES)
    found: Any = combined(lambda mean: mean.value), variance, np.int32(status)
    return from_variance(found[0], found[1], found[2], degrees_of_freedom(units))


def depend_in_time(residuals: Float[np.ndarray, " n"], units: Int[np.ndarray, " n"] | None) -> bool:
    """Whether neighbouring blocks of 1, 4, 16 or more rounds have like residuals."""
    sums = residuals - residuals.mean()
    if units is not None:
        sums = np.add.reduceat(sums, np.flatnonzero(np.diff(units, prepend=-1)))
    while True:
        products = sums[1:] * sums[:-1]
        # Scaling by the products' own size allows for noise that varies, and for rare rewards.
        if products.sum() > DEPENDENT * np.linalg.norm(products):
            return True
        sums = np.add.reduceat(sums, np.arange(0, len(sums), 4))
        if len(sums) < MIN_BLOCKS:
            return False
