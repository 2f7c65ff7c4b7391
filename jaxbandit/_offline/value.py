"""The value of a policy, from rounds that another policy played.

Each estimator is a ratio of two sums over rounds, so one pass keeps all that is needed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from .._core.progress import progress_bar
from .._core.status import Status
from .._core.threads import one_blas_thread
from .._inference.estimate import Estimate
from .._links import IDENTITY
from .._logs.log import Batch, Log, stretches
from .._logs.read import as_log
from .._online.value import doubly_robust
from ..estimators._base import MIN_PULLS
from .choices import Target, chooser
from .covariances import MIN_UNITS, covariance_for, degrees_of_freedom
from .fitted import Request
from .reward_model import RewardModel
from .rounds import by_arm
from .support import Weights

ESTIMATORS = {
    "ipw": "IPW",
    "self_normalised": "self-normalised IPW",
    "doubly_robust": "doubly robust",
}

STRETCHES = 32
"""The adaptive weight is fixed within each of so many equal stretches of the log."""

REFITS = (2, 4, 8, 16)
"""The stretches before which the reward model is fitted. The last fit is the learnt policy."""

RETENTION = 0.7
"""What is kept, from one stretch to the next, of the evidence behind the adaptive weight."""


@dataclass(frozen=True, repr=False)
class PolicyValue:
    """A policy's mean reward, or its lead over a baseline, by three estimators.

    Attributes:
        ipw: The mean of w times the reward, where w = the policy's probability / the propensity.
        self_normalised: The same, over the mean of w.
        doubly_robust: With a reward model and adaptive weights, both from earlier rounds only.
            This is the one to report.
        effective_sample_size: sum(w)^2 / sum(w^2); with a baseline, the smaller of the two.
        largest_weight: The largest w.
        rounds: How many rounds the policy was judged on.
        warnings: Reasons for doubt, in words.

    Examples:
        >>> log = {"action": ["a", "b"] * 100, "reward": [0, 1, 0, 3] * 50}
        >>> jb.policy_value(log, {"b": 1}, propensity=0.5).effective_sample_size
        100.0
    """

    ipw: Estimate
    self_normalised: Estimate
    doubly_robust: Estimate
    effective_sample_size: float
    largest_weight: float
    rounds: int
    warnings: list[str]

    def summary(self, level: float = 0.95) -> str:
        """The three estimates with their intervals, the weights and the warnings."""
        lines = []
        for field, name in ESTIMATORS.items():
            estimate = getattr(self, field)
            low, high = estimate.conf_int(level)
            lines.append(
                f"{name:>19}  {estimate.value:.6g}, {100 * level:g}% from {low:.6g} to {high:.6g}"
            )
        lines.append(
            f"{self.rounds} rounds, effective sample size {self.effective_sample_size:.1f}, "
            f"largest weight {self.largest_weight:.4g}"
        )
        return "\n".join(lines + [f"Warning: {warning}" for warning in self.warnings])

    __repr__ = summary  # pyright: ignore[reportAssignmentType]


def policy_value(
    log: Any,
    policy: Target,
    *,
    baseline: Target | None = None,
    progress: bool = False,
    minimise: bool = False,
    **reading: Any,
) -> PolicyValue:
    """The mean reward that `policy` would have had, or its lead over `baseline`.

    With w = the policy's probability of the arm played / the propensity, the doubly robust value
    is a weighted mean of (the policy's predicted reward + w times the residual): Dudik, Langford
    and Li (ICML 2011), with adaptive weights after Hadad et al. (PNAS 118(15), 2021).

    Args:
        log: A `Log`, or anything that `read_log` takes.
        policy: One of these.
            `"uniform"`.
            `"learnt"`: greedy for a fit to the log's first half, and judged on its second.
            `"logged"`: whatever chose the log's arms, on average over the rounds.
            `{label: probability}`, where each is one number, or one for each round.
            An array `(arms,)` or `(rounds, arms)` of probabilities, in the order of `log.arms`.
            A function from contexts `(n, rows, columns)` to probabilities `(n, arms)`.
        baseline: A second policy. Both are judged on the same rounds.
        progress: Whether to show progress on standard error.
        minimise: Whether the reward is a cost, so that `"learnt"` plays the arm of lowest cost.
        **reading: Passed to `read_log`.

    Examples:
        >>> log = {"action": ["a", "b"] * 100, "reward": [0, 1, 0, 3] * 50}
        >>> print(jb.policy_value(log, {"b": 1}, propensity=0.5).self_normalised.value)
        2.0
    """
    log = as_log(log, progress=progress, **reading)
    request = Request(log, by_arm(log), None, None, IDENTITY, progress)
    (value,) = policy_values(request, [(policy, baseline)], minimise)
    value.warnings[:0] = log.warnings
    return value


@one_blas_thread()
def policy_values(
    request: Request, pairs: Sequence[tuple[Target, Target | None]], minimise: bool = False
) -> list[PolicyValue]:
    """Policies and their baselines, in one pass and with one reward model."""
    log, sign = request.log, -1 if minimise else 1
    tallies = [_Tally(log, policy, baseline) for policy, baseline in pairs]
    model, errors = RewardModel(request), np.zeros(2)
    predictor = model
    if log.propensities_estimated:
        # Estimated propensities cannot make up for the poor model of the early rounds.
        predictor = RewardModel(request)
        predictor.fit(log.rounds)
    with progress_bar("Valuing policies", log.rounds, request.progress) as advance:
        for number, stretch in enumerate(stretches(log, STRETCHES)):
            if number in REFITS:
                model.fit(log.rounds * number // STRETCHES)
            unexplained = np.clip(errors[0] / errors[1], 0.01, 1) if errors[1] else 1.0
            judged = [tally for tally in tallies if number >= tally.first_stretch]
            for tally in judged:
                tally.reweigh(unexplained)
            errors *= RETENTION
            for _, batch in stretch:
                scores = predictor.predict(batch)
                # A learnt policy seeks the highest of these, which never know its own rounds.
                merits = sign * (scores if predictor is model else model.predict(batch))
                residuals = batch.rewards - scores[np.arange(len(scores)), batch.actions]
                if predictor.mean is not None:
                    errors += np.sum(residuals**2), np.sum((batch.rewards - predictor.mean) ** 2)
                for tally in judged:
                    tally.add(batch, scores, merits, residuals)
                advance(len(scores))
    return [tally.result() for tally in tallies]


class _Tally:
    """The sums for a policy and its baseline."""

    def __init__(self, log: Log, policy: Target, baseline: Target | None) -> None:
        given = {"policy": policy} | ({} if baseline is None else {"baseline": baseline})
        self.sides = [
            Weights(name, chooser(name, side, log), log.unit_count) for name, side in given.items()
        ]
        self.signs = np.array([1.0, -1.0])[: len(given)]
        self.first_stretch = REFITS[-1] * any(side.policy.learnt for side in self.sides)
        # The logged policy changes as it learns, so weighting its rounds would change the question.
        self.adaptive = all(side.policy.probabilities for side in self.sides)
        # Rounds and their squared weights, starting from one round of a uniform log.
        self.recent, self.weight = np.array([1.0, len(log.arms)]), 1.0
        self.sums = np.zeros((len(ESTIMATORS), 2 * len(given)))
        self.covariance = covariance_for(log)
        self.spreads = self.covariance.empty(self.sums.size)
        self.surprises = np.zeros(2)
        self.misreported = log._misreported and any(x.policy.probabilities for x in self.sides)

    def reweigh(self, unexplained: float) -> None:
        """Weight the next stretch by 1 / the standard deviation that earlier rounds predict.

        That evens out the rounds' variances, which is what makes the sum normal when propensities
        adapt. It depends on the past alone, so it adds no bias.
        """
        spread = max(self.recent[1] / self.recent[0], 1)
        self.weight = (unexplained * spread + 1 - unexplained) ** -0.5 if self.adaptive else 1.0
        self.recent *= RETENTION

    def add(
        self, batch: Batch, scores: np.ndarray, merits: np.ndarray, residuals: np.ndarray
    ) -> None:
        sides = [side.add(batch, scores, merits) for side in self.sides]
        weights, expected = map(np.array, zip(*sides, strict=True))
        ones, weighted = np.ones_like(weights), weights * batch.rewards
        robust = self.weight * doubly_robust(expected, weights, residuals)
        # Each estimator has its numerators, and then its denominators.
        terms = np.concatenate([weighted, ones, weighted, weights, robust, self.weight * ones])
        self.sums += terms.sum(axis=1).reshape(self.sums.shape)
        self.covariance.add(self.spreads, batch.units, terms.T)
        contrast = self.signs @ weights
        self.recent += len(contrast), contrast @ contrast
        squares = (self.weight * (contrast != 0) * residuals) ** 2
        self.surprises += squares.sum(), squares @ squares

    def result(self) -> PolicyValue:
        findings = [finding for side in self.sides for finding in side.findings()]
        # For clicks, second^2 / fourth is about the number of clicks.
        second, fourth = self.surprises
        if not any(status for status, _ in findings) and second**2 < MIN_PULLS * fourth:
            message = (
                "A handful of rounds with a rare reward make up the variance, "
                "so the intervals may not cover. Collect more rounds."
            )
            findings.append((Status.FEW_OBSERVATIONS, message))
        totals = [side.by_unit[1] for side in self.sides]
        counts = (self.covariance.effective_units(np.arange(len(x)), x) for x in totals)
        units = min((count for count in counts if count is not None), default=None)
        if units is not None and units < MIN_UNITS:
            message = f"The value rests on {units:.1f} effective units, so its intervals are rough."
            findings.append((Status.FEW_OBSERVATIONS, message))
        effective = min(side.effective for side in self.sides)
        informed = effective > 1 and (units is None or units > 1)
        status = Status.OK if informed else Status.NO_INFORMATION
        status |= Status.FOREIGN_PROPENSITIES if self.misreported else Status.OK
        for finding, _ in findings:
            status |= finding
        meat = self.covariance.meat(self.spreads).reshape(2 * self.sums.shape)
        return PolicyValue(
            *(
                _ratio(sums, meat[i, :, i], self.signs, status, units)
                for i, sums in enumerate(self.sums)
            ),
            effective_sample_size=effective,
            largest_weight=float(max(side.largest[0] for side in self.sides)),
            rounds=int(self.sides[0].moments[0]),
            warnings=[message for _, message in findings],
        )


def _ratio(
    sums: Float[np.ndarray, " terms"],
    meat: Float[np.ndarray, "terms terms"],
    signs: Float[np.ndarray, " sides"],
    status: Status,
    units: float | None,
) -> Estimate:
    """A signed sum of ratios, numerators first, with its variance by the delta method."""
    numerators, denominators = sums.reshape(2, -1)
    with np.errstate(invalid="ignore", divide="ignore"):
        values = numerators / denominators
        gradient = np.concatenate([signs / denominators, -signs * values / denominators])
        variance = gradient @ meat @ gradient
        rounding = 1e-14 * np.abs(gradient) @ np.abs(meat) @ np.abs(gradient)
    if not variance > rounding:
        status |= Status.NO_INFORMATION
    degrees = degrees_of_freedom(units)
    # Totals that are measured from their own mean are too small by this factor.
    variance *= 1 + 1 / (degrees or np.inf)
    stderr = np.float64(np.inf if Status.NO_INFORMATION in status else np.sqrt(variance))
    return Estimate(signs @ values, stderr, np.int32(status), degrees_of_freedom=degrees)  # pyright: ignore[reportArgumentType]
