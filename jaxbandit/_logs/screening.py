"""Signs that a log, though it can be read, is not what it claims to be; and what cures them."""

import copy

import numpy as np
from jaxtyping import Float

from .evidence import (
    MAX_RATIO,
    MIN_EVIDENCE,
    assigned_by_unit,
    beyond_chance,
    draws,
    evidence,
    fixed_split,
)
from .foresight import about_foresight, without_late_covariates
from .labels import doubtful, listed, twins
from .log import Log
from .ordering import MIN_PULLS, mend_order
from .repeats import without_repeats

STANDARD_ERRORS = 4.5
"""How far beyond chance a sign must be."""

LARGEST_SHARE = 0.1
"""Of all the weight, that one round may carry."""


ROUNDING = 1.05
"""Propensities that were rounded for the file may be too small by this factor."""


def screened(read: Log, shared: bool = False) -> Log:
    """A copy of a log with what can be cured cured, and with warnings about the rest.

    With `shared`, a round's context holds the features of the arm that was played.
    """
    log, shared = copy.copy(read), shared or read.model.shared
    log._as_read, log.warnings, log.notes = read, list(read.warnings), list(read.notes)
    if not (log.unit_count or log._from_folder):
        log = without_repeats(log, shared)
    log.warnings += [] if shared else _about_arms(log)
    # An experiment made its own draws, in its own order. Only its rewards can go missing.
    if log._from_folder and not len(log._left_out):
        return log
    by_unit = not log._from_folder and assigned_by_unit(log)
    moments, readings = _moments(log, by_unit)
    split, misfit = fixed_split(log), []
    # The sum of a fixed split shows how it was rounded.
    scale = ROUNDING if split is None else float(np.clip(1 / split.sum(), 1, ROUNDING))
    if np.all(log._store.whole("propensities") == 1):
        misfit = [
            "Every propensity is 1: the log says that no arm was chosen at random, so nothing in "
            "it shows what another arm would have given. Give the probabilities with which the "
            "arms were drawn."
        ]
    elif not log.propensities_estimated:
        misfit = _about_reading(log, readings) or _about_totals(log, moments, scale)
    log.warnings += misfit
    if not log._from_folder:
        log.warnings += _about_rarest(log) + mend_order(log, moments[0], by_unit)
        if not (misfit or shared or log.propensities_estimated):
            cured = without_late_covariates(log, by_unit, scale)
            # If the contexts foretell the arm too, it is the propensities that are wrong.
            log.warnings += (misfit := about_foresight(cured, by_unit))
            log = log if misfit else cured
    log._misreported = bool(misfit)
    return log


def _moments(log: Log, by_unit: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each arm's sums of 1 / propensity to the powers 0, 1 and 2; and `_misfit` of each reading."""
    arms = len(log.arms)
    moments, readings = np.zeros((3, arms)), np.zeros((3, 2))
    for batch in draws(log, by_unit):
        actions, propensities = batch.actions, batch.propensities
        weights = np.minimum(1 / propensities, MAX_RATIO * arms)
        moments += [np.bincount(actions, power, arms) for power in (None, weights, weights**2)]
        if arms == 2:
            flipped = np.where(actions == 0, propensities, 1 - propensities)
            readings += [_misfit(reading) for reading in (flipped, 1 - flipped, propensities)]
    return moments, readings


def _about_rarest(log: Log) -> list[str]:
    weights = 1 / log._store.whole("propensities")
    if (share := weights.max() / weights.sum()) <= max(LARGEST_SHARE, 10 / log.rounds):
        return []
    return [
        f"Data row {log._store.whole('rows')[weights.argmax()]} has a propensity of "
        f"{1 / weights.max():.3g}, so this one round carries {share:.0%} of all the weight. Check "
        "it: whatever is weighted rests on it."
    ]


def _about_arms(log: Log) -> list[str]:
    warnings, pulls = [], np.bincount(log._store.whole("actions"))
    if rare := np.flatnonzero(pulls < MIN_PULLS).tolist():
        counts = ", ".join(f"arm {log.arms[arm]!r} has {pulls[arm]:.0f}" for arm in rare[:8])
        more = f", and {len(rare) - 8} more arms have under {MIN_PULLS}" * (len(rare) > 8)
        warnings.append(
            f"Too few rounds: {counts}{more}. Collect more, or correct the label if it is a slip."
        )
    if alike := twins(log.arms):
        warnings.append(f"The arms {listed(alike)} look like one name, and are kept apart.")
    # One of two arms cannot be the missing value, since nothing would be left to compare.
    if len(log.arms) > 2 and (marks := doubtful(log.arms)):
        warnings.append(
            f"{listed(marks)} is read as an arm, but may mark a missing action. If it does, empty "
            "those cells and use --skip-bad-rows. If it is a name, renaming it ends this warning."
        )
    return warnings


def _misfit(p: Float[np.ndarray, " n"]) -> tuple[float, float]:
    """A sum with mean 0 if one of two arms was drawn, with probability p; and its variance."""
    terms = (1 - p) * (2 * p - 1)
    return float(terms.sum()), float(terms @ (p * (2 * p - 1)))


def _about_reading(log: Log, readings: Float[np.ndarray, "3 2"]) -> list[str]:
    """Whether the column fits better as one arm's probability than as the played arm's."""
    # No term exceeds 1 in size, so with 1 added to the variance a few odd rows cannot decide.
    *as_one_arm, as_played = np.abs(readings[:, 0]) / np.sqrt(readings[:, 1] + 1)
    if not min(as_one_arm) < STANDARD_ERRORS < as_played:
        return []
    meant = int(np.argmin(as_one_arm))
    return [
        f"The propensities look like the probability of arm {log.arms[meant]!r}, not of the arm "
        f"that was played. If so, write 1 - p in the rows that played {log.arms[1 - meant]!r}."
    ]


def _about_totals(log: Log, moments: Float[np.ndarray, "3 arms"], scale: float) -> list[str]:
    """An arm's inverse propensities add up to the number of rounds in which it had a chance.

    So no set of arms can average more than the log's length, unless other rounds are missing. The
    sets tried are each arm, and all but each. For a fixed split that is the binomial test.
    """
    arms, rounds = len(log.arms), moments[0].sum()
    means = moments[1] / rounds
    # Of many arms, some go unplayed by chance, and the evidence must outweigh the choice of which.
    unplayed = max(means.sum() - arms, 0)
    total, squares = moments[1:].sum(axis=1) / [arms, arms**2]
    absent = evidence(total - rounds, squares - 2 * total + rounds)

    own = moments[1:] / [[scale], [scale**2]]
    sums = np.stack([own, own.sum(axis=1, keepdims=True) - own], axis=1)[:, : 1 + (arms > 2)]
    sizes = np.array([[1], [arms + round(unplayed) - 1]])[: sums.shape[1]]
    gains = sums[0] - sizes * rounds
    over = beyond_chance(gains, sums[1] - sizes * sums[0])
    if unplayed > 0.5 and absent > MIN_EVIDENCE + unplayed * np.log(arms + unplayed):
        sign = f"they imply {means.sum():.3g} arms, but the log has only {listed(log.arms)}"
    elif over.any():
        arm = means.argmin() if over[1:].any() else over[0].argmax()
        sign = f"arm {log.arms[arm]!r} was played {means[arm]:.3g} times as often as they imply"
    else:
        return []
    return [
        f"The propensities do not fit the arms played: {sign}. Part of the log may be missing. It "
        "must hold every round, each with the probability of the arm that was played in it."
        + ("" if log.unit_count else " If arms were drawn once for each unit, name it with --unit.")
    ]
