"""Signs that the rounds are not in the order in which they were played."""

import numpy as np
from jaxtyping import Float, Int

from .evidence import MAX_RATIO, MIN_EVIDENCE, draws, evidence, winnings
from .log import Log, only

MIN_PULLS = 30

MAX_TURNS = 0.25
"""A sorted log's rewards fall, or rise, under this share as often as a shuffled log's would."""


def in_a_sound_order(log: Log) -> Log:
    """The log, shuffled and with a warning if it looks sorted."""
    if not (sign := _sorted_by(log)):
        return log
    mixed = np.random.default_rng(0).permutation(log.rounds)
    # A coarse time, such as the day, keeps the order in which the policy learnt.
    mended = only(log, np.lexsort([mixed, log._rounds.times]))
    if log._timed and not _sorted_by(mended):
        done = "those that have the same time are analysed in a random order"
        cure = "Give a finer `time`, if there is one"
    else:
        mended = only(log, np.argsort(mixed)) if log._timed else mended
        done = (
            "they are analysed in a random order, which is sound unless the policy or the rewards "
            "changed over time"
        )
        cure = (
            "Check `time`" if log._timed else "Give the order in which they were played with `time`"
        )
    unit = " If neighbouring rows come from one person or other unit, name it with `unit`."
    mended.warnings.append(
        f"The rows look sorted by {sign}. So {done}. {cure}." + unit * (not log.unit_count)
    )
    mended.shuffled = True
    return mended


def _sorted_by(log: Log) -> str | None:
    """What the log seems to be sorted by, throughout or in groups of rows, and the sign of it."""
    drawn = draws(log)
    same_arm, unlikely = _runs(
        log._rounds.actions[drawn], log._rounds.propensities[drawn], len(log.arms)
    )
    if same_arm > MIN_EVIDENCE:
        return "arm: rounds repeat the arm before them more often than their propensities allow"
    if unlikely > MIN_EVIDENCE:
        return "propensity: unlikely choices follow each other more often than they can"
    if _rewards_sorted(log):
        return "reward: from one round to the next it hardly ever turns back"
    return None


def _runs(
    actions: Int[np.ndarray, " n"], propensities: Float[np.ndarray, " n"], arms: int
) -> tuple[float, float]:
    """The evidence from two bets: on the last arm, and on one unlikely choice after another.

    What a bet would win in a random order is taken off, since wrong propensities win that too.
    """

    def beyond(ratios: np.ndarray, in_any_order: np.ndarray) -> float:
        gain, squares = winnings(ratios)
        return float(evidence(gain - max(in_any_order.sum(), 0), squares))

    pulls = np.bincount(actions, minlength=arms)
    weights, common = np.minimum(1 / propensities, MAX_RATIO * arms), pulls >= MIN_PULLS
    again = pulls[actions] / len(actions) * np.minimum(weights, MAX_RATIO) - 1
    # Over K arms, 1 / propensity has mean at most K.
    ratios = common[actions] * weights / max(common.sum(), 1)
    staked = ratios[:-1] > 1
    return (
        beyond((actions[1:] == actions[:-1]) * weights[1:], again[1:]),
        beyond(ratios[1:][staked], staked * winnings(ratios)[0] / len(actions)),
    )


def _rewards_sorted(log: Log) -> bool:
    rewards, units = log._rounds.rewards, log._rounds.units
    steps = np.diff(rewards)
    if log.unit_count:  # A unit may well give one reward over and over.
        steps = steps[(steps != 0) | (np.diff(units) != 0)]
    shares = np.unique(rewards, return_counts=True)[1] / log.rounds
    expected = len(steps) * (1 - shares @ shares) / 2
    turns = min(np.sum(steps > 0), np.sum(steps < 0))
    return bool(expected >= MIN_PULLS and turns < MAX_TURNS * expected)
