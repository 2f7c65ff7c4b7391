"""How surely the arms played contradict their propensities.

Whatever a logger has learnt, 1{it plays a} / propensity has mean at most 1 for any arm a that is
picked beforehand. A gambler who stakes a share s of their wealth on such ratios x therefore cannot
expect to gain, and for x >= 0 the wealth's logarithm is at least s S - (-log(1 - s) - s) V, with
S = sum(x - 1) and V = sum((x - 1)^2). The evidence is that bound at the best stake. It needs no
independence between rounds, no normality and no knowledge of the other arms' chances.
"""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Float

from .._core.arrays import special
from .log import Batch, Log, batches

MIN_EVIDENCE = 13.0
"""Like 5.1 standard errors: a sound log reaches it a few times in ten million."""

MAX_RATIO = 20.0
"""Ratios are cut off here, so that one tiny propensity neither makes nor hides the evidence."""

FALSE_ALARMS = 0.002
"""Of a check whose fault must be found even when it is small, because it biases the effects."""


def beyond_chance(gains: np.ndarray, variances: np.ndarray) -> Bool[np.ndarray, "..."]:
    """Which of some normal sums with means of at most 0 are too high. They share `FALSE_ALARMS`."""
    limit = -special().ndtri(FALSE_ALARMS / gains.size)
    return (variances > 0) & (gains > limit * np.sqrt(np.maximum(variances, 0)))


def evidence(gain: np.ndarray | float, squares: np.ndarray | float) -> Float[np.ndarray, "..."]:
    """S - V log(1 + S / V), or 0 if S is negative."""
    gain, squares = np.maximum(gain, 0), np.maximum(squares, 1e-12)
    return gain - squares * np.log1p(gain / squares)


def winnings(ratios: Float[np.ndarray, " n"]) -> Float[np.ndarray, " 2"]:
    """S and V."""
    gains = np.minimum(ratios, MAX_RATIO) - 1
    return np.array([gains.sum(), gains @ gains])


def fixed_split(log: Log) -> Float[np.ndarray, " arms"] | None:
    """Each arm's propensity, if that is the same in all its rounds."""
    actions, propensities = log.actions, log.propensities
    split = np.zeros(len(log.arms))
    split[actions] = propensities
    return split if np.all(split[actions] == propensities) else None


def assigned_by_unit(log: Log) -> bool:
    """Whether most of the units that have several rounds keep one arm throughout."""
    if not log.unit_count:
        return False
    sums = np.zeros((3, log.unit_count))
    for batch in batches(log, contexts=False):
        for power in range(3):
            np.add.at(sums[power], batch.units, batch.actions.astype(float) ** power)
    counts, totals, squares = sums[:, sums[0] > 1]
    return 2 * np.sum(counts * squares == totals**2) > len(counts)


def draws(log: Log, by_unit: bool) -> Iterator[Batch]:
    """The rounds in which an arm was drawn: all of them, or each unit's first."""
    seen = np.zeros(log.unit_count, bool)
    for batch in batches(log, contexts=False):
        if not by_unit:
            yield batch
            continue
        units, firsts = np.unique(batch.units, return_index=True)
        firsts = np.sort(firsts[~seen[units]])
        seen[units] = True
        if len(firsts):
            yield Batch(*(part[firsts] for part in batch))
