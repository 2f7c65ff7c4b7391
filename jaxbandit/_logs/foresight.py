"""Whether contexts or covariates foretell the arm better than the propensities allow."""

import math
from typing import Any

import numpy as np

from .evidence import MAX_RATIO, MIN_EVIDENCE, beyond_chance, draws, evidence, winnings
from .labels import listed
from .log import Log, changed, rounds_at
from .propensities import standardise
from .source import batch_length
from .store import sampled

SAMPLED_ROUNDS, STRETCHES = 20_000, 16

MAX_ARMS = 100


def about_foresight(log: Log) -> list[str]:
    """Bet on the arm that earlier rounds of like features played more than was to be expected.

    Whatever arm is picked beforehand, such a bet cannot expect to win: see `evidence.py`.
    """
    size = math.prod(log.shape) + len(log.covariate_labels)
    if not size or len(log.arms) > MAX_ARMS:
        return []
    drawn = np.arange(log.rounds)[draws(log)]
    sample = rounds_at(log, drawn[sampled(len(drawn), min(SAMPLED_ROUNDS, batch_length(size)))])
    standardise(features := sample.features)
    ratios = np.eye(len(log.arms))[sample.actions] / sample.propensities[:, None]
    ratios, slopes, won = np.minimum(ratios, MAX_RATIO), np.zeros((size, len(log.arms))), []
    for rows in np.array_split(np.arange(len(ratios)), STRETCHES):
        if slopes.any():
            won.append(ratios[rows, np.argmax(features[rows] @ slopes, axis=1)])
        slopes += features[rows].T @ (ratios[rows] - 1)
    if not won or evidence(*winnings(bets := np.concatenate(won))) <= MIN_EVIDENCE:
        return []
    return [
        "The contexts predict the arm better than the propensities allow: an arm guessed from them "
        f"was played {bets.mean():.2g} times as often as those imply. So the effects and policy "
        "values are wrong, though the matrices hold if the model does. "
        "Give each round the probability that its arm had at its own context, or use "
        'propensity="estimate". If the context holds the features of the item played, use '
        "shared=True."
    ]


def without_late_covariates(log: Log, scale: float) -> Log:
    """The log less the covariates that the arm has moved. Adjusting for one would hide its effect.

    For a covariate z from before the draw, 1{a} / propensity times the part of z above its mean
    cannot expect to exceed that part, whichever arm a is; and so for the part below. The
    propensities may be too small by the factor `scale`.
    """
    arms, count = len(log.arms), len(log.covariate_labels)
    if not count or arms < 2:
        return log
    drawn, (gains, variances) = draws(log), np.zeros((2, 2, count, arms))
    actions, covariates = log._rounds.actions[drawn], log._rounds.covariates
    weights = np.minimum(1 / log._rounds.propensities[drawn], MAX_RATIO * arms) / scale
    for side, place in np.ndindex(2, count):
        part = np.maximum((-1) ** side * covariates[drawn, place], 0)
        gains[side, place] = np.bincount(actions, weights * part, arms) - part.sum()
        variances[side, place] = np.bincount(actions, weights * (weights - 1) * part**2, arms)
    high, low = gains[0, :, :, None], gains[1, :, None, :]
    spread = variances[0, :, :, None] + variances[1, :, None, :]
    pairs = ~np.eye(arms, dtype=bool)
    late: Any = beyond_chance((high + low)[:, pairs], spread[:, pairs]).any(axis=1)
    if not late.any():
        return log
    log, encoding = changed(log, covariates=covariates[:, ~late]), log.covariate_encoding
    log.covariate_encoding = encoding.only(~late)
    log.notes.append(
        f"Left out of `covariates`: {listed(encoding.only(late).labels)}. Each differs between the "
        "arms by more than the propensities allow, so the arm has moved it, and adjusting for it "
        'would bias the effects. If it came first and swayed the choice, use propensity="estimate".'
    )
    return log
