"""The value of a policy, and its lead over another, from rounds that a third one played.

The propensities make these right. A model of the rewards only makes them more precise.
"""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from .._core.checks import check_choice
from .._core.progress import progress_bar
from .._core.pytree import take
from .._core.status import Status
from .._core.threads import one_blas_thread
from .._inference.estimate import Estimate, bounded
from .._links import IDENTITY, LINKS, Link
from .._logs.evidence import fixed_split
from .._logs.labels import listed
from .._logs.log import Batch, Log, batches, pooled
from .._logs.offers import Offer
from .._logs.read import as_log
from .._logs.source import batch_length
from .._logs.store import Store
from ..estimators._base import MIN_EFFECTIVE
from .candidates import candidate
from .choices import Chooser, Target, chooser
from .means import (
    MIN_UNITS,
    STRETCHES,
    Groups,
    Mean,
    depend_in_time,
    effective_count,
    fading,
    stretches_of,
    tail_factor,
    total,
)
from .reward_model import cross_fitted, learnt_before
from .rounds import ArmRounds, by_arm
from .support import BIASED, about_weights

ESTIMATORS = {
    "ipw": "IPW",
    "self_normalised": "self-normalised IPW",
    "doubly_robust": "doubly robust",
}

UNPREDICTED = 100
"""In the first of so many parts of a log, earlier rounds say little about the variance."""

RECENCY = 4
"""Round t counts as t to this power in predicting it, so the latest sixth or so decides."""


@dataclass(frozen=True, repr=False)
class PolicyValue:
    """A policy's mean reward, or its lead over a baseline, by three estimators.

    Attributes:
        ipw: The mean of w times the reward, where w = the policy's probability / the propensity.
        self_normalised: The same, over the mean of w.
        doubly_robust: With a reward model that has not seen the round, and adaptive weights.
            This is the one to report.
        effective_sample_size: sum(w)^2 / sum(w^2); with a baseline, the smaller of the two.
        largest_weight: The largest w.
        rounds: How many rounds the policy was judged on.
        warnings: Reasons for doubt, in words.
        reasons: What was done or assumed on the way, in words. None is a reason for doubt.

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
    reasons: list[str] = field(default_factory=list)

    def summary(self, level: float = 0.95) -> str:
        """The three estimates with their intervals, the weights and the warnings."""
        lines = []
        for key, name in ESTIMATORS.items():
            estimate = getattr(self, key)
            low, high = estimate.conf_int(level)
            lines.append(
                f"{name:>19}  {estimate.value:.6g}, {100 * level:g}% from {low:.6g} to {high:.6g}"
            )
        lines.append(
            f"{self.rounds} rounds, effective sample size {self.effective_sample_size:.1f}, "
            f"largest weight {self.largest_weight:.4g}"
        )
        return "\n".join([*lines, *self.reasons, *(f"Warning: {x}" for x in self.warnings)])

    __repr__ = summary  # pyright: ignore[reportAssignmentType]


def policy_value(
    log: Any,
    policy: Target,
    *,
    baseline: Target | None = None,
    progress: bool = False,
    minimise: bool = False,
    link: str | None = None,
    **reading: Any,
) -> PolicyValue:
    """The mean reward that `policy` would have had, or its lead over `baseline`.

    With w = the policy's probability of the arm played / the propensity, the doubly robust value
    is a weighted mean of the policy's predicted reward, plus that of the residuals weighted by w:
    Dudik, Langford and Li (ICML 2011), with adaptive weights after Hadad et al. (PNAS, 2021).

    Args:
        log: A `Log`, or anything that `read_log` takes.
        policy: One of these.
            `"uniform"`.
            `"learnt"`: greedy for a fit to the log's first half, and judged on its second.
            `"logged"`: whatever chose the log's arms, on average over the rounds.
            `{label: probability}`, where each is one number, or one for each round.
            An array `(arms,)` or `(rounds, arms)` of probabilities, in the order of `log.arms`.
            A function from contexts `(n, rows, columns)` to probabilities `(n, arms)`.
            Under a shared matrix it gets every arm's context, `(n, arms, rows, columns)`.
            For a `Recommender`'s folder or a log of Vowpal Wabbit's, the labels are the items' ids,
            and a function takes `(user, items)` and gives an id or `{id: probability}`.
        baseline: A second policy. Both are judged on the rounds in which both could be played.
        progress: Whether to show progress on standard error.
        minimise: Whether the reward is a cost, so that `"learnt"` plays the arm of lowest cost.
        link: That of the reward model, as in `analyze`. It bears only on the intervals' length.
        **reading: Passed to `read_log`.

    Examples:
        >>> log = {"action": ["a", "b"] * 100, "reward": [0, 1, 0, 3] * 50}
        >>> print(jb.policy_value(log, {"b": 1}, propensity=0.5).self_normalised.value)
        2.0
    """
    check_choice("link", link or "identity", tuple(LINKS))
    log = as_log(log, progress=progress, **reading)
    link = str(link or log.model.link)
    check_rewards(log, LINKS[link])
    rounds = by_arm(pooled(log) if log.model.shared else log)
    policies = {"policy": policy} | ({} if baseline is None else {"baseline": baseline})
    trial = Trial(log, rounds, LINKS[link], policies, minimise, progress)
    value = trial.compare(*policies).value()
    value.warnings[:0], value.reasons[:0] = log.warnings, [*log.notes, *trial.reasons]
    return value


def check_rewards(log: Log, link: Link) -> None:
    (low, high), rewards = link.reward_range, log.rewards
    if (outside := np.flatnonzero((rewards < low) | (rewards > high))).size:
        allowed = f"from {low:g} to {high:g}" if np.isfinite(high) else f"of {low:g} or more"
        raise ValueError(
            f"The {link.name} link needs rewards {allowed}, but data row {log.rows[outside[0]]} of "
            f"{log.name} has {rewards[outside[0]]:g}. Correct it, or use another link: "
            '"log" takes counts, and "identity" any number.'
        )


class Side(NamedTuple):
    """One policy in some rounds."""

    weights: Float[np.ndarray, " n"]
    """Its probability of the arm that was played, over the propensity."""
    expected: Float[np.ndarray, " n"]
    """The reward that the model predicts for it, or NaN if none of its arms was on offer."""


class Trial:
    """Some policies on every round of a log, from one pass and with one reward model.

    Their terms wait on disk, so that memory grows with the rounds and not with the policies too.
    """

    @one_blas_thread()
    def __init__(
        self,
        log: Log,
        rounds: list[ArmRounds],
        link: Link,
        policies: Mapping[Any, Target],
        minimise: bool,
        progress: bool,
        half_life: float | None = None,
    ) -> None:
        self.log, self._terms, self.half_life = log, Store(), half_life
        self.policies = {
            key: _chooser(key if key == "baseline" else "policy", given, log)
            for key, given in policies.items()
        }
        self.rows, _, self.rewards, self.propensities = log._rounds[:4]
        self.units = log._rounds.units if log.unit_count else None
        self.clicks = bool(np.all((self.rewards == 0) | (self.rewards == 1)))
        self.link, link = link, LINKS["logit"] if self.clicks and link is IDENTITY else link
        self.reward_range = link.reward_range
        with progress_bar("Valuing policies", log.rounds, progress) as advance:
            model = learnt = cross_fitted(log, rounds, link)
            if any(policy.learnt for policy in self.policies.values()):
                learnt = learnt_before(log.rounds // 2, log, rounds, link)
            for turns, batch, offer in _pieces(log):
                means, merits = (x.predict(turns, batch, offer) for x in (model, learnt))
                self._add(batch, offer, means, -merits if minimise else merits)
                advance(len(means))
        self.residuals = self._terms.whole("residuals")
        self.in_time = depend_in_time(self.residuals, self.units)
        # Neither a fixed split nor fitted propensities can have followed earlier rewards.
        self.adaptive = not log.propensities_estimated and fixed_split(log) is None

    @property
    def reasons(self) -> list[str]:
        return self.in_time * [
            "Neighbouring rounds have like rewards, so effects and values allow for any "
            f"dependence within each of {STRETCHES} stretches of the log."
        ]

    def compare(self, *keys: Hashable) -> "Comparison":
        """A policy, or a policy and its baseline, in the rounds in which both could be played."""
        places = [list(self.policies).index(key) for key in keys]
        policies = [self.policies[key] for key in keys]
        sides = [Side(*(self._terms.whole(f"{x} {i}") for x in Side._fields)) for i in places]
        offered = np.all([~np.isnan(side.expected) for side in sides], axis=0)
        offered[: self.log.rounds // 2] &= not any(policy.learnt for policy in policies)
        # A propensity of 1 shows that no other arm had a chance.
        forced = (self.propensities == 1) & np.any([x.weights < 1 - 1e-4 for x in sides], axis=0)
        kept = np.flatnonzero(offered & ~forced)
        sides = [take(side, kept) for side in sides]
        return Comparison(self, policies, sides, kept, self.rows[offered & forced])

    def _add(self, batch: Batch, offer: Offer, means: np.ndarray, merits: np.ndarray) -> None:
        played = np.arange(len(means)), batch.actions
        terms = {"residuals": batch.rewards - means[played]}
        for place, policy in enumerate(self.policies.values()):
            if policy.probabilities is None:
                chances, expected = batch.propensities, means[played]
            elif (table := policy.probabilities(batch, offer, merits)).ndim == 1:
                chances, expected = table[batch.actions], means @ table
            else:
                chances, expected = table[played], np.einsum("na,na->n", table, means)
            terms |= {f"weights {place}": chances / batch.propensities}
            terms |= {f"expected {place}": expected}
        self._terms.append(**terms)


def _chooser(name: str, policy: Target, log: Log) -> Chooser:
    if log._visits and (callable(policy) or isinstance(policy, Mapping)):
        return candidate(name, policy, log._visits, len(log.arms))
    return chooser(name, policy, log)


def _pieces(log: Log) -> Iterator[tuple[slice, Batch, Offer]]:
    """One pass, in pieces that have room for every arm's context."""
    start, offers = 0, log._offers
    each = np.prod(log.shape) if log.model.shared else 1
    length = batch_length(int(len(log.arms) * each))
    for whole in batches(log):
        for first in range(0, len(whole.rows), length):
            batch = Batch(*(part[first : first + length] for part in whole))
            turns = slice(start, start := start + len(batch.rows))
            yield turns, batch, offers.at(batch.rows) if offers else Offer()


class Comparison:
    """A policy's value, or its lead over a baseline, in the rounds that are `kept`."""

    def __init__(
        self,
        trial: Trial,
        policies: list[Chooser],
        sides: list[Side],
        kept: Int[np.ndarray, " n"],
        forced_rows: Any = (),
        recent: bool = True,
    ) -> None:
        """If `recent`, the rounds fade with the trial's half-life."""
        self._trial, self._policies, self._sides, self._kept = trial, policies, sides, kept
        self._forced_rows, self._signs = forced_rows, (1.0, -1.0)[: len(sides)]
        self._rewards, self._residuals = trial.rewards[kept], trial.residuals[kept]
        units = None if trial.units is None else trial.units[kept]
        half_life = trial.half_life if recent else None
        self._fading = (
            np.ones(len(kept)) if half_life is None else fading(trial.log.rounds, half_life)[kept]
        )
        self._weights = [self._fading * side.weights for side in sides]
        self._groups = Groups(units, stretches_of(self._fading) if trial.in_time else None)
        self._units = None
        if units is not None:
            self._units = min(effective_count(np.bincount(units, x)) for x in self._weights)
        self._evening = self._adaptive_weights() if half_life is None else self._fading
        self.findings = list(self._findings())
        self._status = Status(int(np.bitwise_or.reduce([0, *(x for x, _ in self.findings)])))
        if trial.log._misreported and any(policy.probabilities for policy in policies):
            self._status |= Status.FOREIGN_PROPENSITIES
        borne = [self._rewards[side.weights > 0] for side in sides]
        if not all(len(x) and np.ptp(x) for x in borne) or (self._units or 2) <= 1:
            self._status |= Status.NO_INFORMATION

    def during(self, start: int, stop: int) -> "Comparison":
        """The same in a period of the log, whose rounds do not fade."""
        inside = slice(*np.searchsorted(self._kept, [start, stop]))
        sides = [take(side, inside) for side in self._sides]
        return Comparison(self._trial, self._policies, sides, self._kept[inside], recent=False)

    def doubly_robust(self) -> Estimate:
        return self._estimate([self._robust(side) for side in self._sides], self._terms())

    def on_link_scale(self) -> Estimate:
        """The difference of the two values' scores, such as a log odds ratio."""
        link, sides = self._trial.link, [self._robust(side) for side in self._sides]
        with np.errstate(all="ignore"):  # A rate of 0 has no finite score.
            scores = link.score(np.array([sum(mean.value for mean in x) for x in sides]))
            factors = np.divide(self._signs, link.slope(scores)).tolist()
            return replace(self._total(sides, factors, self._terms()), value=scores @ self._signs)

    def value(self) -> PolicyValue:
        rewards, weights = self._rewards, self._weights
        warnings, status = [message for _, message in self.findings], Status.OK
        if len(self._forced_rows):
            sign = f"data row {self._forced_rows[0]} has propensity 1, and it may play another arm"
            cost = f" So the estimates leave out {len(self._forced_rows):,} such rounds."
            warnings, status = [BIASED.format("policy", sign) + cost, *warnings], Status.NO_SUPPORT
        plain = [[Mean(x.weights * rewards, self._fading, x.weights)] for x in self._sides]
        estimates = (
            self._estimate(plain, rewards),
            self._estimate([[Mean(rewards, w, 1.0)] for w in weights], rewards),
            self.doubly_robust(),
        )
        return PolicyValue(
            *(replace(x, status=x.status | np.int32(status)) for x in estimates),
            effective_sample_size=min(map(effective_count, weights)),
            largest_weight=float(max(x.weights.max(initial=0) for x in self._sides)),
            rounds=len(rewards),
            warnings=warnings,
        )

    def _robust(self, side: Side) -> list[Mean]:
        """What the model expects of a policy, and the model's error where the policy plays."""
        evening = self._evening
        return [Mean(side.expected, evening), Mean(self._residuals, evening * side.weights, 1.0)]

    def _terms(self) -> Float[np.ndarray, " n"]:
        """The doubly robust ones without their weights, which have no tail to be missed."""
        each = [side.expected + (side.weights > 0) * self._residuals for side in self._sides]
        return np.dot(self._signs, each)

    def _total(self, sides: list[list[Mean]], factors: Any, terms: np.ndarray) -> Estimate:
        """Its variance allows for clicks that did not come, or for the tail of the `terms`."""
        summed = partial(total, sides, factors, self._groups, self._status, self._units)
        if self._trial.clicks:
            rates = np.clip(self._rewards - self._residuals, 0, 1)
            return summed(rates * (1 - rates) - self._residuals**2)
        found, borne = summed(), np.any([side.weights > 0 for side in self._sides], axis=0)
        return replace(found, stderr=found.stderr * tail_factor(terms[borne]) ** 0.5)

    def _estimate(self, sides: list[list[Mean]], terms: np.ndarray) -> Estimate:
        found = self._total(sides, self._signs, terms)
        return bounded(found, self._trial.reward_range, lead=len(sides) == 2)

    def _adaptive_weights(self) -> Float[np.ndarray, " n"]:
        """1 over the standard deviation of each round's term, as earlier rounds predict it.

        Even variances make the sum normal when propensities adapt (Hadad et al., 2021).
        """
        count = len(self._rewards)
        # The logged policy changes as it learns, so weighting its rounds would change the question.
        if not (count and self._trial.adaptive and all(x.probabilities for x in self._policies)):
            return np.ones(count)
        contrast, expected = np.tensordot(self._signs, self._sides, 1)
        turns = np.arange(1.0, count + 1)
        squares = turns**RECENCY * contrast**2
        spread = (np.cumsum(squares) - squares) / np.cumsum(turns**RECENCY)
        spread += len(self._trial.log.arms) * (count / UNPREDICTED / turns) ** 2
        variances = np.maximum(spread, 1) * self._residuals.var() + expected.var()
        return variances**-0.5 if variances.all() else np.ones(count)

    def _findings(self) -> Iterator[tuple[Status, str]]:
        trial, found = self._trial, []
        rows, least = trial.rows[self._kept], trial.propensities[self._kept].min(initial=1)
        for name, policy, side in zip(_ROLES, self._policies, self._sides, strict=False):
            if policy.ambiguous:
                yield Status.OK, _AMBIGUOUS.format(name)
            if policy.strangers:
                sign = f"it plays {listed(policy.strangers)}, which the log never did"
                found.append((Status.NO_SUPPORT, BIASED.format(name, sign)))
            found += about_weights(name, side.weights, rows, self._groups.units, least)
        yield from found
        # For rare clicks this count is about four times theirs. A heavy tail lowers it little.
        sizes = self._fading * np.abs(self._residuals)
        counts = [effective_count(sizes[x.weights > 0]) for x in self._sides]
        if not found and 0 < min(counts) < MIN_EFFECTIVE:
            yield Status.FEW_OBSERVATIONS, _RARE_REWARDS
        if self._units is not None and self._units < MIN_UNITS:
            message = f"The value rests on {self._units:.1f} effective units, so it is rough."
            yield Status.FEW_OBSERVATIONS, message


_ROLES = "policy", "baseline"
_AMBIGUOUS = (
    "The {}'s probabilities are taken in the file's order, not in that of time. If they were "
    "computed from log.contexts, pass the function itself."
)
_RARE_REWARDS = (
    "A handful of rounds with a rare reward make up the variance, so the intervals may not cover. "
    "Collect more rounds."
)
