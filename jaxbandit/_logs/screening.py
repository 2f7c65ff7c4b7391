"""Signs that a log, though it can be read, is not what it claims to be."""

import numpy as np
from jaxtyping import Float

from .evidence import MAX_RATIO, MIN_EVIDENCE, assigned_by_unit, draws, evidence
from .foresight import about_foresight
from .labels import doubtful, listed, twins
from .log import RARE_ARMS, Log, batches
from .ordering import MIN_PULLS, mend_order
from .repeats import about_repeats

STANDARD_ERRORS = 4.5
"""How far beyond chance a sign must be."""

LARGEST_SHARE = 0.1
"""Of all the weight, that one round may carry."""


def screen(log: Log) -> None:
    """Add the warnings that the log gives cause for, and shuffle it if its order is ruled out."""
    arms, by_unit = len(log.arms), assigned_by_unit(log)
    moments, readings = np.zeros((3, arms)), np.zeros((3, 2))
    for batch in draws(log, by_unit):
        actions, propensities = batch.actions, batch.propensities
        weights = np.minimum(1 / propensities, MAX_RATIO * arms)
        moments += [np.bincount(actions, power, arms) for power in (None, weights, weights**2)]
        if arms == 2:
            flipped = np.where(actions == 0, propensities, 1 - propensities)
            readings += [_misfit(reading) for reading in (flipped, 1 - flipped, propensities)]
    pulls, total, certain, rarest = np.zeros(arms), 0.0, 0, (np.inf, 0)
    for rows, actions, _, propensities, *_ in batches(log, contexts=False):
        pulls += np.bincount(actions, minlength=arms)
        total, certain = total + np.sum(1 / propensities), certain + np.sum(propensities == 1)
        rarest = min(rarest, (propensities.min(), rows[propensities.argmin()]))

    misfit = []
    if certain == log.rounds:
        misfit = [
            "Every propensity is 1: the log says that no arm was chosen at random, so nothing in "
            "it shows what another arm would have given. Give the probabilities with which the "
            "arms were drawn."
        ]
    elif not log.propensities_estimated:
        misfit = _about_reading(log, readings) or _about_totals(log, moments)
    log.warnings += _about_arms(log, pulls) + misfit
    if (share := 1 / rarest[0] / total) > max(LARGEST_SHARE, 10 / log.rounds):
        log.warnings.append(
            f"Data row {rarest[1]} has a propensity of {rarest[0]:.3g}, so this one round carries "
            f"{share:.0%} of all the weight. Check it: whatever is weighted rests on it."
        )
    log.warnings += mend_order(log, moments[0], by_unit)
    if not (misfit or log.propensities_estimated):
        log.warnings += (foretold := about_foresight(log, by_unit))
        log._misreported = bool(foretold)
    log._misreported |= bool(misfit)
    if not log.unit_count:
        log.warnings += about_repeats(log, trusted=not (misfit or log.propensities_estimated))


def _about_arms(log: Log, pulls: Float[np.ndarray, " arms"]) -> list[str]:
    warnings = []
    if rare := np.flatnonzero(pulls < MIN_PULLS).tolist():
        counts = ", ".join(f"arm {log.arms[arm]!r} has {pulls[arm]:.0f}" for arm in rare[:8])
        more = f", and {len(rare) - 8} more arms have under {MIN_PULLS}" * (len(rare) > 8)
        warnings.append(
            f"{RARE_ARMS}{counts}{more}. Collect more, or correct the label if it is a slip."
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


def _about_totals(log: Log, moments: Float[np.ndarray, "3 arms"]) -> list[str]:
    """An arm's inverse propensities add up to the number of rounds in which it had a chance.

    So no set of arms can average more than the log's length, unless other rounds are missing.
    """
    arms, rounds = len(log.arms), moments[0].sum()
    means = moments[1] / rounds
    # Of many arms, some go unplayed by chance, and the evidence must outweigh the choice of which.
    unplayed = max(means.sum() - arms, 0)
    needed = MIN_EVIDENCE + unplayed * np.log(arms + unplayed)

    def excess(chosen: np.ndarray) -> np.ndarray:
        count = chosen.sum()
        total, squares = moments[1:, chosen].sum(axis=1) / [count, count**2]
        return evidence(total - rounds, squares - 2 * total + rounds)

    every, least = np.arange(arms), means.argmin()
    over = [arm for arm in np.flatnonzero(means > 1.05) if excess(every == arm) > MIN_EVIDENCE]
    others = np.delete(means, least)
    if unplayed > 0.5 and excess(every >= 0) > needed:
        sign = f"they imply {means.sum():.3g} arms, but the log has only {listed(log.arms)}"
    elif arms > 2 and means[least] < 0.9 * others.mean() and excess(every != least) > needed:
        ratio = means[least] / others.mean()
        sign = f"arm {log.arms[least]!r} was played {ratio:.2g} times as often as they imply"
    elif over:
        ratio = means[over[0]]
        sign = f"arm {log.arms[over[0]]!r} was played {ratio:.3g} times as often as they imply"
    else:
        return []
    return [
        f"The propensities do not fit the arms played: {sign}. Part of the log may be missing. It "
        "must hold every round, each with the probability of the arm that was played in it."
        + ("" if log.unit_count else " If arms were drawn once for each unit, name it with --unit.")
    ]
