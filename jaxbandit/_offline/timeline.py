"""The checks for drift, dependence and a curved reward, on the residuals of a log's fit."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import count, repeat
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from .._core.arrays import special
from .._core.pytree import take
from .._core.status import NO_INTERVAL, has
from .._core.threads import one_blas_thread
from .._inference.joint import JointFit
from .._inference.verdicts import Verdicts, verdicts
from .._links import Link
from .._logs.log import Log
from .._numerics.linalg import divide
from .._online.watch import STRETCHES, Moments, Seen, Watched, moments, standardised
from .rounds import ArmRounds

SUSPECT = 0.05
"""Leverages take as long as a fit, so they are found only to question a curve of this p-value."""


class Overfit(NamedTuple):
    """How closely an arm's fit follows its own rounds."""

    parameters: float
    leverages: Callable[[], Float[np.ndarray, " n"]]


class Change(NamedTuple):
    """The clearest step in an arm's rewards."""

    arm: int
    in_matrix: bool
    """Whether the rewards became steeper or flatter in the score, and did not just shift."""
    strength: float
    """In standard errors, and negative for a fall."""
    round: int
    """How many rounds came before it."""
    row: int


class Timeline(NamedTuple):
    """What the checks found in a log."""

    found: Verdicts
    changes: list[Change]

    @property
    def correlation(self) -> float:
        """Of each residual with the next of another unit, or 0 if that could be chance."""
        return float(self.found.correlations[0] * self.found.alike[0])

    @property
    def linearity_p_values(self) -> Float[np.ndarray, " arms"]:
        """NaN for an arm that has no such test."""
        degrees, squares = np.count_nonzero(self.found.bends, 1), np.sum(self.found.bends**2, 1)
        return np.where(degrees > 0, special().chdtrc(np.maximum(degrees, 1), squares), np.nan)


@one_blas_thread()
def timeline(
    log: Log,
    rounds: list[ArmRounds],
    fit: JointFit,
    link: Link,
    weight_power: float,
    fades: bool,
    overfits: Sequence[Overfit],
) -> Timeline:
    """The checks, with the fit's own weights. A log whose order was ruled out has only a curve."""
    order = np.argsort(np.concatenate([played.turns for played in rounds]))
    weights = [played.weights(weight_power) for played in rounds]

    def seen(shares: Iterable[Any]) -> list[Seen]:
        return [*map(partial(_seen, fit, link), count(), rounds, weights, shares)]

    parts = seen(map(_echoes, weights, [x.parameters for x in overfits] or repeat(0)))
    sums = _watched(log, Seen(*np.hstack(parts)[:, order]))
    found = verdicts(sums)
    if overfits and np.any(Timeline(found, []).linearity_p_values < SUSPECT):
        apart = seen(h / np.maximum(1 - h, 0.5) for h in (x.leverages() for x in overfits))
        found = verdicts(_unbent(log, sums, Seen(*np.hstack(apart)[:, order])))
    if fades:  # The answers are about a moving average, so a change spoils none.
        found = found._replace(stepped=found.stepped & False)
    changed = np.flatnonzero(found.stepped.any(axis=1)).tolist()
    return Timeline(found, [_change(log, rounds[x].turns, parts[x], found, x) for x in changed])


def _echoes(weights: Float[np.ndarray, " n"], parameters: float) -> Float[Any, " n"]:
    """The covariance of each score with its own residual, over the noise's variance.

    With equal weights it is 0. Otherwise the residuals would seem to follow the propensity.
    """
    return divide(parameters * (weights - divide(weights @ weights, weights.sum())), weights.sum())


def _seen(
    fit: JointFit, link: Link, arm: int, rounds: ArmRounds, weights: np.ndarray, shares: Any
) -> Seen:
    """An arm's rounds, with scores that have lost these shares of their own residuals."""
    if has(fit.status[arm], NO_INTERVAL):
        return Seen(*np.zeros((len(Seen._fields), len(rounds.turns))))
    scores = [
        fit.scores(np.array([arm]), block, rounds.covariates[rows])[0]
        for rows, block in rounds.contexts
    ]
    means = np.asarray(link.mean(np.concatenate(scores)))
    residuals, centred = rounds.rewards - means, means - means[0]
    apart = centred - residuals * shares
    usual = np.average([centred, centred**2, residuals**2], axis=1, weights=weights)
    return standardised(weights / weights.mean(), residuals, apart, usual)


def _probes(log: Log, seen: Seen) -> Any:
    # If the model is wrong, a fit depends on the policy, and then the residuals follow the
    # propensity. A policy that saw the cells which are now empty ties them together anyway.
    rarity = log._rounds.propensities**-0.5 * (not log.filled)
    return np.column_stack([seen.probes(), rarity, rarity * seen.score])


def _unbent(log: Log, sums: Watched, apart: Seen) -> Watched:
    """With each arm's lesser curve: that along its scores, or along those that are `apart`.

    The first are bent by their own noise if they are little else, and the second if they lie in a
    few clusters. A real curve shows in both.
    """
    terms, curve = apart.weight * apart.residual * _probes(log, apart).T, np.array(sums.curve)
    leans = [np.bincount(log._rounds.actions, x, len(log.arms)) for x in terms]
    curve[:, Moments._fields.index("lean"), 0] = np.transpose(leans)
    own, other = (np.sum(verdicts(x).bends ** 2, 1) for x in (sums, sums._replace(curve=curve)))
    return sums._replace(curve=np.where((other < own)[:, None, None, None], curve, sums.curve))


def _watched(log: Log, seen: Seen) -> Watched:
    """A state's sums, but in the meat each round's term multiplies the total of its unit's."""
    units = log._rounds.units if log.unit_count else np.arange(log.rounds)
    probes = _probes(log, seen)
    terms = (seen.weight * seen.residual)[:, None] * probes
    totals = np.column_stack([np.bincount(units, term) for term in terms.T])
    follows = np.r_[False, np.diff(units) != 0] & (seen.weight > 0) & (not log.shuffled)

    sums: Any = np.zeros((STRETCHES, len(log.arms), len(Moments._fields), *[probes.shape[1]] * 2))
    runs: Any = []
    edges = np.searchsorted(np.arange(log.rounds) * STRETCHES // log.rounds, range(1, STRETCHES))
    for stretch, turns in enumerate(np.split(np.arange(log.rounds), edges)):
        for arm in np.unique(actions := log._rounds.actions[turns]):
            own = turns[actions == arm]
            each = Moments(*moments(take(seen, own).factors(), probes[own]))
            meat = terms[own].T @ totals[units[own]]
            sums[0 if log.shuffled else stretch, arm] += each._replace(meat=meat)
        own = turns[follows[turns]]
        before = np.column_stack([seen.residual[own - 1], seen.score[own - 1]])
        runs.append(take(seen, own).runs(before).sum(axis=0))
    return Watched(sums[..., :2, :2], sums.sum(axis=0), np.stack(runs))  # pyright: ignore[reportArgumentType]


def _change(log: Log, turns: Int[np.ndarray, " n"], seen: Any, found: Verdicts, arm: int) -> Change:
    """Date a step, by the cut that explains most of the arm's residuals."""
    in_matrix = bool(found.stepped[arm, 1])
    probe, edge = seen.score if in_matrix else 1.0, max(len(turns) // (2 * STRETCHES), 1)
    sums, shares = np.cumsum(seen.weight * seen.residual * probe), np.cumsum(seen.weight * probe**2)
    shares /= shares[-1]
    gains = divide((sums - shares * sums[-1]) ** 2, shares * (1 - shares))
    turn = int(turns[np.argmax(gains[edge:-edge]) + edge + 1])
    row = log._rounds.rows[turn]
    return Change(arm, in_matrix, float(found.steps[arm, int(in_matrix)]), turn, int(row))
