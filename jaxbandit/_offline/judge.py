"""Every reason to doubt a log's fit, in words. A reason that concerns many arms is said once."""

from collections.abc import Iterator
from itertools import compress, product

import numpy as np
from numpy.typing import ArrayLike

from .._core.status import MESSAGES, Status, causes, flag, has, with_cure
from .._inference.estimate import Estimate
from .._likelihood.frame import Layout
from .._links import IDENTITY
from .._logs.labels import Label, listed
from .._logs.log import Log
from .._logs.screening import explained
from .._numerics.linalg import divide
from .._numerics.sides import capped
from .._numerics.trend import suitable_half_life, to_one_digit
from .asked import OfLog
from .effects import Effect
from .fitted import Fitted, Request, Stated, Word
from .glm.pilot import MAX_PARAMETERS
from .means import MIN_UNITS
from .timeline import Timeline

MIN_GAIN = 0.05
"""A rank that shortens the intervals by less is not worth suggesting."""

TOLD_IN_FULL = Status.DRIFT | Status.DEPENDENT_ROUNDS | Status.NOT_LINEAR
"""Findings that have a warning of their own, with what was seen."""

OF_ANY_METHOD = Status.NO_INFORMATION | Status.FEW_OBSERVATIONS | Status.NOT_IDENTIFIED
LIKELIHOOD = ("glm", "gram")


def about_ranks(asked: OfLog, fitted: Fitted, method: str, source: str) -> list[str]:
    """What was assumed of the rank, and what stating one would gain."""
    if not min(asked.model.shape):
        return []
    if asked.word == "soft":
        return [
            "Soft rank: what lies beyond it is shrunk, and not cut off. The entries' intervals "
            "then cover on average, and not each alone."
        ]
    if asked.word is None and method != "paper":
        return [_what_a_rank_would_gain(asked)]
    reasons = [
        f"Rank {asked.word}, {source}."
        if isinstance(asked.word, Stated)
        else "Each arm's rank is the lowest that leaves only noise, and is taken as if known."
    ]
    evidence = fitted.checks.evidence
    kept = np.nan_to_num(np.array(evidence.share, float)) * (method != "paper") > 0
    refuted = has(evidence.status, Status.RANK_TOO_LOW)
    return reasons + _said_of(asked.arms, {_REFUTED: kept & refuted, _NEAR_NOISE: kept & ~refuted})


def about_constants(log: Log, fitted: Fitted) -> list[str]:
    """Entries that have one value other than 0, as the product of two leading 1s has."""
    entries = compress(product(*log.labels.values()), fitted.checks.constant.all(axis=0).flat)
    if not (named := listed(entries)):
        return []
    return [f"Entry {named} never varies, so only a rank can tell it from the intercept."]


def about_half_life(half_life: float, word: Word) -> str:
    rank = "is shrunk towards a low rank" if word == "soft" else "is not assumed to have a low rank"
    return (
        f"A round's weight halves every {half_life:,g} rounds, and the answers are about the "
        f"average under those weights. An average of matrices {rank}."
    )


def _what_a_rank_would_gain(asked: OfLog) -> str:
    arms, rank = np.arange(len(asked.arms))[:, None], np.max(asked.low.ranks, axis=0).tolist()
    plain, low = (
        np.array([fit.entry_variances(arm) for arm in arms]) for fit in (asked.fit, asked.low)
    )
    first, known = "No rank was stated, so the entries assume none.", np.isfinite(low) & (low > 0)
    gain = 1 - np.median(divide(low[known], plain[known])) ** 0.5 if known.any() else 0
    if gain < MIN_GAIN:
        return f"{first} At the rank that the data bear, their intervals would be hardly shorter."
    then = "exist" if gain == 1 else f"be about {gain:.0%} shorter"
    said = rank if np.all(asked.low.ranks == rank) else '"auto"'
    return (
        f"{first} The data would bear rank {rank}. If you know that nothing weaker lies beyond it, "
        f"say so with rank={said}, and their intervals will {then}."
    )


def judge(request: Request, method: str, fitted: Fitted, entries: Estimate) -> list[str]:
    """The warnings about a fit."""
    log, (_, separated, units, _, constant) = request.log, fitted.checks
    statuses = np.where(constant.all(axis=0), 0, entries.status)
    if log._visits:  # Nobody chose these names, and a pair that never met only lacks an interval.
        statuses &= ~int(Status.NOT_IDENTIFIED)
    statuses = np.bitwise_or.reduce(statuses.reshape(len(statuses), -1), 1) | fitted.joint.status
    flat = np.array([np.ptp(arm.rewards) == 0 and len(arm.rewards) > 1 for arm in request.rounds])
    doubts = {_NEVER_VARIES: flat, _SEPARATED: separated, _FEW_UNITS: units < MIN_UNITS}
    # Those name the cause better than the status that they bring with them.
    statuses &= ~flag(Status.NO_INFORMATION, flat)
    statuses &= ~flag(Status.FEW_OBSERVATIONS, separated | (units < MIN_UNITS))
    statuses &= ~flag(Status.DEPENDENT_ROUNDS, fitted.timeline.correlation != 0)
    statuses &= ~int(TOLD_IN_FULL if method in LIKELIHOOD else Status.DRIFT)
    told, other = explained(log), None if method in LIKELIHOOD else _use_glm(request)
    doubts = {message: arms & (told != ~0) for message, arms in doubts.items()}
    doubts |= {
        _message(finding, other): has(causes(statuses) & ~told, finding) for finding in Status
    }
    return [
        *_about_misfit(request, fitted),
        *_about_drift(log, fitted, method),
        *_about_neighbours(log, fitted.timeline, other),
        *[_BIASED] * (method == "streaming" and fitted.weight_power != 1),
        *_said_of(log.arms, {f"Arm {{}}. {message}": arms for message, arms in doubts.items()}),
    ]


def _said_of(labels: list[Label], findings: dict[str, np.ndarray]) -> list[str]:
    """Each finding that concerns some arms, with their labels in place of its braces."""
    return [x.replace("{}", _named(labels, arms), 1) for x, arms in findings.items() if arms.any()]


def _named(labels: list[Label], chosen: ArrayLike) -> str:
    return listed(labels[place] for place in np.flatnonzero(chosen))


def about_covariates(log: Log, fitted: Fitted, covariates: Estimate) -> Iterator[str]:
    """The warnings about coefficients that too little of the log bears on."""
    absent = has(covariates.status, Status.NOT_IDENTIFIED)
    for found, message in ((absent, _ABSENT), (fitted.checks.thin_covariates & ~absent, _THIN)):
        if (found := found & (explained(log) != ~0)[:, None]).any():
            labels = _named(log.covariate_labels, found.any(axis=0))
            yield f"Arm {_named(log.arms, found.any(axis=1))}, covariate {labels}. {message}"


def better_link(request: Request) -> str | None:
    """Advice, if the rewards are 0 or 1, or counts, and the link is the identity."""
    rewards = request.log._rounds.rewards
    if (
        request.link is not IDENTITY
        or rewards.min() < 0
        or np.any(rewards % 1)
        or not np.ptp(rewards)
    ):
        return None
    kind, link = ("0 or 1", "logit") if rewards.max() == 1 else ("counts", "log")
    return f'The rewards are {kind}, for which link="{link}" usually fits better.'


def about_effects(log: Log, effects: dict[Label, Effect]) -> list[str]:
    """One warning for all the effects that are in doubt. Other policies' values have their own."""
    told = dict(zip(log.arms, explained(log), strict=True))
    baseline = next(arm for arm in log.arms if arm not in effects)
    doubted = {
        arm: effect.warnings[0]
        for arm, effect in effects.items()
        if effect.warnings and effect.reward.status & ~(told[arm] | told[baseline])
    }
    if not doubted:
        return []
    first = next(iter(doubted))
    return [f"Effects in doubt: arm {listed(doubted)}. For {first!r}: {doubted[first]}"]


_REFUTED = "The data refute that rank for arm {}, so its intervals assume none."
_NEAR_NOISE = (
    "The weakest direction of arm {} is near the noise, so its intervals lean less on the rank, "
    "and are longer. If a lower rank is known, state that."
)
_NEVER_VARIES = (
    "Its rewards never vary, as when an arm has no successes, so it gets no interval. "
    "Collect more rounds, or pool it with another arm."
)
_SEPARATED = (
    "Separation: the context or a covariate predicts some rewards without error. The estimates are "
    "finite only because their bias is reduced, and their intervals are too short. Pool rare "
    "levels, drop the column that gives the reward away, or collect more rounds."
)
_ABSENT = (
    "A level never occurs in the arm's rounds, or the covariate follows there from the others or "
    "the context. So it has no interval. Pool rare levels."
)
_THIN = (
    "The coefficient rests on a handful of rounds, units or events, so its interval may be too "
    "short. Pool rare levels."
)
_FEW_UNITS = (
    f"Few units: its rounds are worth under {MIN_UNITS} units of equal size, so its standard "
    "errors are themselves uncertain, and the test of its rank has little power. Collect more."
)
_BIASED = (
    "With a weight power under 1 the streaming method is biased under most logging policies. "
    "Leave it at 1."
)


def _use_glm(request: Request) -> str:
    """The cure for whatever `streaming` and `paper` assume."""
    shape, rank = request.log.shape, request.rank if isinstance(request.rank, Stated) else 1
    if Layout(shape, capped(rank, shape), 0).size < MAX_PARAMETERS:
        return 'Use method="glm", which allows for that.'
    return "Give a lower rank, or pool some rows or columns, until method glm has room."


def _message(finding: Status, other_method: str | None) -> str:
    """A finding's cause, with a cure that the user of `analyze` has, and has not tried."""
    if finding == Status.SKIPPED_ROUNDS:
        return with_cure(finding, "If they are not missing at random, they bias the estimate.")
    if other_method and finding not in OF_ANY_METHOD:
        return with_cure(finding, other_method)
    if finding == Status.NOT_CONVERGED:
        return "The search for the best fit did not settle. Simplify the model, or collect more."
    return MESSAGES[finding]


def _about_misfit(request: Request, fitted: Fitted) -> Iterator[str]:
    scale = "" if request.link is IDENTITY else f" on the {request.link.name} scale"
    if not fitted.curved.any():
        return
    arms = _named(request.log.arms, fitted.curved)
    found = f"the reward is not linear in the context{scale} for arm {arms}"
    estimand = (
        "So each round is weighted by 1 / propensity, and the estimates are not of a true matrix: "
        "they are of the best linear fit to the arm's expected reward, over all the "
        "contexts, whichever arms were played."
        if fitted.weight_power == 1
        else f"With weight power {fitted.weight_power:g}, what is estimated then depends on the "
        "logging policy, and the intervals may not cover. Use weight power 1, or leave it to be "
        "chosen."
    )
    if request.shared and fitted.weight_power != 1:
        estimand = (
            "What is estimated then depends on which items were played, and the intervals may not "
            "cover. Add the features that the items differ in."
        )
    advice = better_link(request) or ""
    yield f"The fit test rejects the model: {found}. {estimand} {advice}".strip()


def _about_drift(log: Log, fitted: Fitted, method: str) -> Iterator[str]:
    """One warning, with the clearest step if there is one, and a half-life that would suit."""
    arms = has(fitted.joint.status | fitted.joint.level_status, Status.DRIFT)
    if not arms.any():
        return
    moved = has(fitted.joint.status, Status.DRIFT)
    spoilt = "Every answer about it" if moved.any() else "Each effect and policy value"
    lives, cure = np.nan_to_num(np.array(fitted.checks.evidence.half_life, float)), ""
    only_levels = {x.in_matrix for x in fitted.timeline.changes} == {False} and not lives.any()
    what = "matrix" if moved.any() and not only_levels else "level"
    told = f"Drift: the {what} of arm {_named(log.arms, moved if moved.any() else arms)} moves."
    for change in sorted(fitted.timeline.changes, key=lambda x: -abs(x.strength))[:1]:
        rise = change.strength > 0
        how = (
            f"follow its contexts {'more' if rise else 'less'} steeply"
            if change.in_matrix
            else f"are {'higher' if rise else 'lower'}"
        )
        told += (
            f" From about round {change.round:,} on (data row {change.row:,}), the rewards of arm "
            f"{log.arms[change.arm]!r} {how} than before, by {abs(change.strength):.1f} standard "
            "errors."
        )
        cure = (
            f". If the change was sudden, period=({change.round}, None) gives the rounds after it"
        )
        lives = lives if lives.any() else suitable_half_life(change.strength**2, 1, log.rounds)
    life = to_one_digit(np.min(lives, where=lives > 0, initial=log.rounds))
    yield (
        f"{told} {spoilt} is an average over the whole log. For the present, give "
        f"half_life={life}{' to another method' * (method == 'paper')}{cure}."
    )


def _about_neighbours(log: Log, found: Timeline, other_method: str | None) -> Iterator[str]:
    if found.correlation:
        cure = (
            other_method
            or f"Name {'larger ' * bool(log.unit_count)}units, such as days, with `unit`."
        )
        spoilt = "the fit's intervals" if found.found.alike[1] else "the intervals of predictions"
        yield (
            f"Rounds depend on their neighbours: each residual has a correlation of "
            f"{found.correlation:.2g} with the next, so {spoilt} may be too short. {cure}"
        )
