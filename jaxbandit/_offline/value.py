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
from .._inference.estimate import Estimate
from .._logs.columns import listed
from .._logs.log import Batch, Log, stretches
from .._logs.read import as_log
from .._logs.screening import LARGEST_SHARE, STANDARD_ERRORS
from ..estimators._base import LEAST_EFFECTIVE, LEAST_PULLS
from .choices import Chooser, Target, chooser
from .least_squares import fits_in_memory
from .reward_model import RewardModel

ESTIMATORS = {
    "ipw": "IPW",
    "self_normalised": "self-normalised IPW",
    "doubly_robust": "doubly robust",
}

STRETCHES = 32
"""The adaptive weight is fixed within each of so many equal stretches of the log."""

REFITS = (2, 4, 8, 16)
"""The stretches before which the reward model is fitted. The last fit is the learnt policy."""

MEMORY = 0.7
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
    **reading: Any,
) -> PolicyValue:
    """The mean reward that `policy` would have had, or its lead over `baseline`.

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
        **reading: Passed to `read_log`.
    """
    log = as_log(log, progress=progress, **reading)
    (value,) = policy_values(log, [(policy, baseline)], progress)
    value.warnings[:0] = log.warnings
    return value


def policy_values(
    log: Log, pairs: Sequence[tuple[Target, Target | None]], progress: bool
) -> list[PolicyValue]:
    """Policies and their baselines, in one pass and with one reward model."""
    tallies = [_Tally(log, policy, baseline) for policy, baseline in pairs]
    model, errors = RewardModel(log), np.zeros(2)
    with progress_bar("Valuing policies", log.rounds, progress) as advance:
        for number, stretch in enumerate(stretches(log, STRETCHES)):
            if number in REFITS:
                model.fit()
            unexplained = np.clip(errors[0] / errors[1], 0.01, 1) if errors[1] else 1.0
            judged = [tally for tally in tallies if number >= tally.first_stretch]
            for tally in judged:
                tally.reweigh(unexplained)
            errors *= MEMORY
            for place, batch in stretch:
                scores = model.predict(batch)
                residuals = batch.rewards - scores[np.arange(len(scores)), batch.actions]
                if model.mean is not None:
                    errors += np.sum(residuals**2), np.sum((batch.rewards - model.mean) ** 2)
                for tally in judged:
                    tally.add(batch, place, scores, residuals)
                if number < REFITS[-1]:
                    model.learn(batch)
                advance(len(scores))
    return [tally.result() for tally in tallies]


class _Weights:
    """What one policy's weights say about how well the log covers it."""

    def __init__(self, name: str, policy: Chooser) -> None:
        self.name, self.policy = name, policy
        self.moments, self.largest, self.impossible = np.zeros(3), (0.0, 0), []

    def add(self, batch: Batch, place: slice, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each round's weight, and the reward that the model expects of the policy."""
        played = np.arange(len(scores)), batch.actions
        if self.policy.probabilities is None:
            chance, expected = batch.propensities, scores[played]
        else:
            table = self.policy.probabilities(batch, place, scores)
            if table.ndim == 1:
                chance, expected = table[batch.actions], scores @ table
            else:
                chance, expected = table[played], np.einsum("na,na->n", table, scores)
        weights = chance / batch.propensities
        self.moments += np.array([len(weights), weights.sum(), weights @ weights])
        self.largest = max(self.largest, (weights.max(), batch.rows[weights.argmax()]))
        forced = batch.rows[(batch.propensities == 1) & (chance < 1 - 1e-4)]
        self.impossible = self.impossible or forced[:1].tolist()
        return weights, expected

    @property
    def effective(self) -> float:
        _, total, squares = self.moments
        return float(total**2 / squares) if total else 0.0

    def unsupported(self) -> str | None:
        """The evidence, if any, that the policy goes where the log never could."""
        rounds, total, squares = self.moments
        mean = total / rounds
        if self.policy.strangers:
            return f"it plays {listed(self.policy.strangers)}, which the log never did"
        if self.impossible:
            return f"data row {self.impossible[0]} has propensity 1, and it may play another arm"
        error = np.sqrt(max(squares / rounds - mean**2, 0) / rounds)
        if 1 - mean > max(STANDARD_ERRORS * error, 0.01):
            return f"its weights average {mean:.2g}, where full support gives 1"
        return None

    def findings(self) -> list[tuple[Status, str]]:
        found, (weight, row) = [], self.largest
        if evidence := self.unsupported():
            message = (
                f"The log gave some of the {self.name}'s choices no chance, or next to none: "
                f"{evidence}. The estimates are biased by whatever those choices would have paid."
            )
            found.append((Status.NO_SUPPORT, message))
        dominated = weight > max(LARGEST_SHARE, 10 / self.moments[0]) * self.moments[1]
        if weight and (dominated or self.effective < LEAST_EFFECTIVE):
            message = (
                f"The {self.name}'s value rests on {self.effective:.1f} effective rounds, so its "
                f"intervals may not cover. The largest weight, {weight:.4g}, is in data row {row}."
            )
            found.append((Status.FEW_OBSERVATIONS, message))
        return found


class _Tally:
    """The sums for a policy and its baseline."""

    def __init__(self, log: Log, policy: Target, baseline: Target | None) -> None:
        given = {"policy": policy} | ({} if baseline is None else {"baseline": baseline})
        self.sides = [_Weights(name, chooser(name, side, log)) for name, side in given.items()]
        self.blind = min(log.shape) > 0 and not fits_in_memory(log)
        self.signs = np.array([1.0, -1.0])[: len(given)]
        self.first_stretch = REFITS[-1] * any(side.policy.learnt for side in self.sides)
        # The logged policy changes as it learns, so weighting its rounds would change the question.
        self.adaptive = all(side.policy.probabilities for side in self.sides)
        # Rounds and their squared weights, starting from one round of a uniform log.
        self.recent, self.weight = np.array([1.0, len(log.arms)]), 1.0
        self.sums = np.zeros((len(ESTIMATORS), 2 * len(given)))
        self.products = np.zeros((*self.sums.shape, 2 * len(given)))
        self.surprises = np.zeros(2)

    def reweigh(self, unexplained: float) -> None:
        """Weight the next stretch by 1 / the standard deviation that earlier rounds predict.

        That evens out the rounds' variances, which is what makes the sum normal when propensities
        adapt. It depends on the past alone, so it adds no bias.
        """
        spread = max(self.recent[1] / self.recent[0], 1)
        self.weight = (unexplained * spread + 1 - unexplained) ** -0.5 if self.adaptive else 1.0
        self.recent *= MEMORY

    def add(self, batch: Batch, place: slice, scores: np.ndarray, residuals: np.ndarray) -> None:
        sides = [side.add(batch, place, scores) for side in self.sides]
        weights, expected = map(np.array, zip(*sides, strict=True))
        ones, weighted = np.ones_like(weights), weights * batch.rewards
        robust = self.weight * (expected + weights * residuals)
        ratios = [(weighted, ones), (weighted, weights), (robust, self.weight * ones)]
        for estimator, terms in enumerate(map(np.concatenate, ratios)):
            self.sums[estimator] += terms.sum(axis=1)
            self.products[estimator] += terms @ terms.T
        contrast = self.signs @ weights
        self.recent += len(contrast), contrast @ contrast
        squares = (self.weight * (contrast != 0) * residuals) ** 2
        self.surprises += squares.sum(), squares @ squares

    def result(self) -> PolicyValue:
        findings = [finding for side in self.sides for finding in side.findings()]
        # For clicks, second^2 / fourth is about the number of clicks.
        second, fourth = self.surprises
        if not findings and second**2 < LEAST_PULLS * fourth:
            message = (
                "A handful of rounds with a rare reward make up the variance, "
                "so the intervals may not cover. Collect more rounds."
            )
            findings.append((Status.FEW_OBSERVATIONS, message))
        if self.blind and self.first_stretch:
            message = "The contexts are too large to fit here, so the learnt policy plays one arm."
            findings.append((Status.OK, message))
        effective = min(side.effective for side in self.sides)
        status = Status.OK if effective > 1 else Status.NO_INFORMATION
        for finding, _ in findings:
            status |= finding
        return PolicyValue(
            *(
                _ratio(*parts, self.signs, status)
                for parts in zip(self.sums, self.products, strict=True)
            ),
            effective_sample_size=effective,
            largest_weight=float(max(side.largest[0] for side in self.sides)),
            rounds=int(self.sides[0].moments[0]),
            warnings=[message for _, message in findings],
        )


def _ratio(
    sums: Float[np.ndarray, " terms"],
    products: Float[np.ndarray, "terms terms"],
    signs: Float[np.ndarray, " sides"],
    status: Status,
) -> Estimate:
    """A signed sum of ratios, numerators first, with its variance by the delta method."""
    numerators, denominators = sums.reshape(2, -1)
    with np.errstate(invalid="ignore", divide="ignore"):
        values = numerators / denominators
        gradient = np.concatenate([signs / denominators, -signs * values / denominators])
        variance = gradient @ products @ gradient
        rounding = 1e-14 * np.abs(gradient) @ np.abs(products) @ np.abs(gradient)
    if not variance > rounding:
        status |= Status.NO_INFORMATION
    stderr = np.float64(np.inf if Status.NO_INFORMATION in status else np.sqrt(variance))
    return Estimate(signs @ values, stderr, np.int32(status))  # pyright: ignore[reportArgumentType]
