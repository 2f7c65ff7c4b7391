"""Signs that the rounds are not in the order in which they were played."""

import numpy as np
from jaxtyping import Float

from .evidence import MAX_RATIO, MIN_EVIDENCE, draws, evidence, winnings
from .log import Log, analyse_in_order, batches
from .source import batch_length

MIN_PULLS = 30

MAX_TURNS = 0.25
"""A sorted log's rewards fall, or rise, under this share as often as a shuffled log's would."""


def mend_order(log: Log, pulls: Float[np.ndarray, " arms"], by_unit: bool) -> list[str]:
    """Shuffle a log that looks sorted, and say so. `pulls` counts each arm's draws."""
    if not (sign := _sorted_by(log, pulls, by_unit)):
        return []
    unit = " If neighbouring rows come from one person or other unit, name it with --unit."
    unit, timed = "" if log.unit_count else unit, "times" in log._store.fields
    if timed:
        # A coarse time, such as the day, keeps the order in which the policy learnt.
        _shuffle(log, log._store.whole("times"))
        if not _sorted_by(log, pulls, by_unit):
            return [
                f"The rows look sorted by {sign}. So those that have the same time are analysed "
                f"in a random order. Give a finer --time, if there is one.{unit}"
            ]
    _shuffle(log, np.zeros(log.rounds))
    cure = "Check --time" if timed else "Give the order in which they were played with --time"
    return [
        f"The rows look sorted by {sign}. So they are analysed in a random order, which is sound "
        f"unless the policy or the rewards changed over time. {cure}.{unit}"
    ]


def _sorted_by(log: Log, pulls: Float[np.ndarray, " arms"], by_unit: bool) -> str | None:
    """What the log seems to be sorted by, throughout or in groups of rows, and the sign of it."""
    same_arm, unlikely = _runs(log, pulls, by_unit)
    if same_arm > MIN_EVIDENCE:
        return "arm: rounds repeat the arm before them more often than their propensities allow"
    if unlikely > MIN_EVIDENCE:
        return "propensity: unlikely choices follow each other more often than they can"
    if _rewards_sorted(log):
        return "reward: from one round to the next it hardly ever turns back"
    return None


def _runs(log: Log, pulls: Float[np.ndarray, " arms"], by_unit: bool) -> Float[np.ndarray, " 2"]:
    """The evidence from two bets: on the last arm, and on one unlikely choice after another.

    What a bet would win in a random order is taken off, since wrong propensities win that too.
    """
    shares, common = pulls / pulls.sum(), pulls >= MIN_PULLS
    won, in_any_order = np.zeros((2, 2)), np.zeros(2)
    stakes = 0
    for batch in draws(log, by_unit):
        actions, weights = batch.actions, np.minimum(1 / batch.propensities, MAX_RATIO * len(pulls))
        won[0] += winnings((actions[1:] == actions[:-1]) * weights[1:])
        in_any_order[0] += np.sum(shares[actions[1:]] * np.minimum(weights[1:], MAX_RATIO) - 1)
        # Over K arms, 1 / propensity has mean at most K.
        ratios = common[actions] * weights / max(common.sum(), 1)
        won[1] += winnings(ratios[1:][ratios[:-1] > 1])
        stakes += np.sum(ratios[:-1] > 1)
        in_any_order[1] += winnings(ratios)[0] / pulls.sum()
    in_any_order[1] *= stakes
    return evidence(won[:, 0] - np.maximum(in_any_order, 0), won[:, 1])


def _rewards_sorted(log: Log) -> bool:
    rises = falls = pairs = 0
    for batch in batches(log, contexts=False):
        steps = np.diff(batch.rewards)
        if log.unit_count:
            # A unit may well give one reward over and over.
            steps = steps[(steps != 0) | (np.diff(batch.units) != 0)]
        rises, falls = rises + np.sum(steps > 0), falls + np.sum(steps < 0)
        pairs += len(steps)
    sample = log._store.sample(batch_length(0), ["rewards"])["rewards"]
    shares = np.unique(sample, return_counts=True)[1] / len(sample)
    expected = pairs * (1 - shares @ shares) / 2
    return bool(expected >= MIN_PULLS and min(rises, falls) < MAX_TURNS * expected)


def _shuffle(log: Log, groups: Float[np.ndarray, " rounds"]) -> None:
    """A fixed pseudo-random order within each group."""
    analyse_in_order(log, np.lexsort([np.random.default_rng(0).permutation(log.rounds), groups]))
    log.shuffled = True
