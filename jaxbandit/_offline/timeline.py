"""A fit's residuals in the order of time: dependence, changes, and each period's effect."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from .._core.status import NO_INTERVAL, Status, flag, has
from .._core.threads import one_blas_thread
from .._inference.estimate import Estimate, from_variance
from .._inference.joint import JointFit
from .._links import Link
from .._logs.log import Log
from .._logs.screening import STANDARD_ERRORS
from .._numerics.linalg import divide, root
from .._online.value import doubly_robust
from .covariances import ROUNDS_AT_ONCE, covariance_for, degrees_of_freedom
from .effects import scored

MIN_CORRELATION = 0.03
"""Between neighbouring residuals. Less would hardly change a standard error."""

STRETCHES, MIN_ROUNDS = 20, 100
"""A change is sought between so many stretches, for arms with so many rounds."""

CHANGED = 4.0
"""Standard errors. With two arms, a steady log has such a change a few times in a thousand."""

PERIODS = 10


class Rounds(NamedTuple):
    rows: Int[np.ndarray, " n"]
    actions: Int[np.ndarray, " n"]
    scores: Float[np.ndarray, " n"]
    errors: Float[np.ndarray, " n"]
    propensities: Float[np.ndarray, " n"]
    units: Int[np.ndarray, " n"]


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
    correlation: float
    """Of each residual with the next, or 0 if that could be chance."""
    alike_contexts: bool
    changes: list[Change]
    ends: Int[np.ndarray, " periods"]
    effects: Estimate | None
    """Each arm's doubly robust lead over the baseline in each period."""

    def statuses(self, arms: int) -> tuple[Any, Any]:
        """For each arm, the findings about all answers, and about those that involve its level."""
        dependent = flag(Status.DEPENDENT_ROUNDS, np.full(arms, self.correlation > 0))
        matrix, level = dependent * self.alike_contexts, dependent
        for change in self.changes:
            (matrix if change.in_matrix else level)[change.arm] |= Status.DRIFT
        return matrix, level


@one_blas_thread()
def timeline(log: Log, fit: JointFit, link: Link, weight_power: float, baseline: int) -> Timeline:
    """A log whose order was ruled out has none."""
    if log.shuffled:
        return Timeline(0.0, False, [], np.zeros(0, int), None)
    parts, gains = [], []
    uninformed, arms = np.asarray(has(fit.status, NO_INTERVAL)), np.arange(len(log.arms))
    for batch, scores in scored(log, fit):
        means, played = np.asarray(link.mean(scores)), batch.actions == arms[:, None]
        errors = batch.rewards - means.T[played.T]
        rewards = doubly_robust(means, played / batch.propensities, errors)
        gains.append(np.delete(rewards - rewards[baseline], baseline, axis=0).astype(np.float32))
        errors = np.where(uninformed[batch.actions], 0, errors)
        about = batch.rows, batch.actions, scores.T[played.T], errors
        parts.append((*about, batch.propensities, batch.units))
    rounds = Rounds(*map(np.concatenate, zip(*parts, strict=True)))
    correlation, alike = (_neighbours(log, rounds, x) for x in (rounds.errors, rounds.scores))
    # Runs of like residuals look like a change.
    limit = (CHANGED**2 + 2 * np.log(len(arms) / 2)) * (1 + correlation) / (1 - correlation)
    found = (_change(log, rounds, link, weight_power, arm, limit**0.5) for arm in arms.tolist())
    periods = _effects(log, rounds.units, np.concatenate(gains, axis=1))
    return Timeline(correlation, alike > 0, [*filter(None, found)], *periods)


def _neighbours(log: Log, rounds: Rounds, values: Float[np.ndarray, " n"]) -> float:
    """Each value's correlation with the next round's, of another unit, if it is beyond chance."""
    # Each arm's slow changes are taken out first, since they have a check of their own.
    pulls = np.bincount(rounds.actions)[rounds.actions]
    stretches = np.clip(pulls // MIN_ROUNDS, 1, STRETCHES) * np.arange(len(values)) // len(values)
    groups = rounds.actions * STRETCHES + stretches
    values = values - divide(np.bincount(groups, values), np.bincount(groups))[groups]
    apart = np.diff(rounds.units) != 0 if log.unit_count else slice(None)
    products = (values[1:] * values[:-1])[apart]
    # Scaling by the products' own size allows for noise that varies, and for rare rewards.
    if not products.sum() > STANDARD_ERRORS * np.linalg.norm(products):
        return 0.0
    correlation = min(float(products.mean() / np.mean(values**2)), 0.99)
    return correlation * (correlation > MIN_CORRELATION)


def _change(
    log: Log, rounds: Rounds, link: Link, weight_power: float, arm: int, limit: float
) -> Change | None:
    """A score test of a step in the level, and in the slope along the score, after each stretch."""
    turns = np.flatnonzero(rounds.actions == arm)
    _, _, scores, errors, propensities, units = (part[turns] for part in rounds)
    if len(turns) < MIN_ROUNDS or not errors.any():
        return None
    weights, covariance = propensities**-weight_power, covariance_for(log)
    masses, residuals = weights * np.asarray(link.slope(scores)), weights * errors
    probes = np.column_stack([np.ones(len(turns)), scores - np.average(scores, weights=masses)])
    stretches = np.arange(len(turns)) * STRETCHES // len(turns)
    starts = np.searchsorted(stretches, np.arange(STRETCHES))

    sums = covariance.empty(2 * STRETCHES)
    for rows in np.array_split(np.arange(len(turns)), 1 + len(turns) // ROUNDS_AT_ONCE):
        terms = np.zeros((len(rows), STRETCHES, 2))
        terms[np.arange(len(rows)), stretches[rows]] = residuals[rows, None] * probes[rows]
        covariance.add(sums, units[rows], terms.reshape(len(rows), -1))
    squares = probes[:, :, None] * probes[:, None, :]
    score, information, spread = (
        np.add.reduceat(terms, starts)
        for terms in (
            residuals[:, None] * probes,
            (masses * squares.T).T,
            (weights * masses * squares.T).T,
        )
    )
    # The later stretches' sums, less what a refit of the level and the slope would absorb.
    later = np.triu(np.ones((STRETCHES - 1, STRETCHES)), 1)
    absorbed = np.tensordot(later, information, 1) @ np.linalg.pinv(information.sum(axis=0))
    contrasts = later[:, None, :, None] * np.eye(2)[:, None] - absorbed[:, :, None]
    flat = contrasts.reshape(STRETCHES - 1, 2, -1)
    # A stretch that holds no rare reward would understate its own variance.
    dispersion = residuals @ residuals / (weights @ masses)
    usual = dispersion * np.einsum("cpbi,bij,cpbj->cp", contrasts, spread, contrasts)
    own = np.sum(flat @ covariance.meat(sums) * flat, axis=2)
    strengths: Any = divide(flat @ score.ravel(), root(np.maximum(own, usual)))
    if np.abs(strengths).max() <= limit:
        return None
    kind = int(np.abs(strengths[:, 1]).max() > limit)
    cut = np.abs(strengths[:, kind]).argmax()
    turn = turns[_best_cut(residuals * probes[:, kind], masses * probes[:, kind] ** 2)]
    return Change(
        int(arm), bool(kind), float(strengths[cut, kind]), int(turn), int(rounds.rows[turn])
    )


def _best_cut(terms: Float[np.ndarray, " n"], information: Float[np.ndarray, " n"]) -> int:
    """How many rounds come before the step that explains most of the terms."""
    shares, edge = np.cumsum(information) / information.sum(), len(terms) // (2 * STRETCHES)
    gains = divide((np.cumsum(terms) - shares * terms.sum()) ** 2, shares * (1 - shares))
    return int(np.argmax(gains[edge:-edge])) + edge + 1


def _effects(
    log: Log, units: np.ndarray, gains: Float[np.ndarray, "compared n"]
) -> tuple[np.ndarray, Estimate | None]:
    """Where each period ends, and the mean gains within it."""
    count, covariance = (
        min(PERIODS, log.rounds // (MIN_ROUNDS * len(log.arms))),
        covariance_for(log),
    )
    if count < 2 or not len(gains):
        return np.zeros(0, int), None
    periods, means, variances, sizes = np.array_split(np.arange(log.rounds), count), [], [], []
    for rows in periods:
        sums, mean = covariance.empty(len(gains)), gains[:, rows].mean(axis=1, dtype=float)
        covariance.add(sums, units[rows], gains[:, rows].T - mean)
        means.append(mean)
        variances.append(np.diag(covariance.meat(sums)) / len(rows) ** 2)
        sizes.append(covariance.effective_units(units[rows], np.ones(len(rows))))
    found: Any = np.transpose(means), np.transpose(variances)
    status: Any = np.int32(0)
    degrees = degrees_of_freedom(sizes if log.unit_count else None)
    return np.array([rows[-1] + 1 for rows in periods]), from_variance(
        found[0], found[1], status, degrees
    )
