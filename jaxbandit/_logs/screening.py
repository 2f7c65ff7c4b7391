"""Signs that a log, though it can be read, is not what it claims to be."""

import unicodedata

import numpy as np
from jaxtyping import Float

from .labels import listed
from .log import Log, batches

MIN_PULLS = 30

STANDARD_ERRORS = 4.5
"""How far beyond chance a sign must be."""

LARGEST_SHARE = 0.1
"""Of all the weight, that one round may carry."""


def screen(log: Log) -> list[str]:
    """The warnings that the arms and the propensities give cause for."""
    arms = len(log.arms)
    moments, readings, certain, rarest = np.zeros((3, arms)), np.zeros((3, 2)), 0, (np.inf, 0)
    for rows, actions, _, propensities, *_ in batches(log, contexts=False):
        moments += [np.bincount(actions, propensities**-power, arms) for power in range(3)]
        flipped = [np.where(actions == arm, propensities, 1 - propensities) for arm in (0, 1)]
        readings += [_misfit(reading) for reading in (*flipped, propensities)]
        certain += np.sum(propensities == 1)
        rarest = min(rarest, (propensities.min(), rows[propensities.argmin()]))

    warnings = _about_arms(log, moments[0])
    if certain == log.rounds:
        warnings.append(
            "Every propensity is 1: the log says that no arm was chosen at random, so nothing in "
            "it shows what another arm would have given. Give the probabilities with which the "
            "arms were drawn."
        )
    elif arms > 1:
        warnings += _about_reading(log, readings) or _about_totals(log, moments)
    share = 1 / rarest[0] / moments[1].sum()
    if share > max(LARGEST_SHARE, 10 / log.rounds):
        warnings.append(
            f"Data row {rarest[1]} has a propensity of {rarest[0]:.3g}, so this one round carries "
            f"{share:.0%} of all the weight. Check it: whatever is weighted rests on it."
        )
    return warnings


def _about_arms(log: Log, pulls: Float[np.ndarray, " arms"]) -> list[str]:
    warnings = []
    if rare := np.flatnonzero(pulls < MIN_PULLS).tolist():
        counts = ", ".join(f"arm {log.arms[arm]!r} has {pulls[arm]:.0f}" for arm in rare[:8])
        more = f", and {len(rare) - 8} more arms have under {MIN_PULLS}" * (len(rare) > 8)
        warnings.append(
            f"Too few rounds: {counts}{more}. Collect more, or correct the label if it is a slip."
        )
    letters = [unicodedata.normalize("NFKC", str(arm)).casefold().strip(".") for arm in log.arms]
    if twins := [arm for arm, key in zip(log.arms, letters, strict=True) if letters.count(key) > 1]:
        warnings.append(f"The arms {listed(twins)} look like one name, and are kept apart.")
    return warnings


def _misfit(p: Float[np.ndarray, " n"]) -> tuple[float, float]:
    """A sum with mean 0 if one of two arms was drawn, with probability p; and its variance."""
    return np.sum((1 - p) * (2 * p - 1)), np.sum(p * (1 - p) * (2 * p - 1) ** 2)


def _about_reading(log: Log, readings: Float[np.ndarray, "3 2"]) -> list[str]:
    """Whether the column fits better as one arm's probability than as the played arm's."""
    *as_one_arm, as_played = np.abs(readings[:, 0]) / np.sqrt(readings[:, 1] + 1e-6)
    if len(log.arms) > 2 or not min(as_one_arm) < STANDARD_ERRORS < as_played:
        return []
    meant = int(np.argmin(as_one_arm))
    return [
        f"The propensities look like the probability of arm {log.arms[meant]!r}, not of the arm "
        f"that was played. If so, write 1 - p in the rows that played {log.arms[1 - meant]!r}."
    ]


def _about_totals(log: Log, moments: Float[np.ndarray, "3 arms"]) -> list[str]:
    """An arm's inverse propensities add up to the number of rounds in which it had a chance."""
    means, squares = moments[1:] / log.rounds
    errors = np.sqrt(np.maximum(squares - means**2, 0) / log.rounds)
    if not (over := np.flatnonzero(means - 1 > np.maximum(STANDARD_ERRORS * errors, 0.05))).size:
        return []
    return [
        f"The propensities do not fit the arms played: arm {log.arms[over[0]]!r} was played "
        f"{means[over[0]]:.2g} times as often as they imply. Each must be the probability of the "
        "arm that was played in its row, and the log must hold every round."
    ]
