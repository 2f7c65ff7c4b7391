"""Whether contexts or covariates foretell the arm better than the propensities allow."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from .evidence import MAX_RATIO, MIN_EVIDENCE, beyond_chance, draws, evidence, winnings
from .labels import listed
from .log import CONTEXT_FIELDS, Log, contexts_in, only
from .source import batch_length

SAMPLED_ROUNDS, STRETCHES = 20_000, 16

MAX_ARMS = 100


def about_foresight(log: Log, by_unit: bool) -> list[str]:
    """Bet on the arm that earlier rounds of like features played more than was to be expected.

    Whatever arm is picked beforehand, such a bet cannot expect to win: see `evidence.py`.
    """
    store, size = log._store, math.prod(log.shape) + len(log.covariate_labels)
    if not size or len(log.arms) > MAX_ARMS:
        return []
    rounds: Any = range(log.rounds)
    if by_unit:
        rounds = np.sort(np.unique(store.whole("units"), return_index=True)[1])
    stride = -(-len(rounds) // min(SAMPLED_ROUNDS, batch_length(size)))
    names = "rows", "actions", "propensities", "covariates", *CONTEXT_FIELDS
    sample = store.take(
        np.array(rounds[::stride]), [name for name in names if name in store.fields]
    )
    count, actions = len(sample["rows"]), sample["actions"]
    features = np.column_stack(
        [contexts_in(sample).reshape(count, -1), sample.get("covariates", np.zeros((count, 0)))]
    )
    # Subtracting its mean may not leave a constant column at exactly 0.
    features = np.subtract(features, features[0], dtype=float)
    features -= features.mean(axis=0)
    features /= np.where(np.any(features, axis=0), features.std(axis=0), 1)
    ratios = np.eye(len(log.arms))[actions] / sample["propensities"][:, None]
    ratios, slopes, won = np.minimum(ratios, MAX_RATIO), np.zeros((size, len(log.arms))), []
    for rows in np.array_split(np.arange(count), STRETCHES):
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
        "--propensity estimate. If the context holds the played item's features, use --shared."
    ]


def without_late_covariates(log: Log, by_unit: bool, scale: float) -> Log:
    """The log less the covariates that the arm has moved. Adjusting for one would hide its effect.

    For a covariate z from before the draw, 1{a} / propensity times the part of z above its mean
    cannot expect to exceed that part, whichever arm a is; and so for the part below. The
    propensities may be too small by the factor `scale`.
    """
    arms, count = len(log.arms), len(log.covariate_labels)
    if not count or arms < 2:
        return log
    gains, variances = np.zeros((2, 2, count, arms))
    for batch in draws(log, by_unit):
        weights = np.minimum(1 / batch.propensities, MAX_RATIO * arms) / scale
        for side, parts in enumerate(np.maximum([batch.covariates.T, -batch.covariates.T], 0)):
            for place, part in enumerate(parts):
                ratios = weights * part
                gains[side, place] += np.bincount(batch.actions, ratios, arms) - part.sum()
                variances[side, place] += np.bincount(batch.actions, ratios * (ratios - part), arms)
    high, low = gains[0, :, :, None], gains[1, :, None, :]
    spread = variances[0, :, :, None] + variances[1, :, None, :]
    pairs = ~np.eye(arms, dtype=bool)
    late = beyond_chance((high + low)[:, pairs], spread[:, pairs]).any(axis=1)
    if not late.any():
        return log
    log, old = only(log, np.arange(log.rounds)), log.covariate_encoding
    for chunk, fields in enumerate(log._store.read("covariates")):
        log._store.update(chunk, covariates=fields["covariates"][:, ~late])
    labels, kept = np.array(old.labels, object), ~late
    log.covariate_encoding = replace(
        old,
        labels=labels[kept].tolist(),
        **{name: getattr(old, name)[kept] for name in ("sources", "levels", "centre")},
    )
    log.notes.append(
        f"Left out of --covariates: {listed(labels[late].tolist())}. Each differs between the arms "
        "by more than the propensities allow, so the arm has moved it, and adjusting for it would "
        "bias the effects. If it came first and swayed the choice, use --propensity estimate."
    )
    return log
