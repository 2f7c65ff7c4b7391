"""Signs that rows repeat each other, which standard errors for independent rounds ignore."""

import numpy as np
from jaxtyping import Float

from .evidence import MIN_EVIDENCE, evidence, winnings
from .log import SAME_ARMS, Log
from .source import batch_length

MAX_FINGERPRINTED = 16
"""Of a context's entries, evenly spread. That many tell all but the sparsest contexts apart."""

MIN_DISTINCT = 25
"""So many rows all come an even number of times by chance once in 30 million logs."""


def fingerprints(
    entries: Float[np.ndarray, "n entries"], *others: Float[np.ndarray, "n _"]
) -> Float[np.ndarray, " n"]:
    """One number for each round, which rounds with the same features share."""
    picked = entries[:, :: entries.shape[1] // MAX_FINGERPRINTED + 1]
    total = np.zeros(len(entries))
    for number, column in enumerate(c for part in (picked, *others) for c in part.T):
        total += np.exp(np.sin(number + 1.0)) * np.where(np.isnan(column), np.pi, column)
    return total


def about_repeats(log: Log, trusted: bool) -> list[str]:
    """`trusted` says whether the propensities can be relied on."""
    features, actions, rewards, propensities = _sample(log)
    order = np.argsort(features, kind="stable")
    again = features[order[1:]] == features[order[:-1]]
    earlier, later = order[:-1][again], order[1:][again]
    if not len(later):
        return []
    _, counts = np.unique(np.column_stack([features, actions, rewards]), axis=0, return_counts=True)
    times = np.gcd.reduce(counts)
    # Features may repeat by chance, but then the arm is drawn afresh.
    same_arm = actions[earlier] == actions[later]
    copied = evidence(*winnings(same_arm / propensities[later])) > MIN_EVIDENCE
    if len(counts) >= MIN_DISTINCT and times > 1:
        sign = f"Rows repeat: each comes {times} times, or a multiple of that"
    elif copied and np.ptp(features) and (trusted or same_arm.mean() > 0.98):
        sign = f"{SAME_ARMS} have the same arm more often than chance allows"
    else:
        return []
    long = "" if min(log.shape) else " If each line holds one cell of a context, use --long."
    return [
        f"{sign}. Counted as separate rounds, they make standard errors too small. "
        f"Remove the copies, or name the column of the person or other unit with --unit.{long}"
    ]


def _sample(log: Log) -> list[np.ndarray]:
    """Rounds are sampled by their fingerprints, so that a round's copies come with it."""
    names, room = ("fingerprints", "actions", "rewards", "propensities"), batch_length(0)
    stride, parts = 1 if log.rounds <= room else 2 * log.rounds // room, []
    for fields in log._store.read(*names):
        chosen = np.flatnonzero((fields["fingerprints"].view(np.uint64) >> 8) % stride == 0)[:room]
        parts.append([fields[name][chosen] for name in names])
        room -= len(chosen)
    return [np.concatenate(part) for part in zip(*parts, strict=True)]
