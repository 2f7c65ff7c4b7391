"""How surely the arms played contradict their propensities.

Whatever a logger has learnt, 1{it plays a} / propensity has mean at most 1 for any arm a that is
picked beforehand. A gambler who stakes a share s of their wealth on such ratios x therefore cannot
expect to gain, and for x >= 0 the wealth's logarithm is at least s S - (-log(1 - s) - s) V, with
S = sum(x - 1) and V = sum((x - 1)^2). The evidence is that bound at the best stake. It needs no
independence between rounds, no normality and no knowledge of the other arms' chances.
"""

import numpy as np
from jaxtyping import Bool, Float, Int

from .._core.arrays import special
from .log import Log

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
    actions, propensities = log._rounds.actions, log._rounds.propensities
    split = np.zeros(len(log.arms))
    split[actions] = propensities
    return split if np.all(split[actions] == propensities) else None


def draws(log: Log) -> Int[np.ndarray, " n"] | slice:
    """The rounds in which an arm was drawn: each unit's first, if most units keep their arm."""
    if not log.unit_count or log._from_folder:
        return slice(None)
    units, actions = log._rounds.units, log._rounds.actions
    _, firsts, counts = np.unique(units, return_index=True, return_counts=True)
    loyal = np.bincount(units, actions != actions[firsts][units]) == 0
    return np.sort(firsts) if 2 * np.sum(loyal[counts > 1]) > np.sum(counts > 1) else slice(None)
