"""Rows that repeat each other, which standard errors for independent rounds would count twice."""

import numpy as np
from jaxtyping import Float, Int

from .evidence import MIN_EVIDENCE, evidence, winnings
from .log import Log, changed, only

MAX_FINGERPRINTED = 16
"""Of a context's entries, evenly spread. That many tell all but the sparsest contexts apart."""

MIN_DISTINCT = 25
"""So many rows all come an even number of times by chance once in 30 million logs."""


def fingerprints(
    entries: Float[np.ndarray, "n entries"], others: list[Float[np.ndarray, " n"]]
) -> Float[np.ndarray, " n"]:
    """One number for each round, which rounds with the same features share."""
    picked = entries[:, :: entries.shape[1] // MAX_FINGERPRINTED + 1]
    total = np.zeros(len(entries))
    for number, column in enumerate([*picked.T, *others]):
        total += np.exp(np.sin(number + 1.0)) * np.where(np.isnan(column), np.pi, column)
    return total


def without_repeats(log: Log, shared: bool) -> Log:
    """The log less its copies of rows, or with the rows that keep one draw of the arm as units.

    With `shared`, features include the played arm's, so those that are alike have the same arm.
    """
    rows, actions, rewards, propensities = log._rounds[:4]
    features = log._rounds.fingerprints
    order = np.lexsort([rewards, actions, features])
    changes = np.any([np.diff(part[order]) != 0 for part in (features, actions, rewards)], axis=0)
    starts = np.flatnonzero(np.r_[True, changes])
    counts = np.diff(starts, append=log.rounds)
    times = np.ones(len(log.arms), int)
    for arm in range(len(log.arms)) if counts.max() > 1 else ():
        own = counts[actions[order[starts]] == arm]
        times[arm] = np.gcd.reduce(own) if len(own) >= MIN_DISTINCT else 1
    earlier_copies = np.arange(log.rounds) - np.repeat(starts, counts)
    copies = earlier_copies >= np.repeat(counts, counts) // times[actions[order]]
    if not (copies.any() or shared) and _keep_their_arm(features, actions, propensities):
        distinct, units = np.unique(features, return_inverse=True)
        if len(distinct) < len(starts):
            log = changed(log, units=units.astype(np.int32))
            log.notes.append(
                "Rows with the same features keep their arm, as one person's would. So they are "
                f"taken as {log.unit_count:,} units. To name the units yourself, give `unit`."
            )
            return log
        copies = earlier_copies > 0
    if not copies.any():
        return log
    left_out = np.append(log._left_out, rows[order[copies]])
    log = only(log, np.sort(order[~copies]))
    log._left_out = left_out
    log.notes.append(
        f"{copies.sum():,} rows repeat earlier ones, far more than chance allows, and are left out "
        "as copies." + " If each line is one cell of a context, use `long`." * (not min(log.shape))
    )
    return log


def _keep_their_arm(
    features: Float[np.ndarray, " n"],
    actions: Int[np.ndarray, " n"],
    propensities: Float[np.ndarray, " n"],
) -> bool:
    """Features may repeat by chance, but then the arm is drawn afresh."""
    order = np.lexsort([np.random.default_rng(0).permutation(len(features)), features])
    again = np.diff(features[order]) == 0
    one, other = order[:-1][again], order[1:][again]
    same_arm = actions[one] == actions[other]
    if again.all() or evidence(*winnings(same_arm / propensities[other])) <= MIN_EVIDENCE:
        return False
    # With few kinds of features, wrong propensities would look the same.
    return bool(same_arm.mean() > 0.98 or again.mean() < 0.75)
