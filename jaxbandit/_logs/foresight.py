"""Whether the contexts foretell the arm better than the propensities allow."""

import math
from typing import Any

import numpy as np

from .evidence import MAX_RATIO, MIN_EVIDENCE, evidence, winnings
from .log import CONTEXT_FIELDS, FORETOLD, Log, contexts_in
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
        f"{FORETOLD}: an arm guessed from them was played {bets.mean():.2g} times as often as "
        "those imply. So the policy values are wrong, though the matrices hold if the model does. "
        "Give each round the probability that its arm had at its own context, or use "
        "--propensity estimate. If the context holds the played item's features, use --shared."
    ]
