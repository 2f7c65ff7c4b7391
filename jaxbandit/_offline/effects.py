"""Each arm's average effect, which comes from the design; and who the fit says gains from it."""

from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from .._core.status import NO_INTERVAL, has
from .._core.threads import one_blas_thread
from .._inference.estimate import Estimate, stacked
from .._inference.joint import JointFit
from .._links import IDENTITY
from .._logs.labels import Label
from .._logs.log import Log, rounds_at
from .._logs.store import sampled
from .rounds import with_constant
from .value import Trial

PERIODS, PULLS_IN_A_PERIOD = 10, 100
"""The effects over time have at most so many periods, with so many rounds for each arm."""

SAMPLED_ROUNDS, SAMPLED_NUMBERS = 2000, 2**22
"""How much of the log the allocation is worked out on."""

MIN_SHARE = 0.01
"""A smaller group of rounds is neither reported nor described."""

TELLING = 4.5
"""Standard errors by which a group must differ from the other rounds for that to describe it."""


class Effect(NamedTuple):
    """The lead of always playing an arm over always playing the baseline."""

    reward: Estimate
    score: Estimate
    """The difference of the two mean rewards' scores, on the link's scale."""
    over_time: Estimate | None
    ends: Int[np.ndarray, " periods"]
    warnings: list[str]


class Share(NamedTuple):
    """The rounds for which the fit finds one arm best."""

    arm: Label
    share: float
    clear_share: float
    """Of all rounds, those in which it is best and its lead over the runner-up excludes 0."""
    high: list[str]
    """The entries and covariates that are most unusually high in those rounds."""
    low: list[str]


def effect(trial: Trial, arm: str, baseline: str, arms: int = 0) -> Effect:
    """The lead of one of a trial's policies over another, in the whole log and in its periods."""
    log, whole = trial.log, trial.compare(arm, baseline)
    count = min(PERIODS, log.rounds // (PULLS_IN_A_PERIOD * (arms or len(log.arms))))
    edges = np.arange(count + 1) * log.rounds // max(count, 1)
    periods = pairwise(edges.tolist()) if count > 1 and not log.shuffled else ()
    course = [whole.during(*ends).doubly_robust() for ends in periods]
    return Effect(
        whole.doubly_robust(),
        whole.on_link_scale(),
        stacked(course) if course else None,
        edges[1:],
        [message for _, message in whole.findings],
    )


@one_blas_thread()
def allocation(log: Log, fit: JointFit, sign: int, level: float) -> list[Share]:
    """Who should get which arm, on a sample of the rounds. `sign` is -1 if rewards are costs."""
    usable = np.flatnonzero(~has(fit.status, NO_INTERVAL))
    if len(usable) < 2:
        return []
    size = min(SAMPLED_ROUNDS, SAMPLED_NUMBERS // max(np.prod(log.shape), 1))
    sample = rounds_at(log, sampled(log.rounds, int(size)))
    contexts, covariates = sample.contexts, with_constant(sample.covariates)
    scores = np.asarray(fit.scores(np.arange(len(log.arms)), contexts, covariates)).T
    pairs = usable[np.argsort(-sign * scores[:, usable], axis=1)[:, :2]]
    clear = np.zeros(len(pairs), bool)
    for pair in np.unique(pairs, axis=0):
        rounds = np.flatnonzero(np.all(pairs == pair, axis=1))
        lead = fit.prediction(pair, contexts[rounds], covariates[rounds], IDENTITY)
        clear[rounds] = np.asarray(lead.p_value()) < 1 - level

    names = [f"({', '.join(map(str, x))})" for x in product(*log.labels.values())]
    names += map(str, log.covariate_labels)
    groups, traits = {log.arms[arm]: pairs[:, 0] == arm for arm in usable}, sample.features
    shares = [
        Share(arm, group.mean(), np.mean(group & clear), *_telling(traits, group, names))
        for arm, group in groups.items()
        if group.mean() >= MIN_SHARE
    ]
    return sorted(shares, key=lambda found: -found.share)


def _telling(
    traits: np.ndarray, group: np.ndarray, names: list[str]
) -> tuple[list[str], list[str]]:
    """Of the three traits that best tell a group from the rest, the high ones and the low ones."""
    if 1 - group.mean() < MIN_SHARE:
        return [], []
    centred, member = traits - traits.mean(axis=0), group - group.mean()
    sizes = np.linalg.norm(centred, axis=0) * member.std()
    scores = member @ centred / np.where(sizes > 0, sizes, np.inf)
    best = np.argsort(-np.abs(scores))[:3]
    high, low = ([names[i] for i in best if side * scores[i] > TELLING] for side in (1, -1))
    return high, low
