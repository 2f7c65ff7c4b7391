"""What `analyze` found, and the questions that can still be asked of its fit."""

from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product
from typing import Any, NamedTuple

import numpy as np

from .._core.pytree import take
from .._core.status import NO_INTERVAL, Status, has
from .._inference import questions
from .._inference.discoveries import discoveries
from .._inference.estimate import Estimate
from .._inference.factors import patterns
from .._logs.labels import Label
from .._logs.log import Overlap
from .._numerics.sides import is_tensor, ranked_sides
from . import findings
from .asked import OfLog
from .courses import Course
from .effects import Effect, Share
from .lift import Lift
from .timeline import Timeline
from .value import ESTIMATORS, PolicyValue

MAX_REPORTED_PATTERNS = 3


class ArmDiagnostics(NamedTuple):
    """The measurements behind an arm's checks. A p-value is NaN if the method has no such test."""

    pulls: int
    effective_observations: float
    noise_to_signal: float
    rank_p_value: float
    linearity_p_value: float


class Details(NamedTuple):
    """What an analysis keeps so that it can write its report without the log."""

    effects: list[Effect]
    allocation: list[Share]
    overlap: Overlap | None
    timeline: Timeline
    lift: Lift | None
    courses: list[Course]


@dataclass(frozen=True, repr=False, eq=False)
class Analysis:
    """The result of `analyze`. It prints as its findings and whether to trust them.

    Arms are named by their labels. Matrices, intercepts and covariates are on the link's scale.
    Every question takes an analysis as it takes a state. `infer`, `factors` and `predict`, which is
    `expected_reward`, are also its methods.

    Attributes:
        labels: Those of each side of a context, under `"row"`, `"column"`, `"side3"` and so on.
        rank: For each arm, the rank that was stated, or else that which the data bear. A tensor's
            is a list, with one for each side.
        entries: Each arm's matrix, shaped (arms, rows, columns).
        intercept: Each arm's score at a context of zeros and covariates of 0. None for
            `"paper"`.
        differences: The matrices of the arms in `compared`, less the baseline's.
        effects: For the arms in `compared`, the lead of always playing that arm over always playing
            the baseline, in the rounds in which both could be played. It needs no model.
        covariates: The coefficients of `covariate_labels`, shaped (arms, covariates).
        shared: Whether one matrix serves all arms. It is then that of the one arm `"shared"`,
            and questions need no `arm`. No arm has an effect, and other policies than the logged
            one have values only for an `Experiment`'s folder.
        units: How many units there are, or 0 if none were named.
        policy_values: For `"logged"`, `"learnt"`, `"uniform"` and each `"always <arm>"`.
        policy_leads: The same policies' leads over the logged one.
        diagnostics: One for each arm.
        reasons: Why the method, the rank and the weights are what they are.
        warnings: Every reason to doubt the results.

    Examples:
        >>> X, action = np.random.default_rng(0).normal(size=(2000, 4, 3)), np.arange(2000) % 2
        >>> reward = action * (1 + X[:, 0, 0]) + X[:, 1, 1] + np.cos(np.arange(2000) ** 2) / 10
        >>> found = jb.analyze({"context": X, "action": action, "reward": reward}, propensity=0.5)
        >>> print(found.predict(np.ones((4, 3)), arm=1, baseline=0).value.round(1))
        2.0
    """

    name: str
    rounds: int
    skipped: int
    arms: list[Label]
    row_labels: list[Label]
    column_labels: list[Label]
    labels: dict[str, list[Label]]
    method: str
    weight_power: float
    rank: list[Any]
    baseline: Label
    level: float
    rate: float
    entries: Estimate
    intercept: Estimate | None
    differences: Estimate
    policy_values: dict[str, PolicyValue]
    policy_leads: dict[str, PolicyValue]
    diagnostics: list[ArmDiagnostics]
    reasons: list[str]
    warnings: list[str]
    link: str
    minimise: bool
    units: int
    covariate_labels: list[Label]
    covariates: Estimate
    effects: Estimate
    shared: bool
    half_life: float | None
    _source: OfLog
    _details: Details

    @property
    def compared(self) -> list[Label]:
        """The arms other than the baseline."""
        return [arm for arm in self.arms if arm != self.baseline]

    @property
    def lift(self) -> Estimate | None:
        """The mean reward of the policy that ran, less that of a uniform choice among the offers.

        None for a table with `shared=True`, which does not hold the offers.
        """
        return self._details.lift and self._details.lift.lead.doubly_robust

    @property
    def extra_reward(self) -> Estimate | None:
        """The lift over all the rounds together, such as the extra clicks."""
        return self._details.lift and self._details.lift.total

    infer = questions.infer
    predict = questions.expected_reward
    factors = questions.factors

    @property
    def verdict(self) -> str:
        """Whether to trust the results, in a sentence."""
        if not self.warnings:
            return "No check found a reason to doubt these results."
        count = "the warning" if len(self.warnings) == 1 else f"the {len(self.warnings)} warnings"
        return f"Do not rely on these results before you have read {count}."

    @cached_property
    def findings(self) -> list[str]:
        """Where the arms differ, and whether a learnt policy would do better, in plain words."""
        return findings.details(self.to_dict())

    def summary(self) -> str:
        """The effects, the findings, the choices and the warnings."""
        rows, shape = len(self.row_labels), " x ".join(map(str, self._source.model.shape))
        ranks = [f" (rank {rank})" * bool(rows) for rank in self.rank]
        arms = ", ".join(f"{arm}{rank}" for arm, rank in zip(self.arms, ranks, strict=True))
        top = f"{self.name}: {self.rounds:,} rounds"
        top += f" of {shape} contexts" * bool(rows)
        top += f" from {self.units:,} units" * bool(self.units) + f". Arms: {arms}."
        end = [self.verdict, *(f"Warning: {warning}" for warning in self.warnings)]
        parts = [top], findings.headlines(self.to_dict()), self.findings, self.reasons, end
        return "\n\n".join("\n".join(part) for part in parts if part)

    __repr__ = summary  # pyright: ignore[reportAssignmentType]

    def to_dict(self) -> dict[str, Any]:
        """Everything, under the keys of `jaxbandit analyze --json`, with NumPy arrays."""
        copied = ("method", "arms", "row_labels", "column_labels", "rank", "rounds", "skipped")
        copied += ("weight_power", "level", "rate", "reasons", "warnings")
        copied += ("link", "minimise", "units", "covariate_labels", "shared", "half_life")
        pairs = [{"arm": arm, "baseline": self.baseline} for arm in self.compared]
        kept = self._details
        effects = list(zip(pairs, kept.effects, strict=False))
        return {
            **{name: getattr(self, name) for name in copied},
            **{f"{side}_labels": labels for side, labels in self.labels.items()},
            **self._columns(self.entries),
            "intercept": self.intercept and self._columns(self.intercept),
            "covariates": self._columns(self.covariates),
            "effects": [
                pair | self._columns(x.reward) | {"on_link_scale": self._columns(x.score)}
                for pair, x in effects
            ],
            "effects_over_time": [
                pair | {"last_round": x.ends} | self._columns(x.over_time)
                for pair, x in effects
                if x.over_time
            ],
            "lift": kept.lift and self._lift(kept.lift),
            "changes": [
                change._asdict() | {"arm": self.arms[change.arm]}
                for change in kept.timeline.changes
            ],
            "allocation": [share._asdict() for share in kept.allocation],
            "overlap": kept.overlap and kept.overlap._asdict(),
            "differences": [
                pair | self._columns(take(self.differences, place))
                for place, pair in enumerate(pairs)
            ],
            "patterns": self._clear_patterns,
            "patterns_over_time": [course._asdict() for course in kept.courses],
            "policy_values": [self._policy(*item) for item in self.policy_values.items()],
            "policy_leads": [self._policy(*item) for item in self.policy_leads.items()],
            "diagnostics": [
                {"arm": arm} | found._asdict()
                for arm, found in zip(self.arms, self.diagnostics, strict=True)
            ],
        }

    @cached_property
    def _clear_patterns(self) -> list[dict[str, Any]]:
        """The strongest patterns of each difference, or of a shared matrix, while clear."""
        found = []
        arms, baseline = (self.arms, None) if self.shared else (self.compared, self.baseline)
        shape = self._source.model.shape
        for arm, side in product(arms if self.row_labels else [], ranked_sides(shape)):
            each = patterns(*self._source.fitted(arm, baseline, None, low=True), side)
            for number, pattern in enumerate(islice(each, MAX_REPORTED_PATTERNS), start=1):
                if has(pattern.rows.status, Status.WEAK_SIGNAL | NO_INTERVAL).any():
                    break
                about = {"arm": arm, "baseline": baseline, "number": number}
                columns = dict(zip(pattern._fields, map(self._columns, pattern), strict=True))
                if is_tensor(shape):  # Each side has patterns of its own.
                    name = [*self.labels][side]
                    columns = {
                        "side": name,
                        "values": columns["values"],
                        f"{name}s": columns["rows"],
                    }
                found.append(about | columns)
        return found

    def _columns(self, estimate: Any) -> dict[str, Any]:
        """Intervals and p-values; for a matrix or a stack of them, each one's discoveries too."""
        low, high = estimate.conf_int(self.level)
        columns = {"estimate": estimate.value, "stderr": estimate.stderr, "low": low, "high": high}
        columns["p_value"] = estimate.p_value()
        shape, sides = np.shape(estimate.value), len(self.labels)
        if estimate is not self.covariates and len(shape) >= sides:
            found = [discoveries(take(estimate, i), self.rate) for i in np.ndindex(shape[:-sides])]
            columns["discovery"] = np.reshape(found, shape).astype(bool)
        return columns

    def _lift(self, lift: Lift) -> dict[str, Any]:
        lead, (*_, periods, ends, _), _ = lift
        return self._columns(lead.doubly_robust) | {
            "rounds": lead.rounds,
            "warnings": lead.warnings,
            "total": self._columns(lift.total),
            "over_time": periods and {"last_round": ends} | self._columns(periods),
        }

    def _policy(self, name: str, value: PolicyValue) -> dict[str, Any]:
        measures = ("effective_sample_size", "largest_weight", "rounds", "warnings")
        return (
            {"policy": name}
            | {field: self._columns(getattr(value, field)) for field in ESTIMATORS}
            | {field: getattr(value, field) for field in measures}
        )
