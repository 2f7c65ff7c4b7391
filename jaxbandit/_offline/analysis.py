"""What `analyze` found, as numbers and in words."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from .._core.pytree import compiled
from .._inference.discoveries import discoveries
from .._inference.estimate import Estimate
from .._logs.log import Label
from .value import ESTIMATORS, PolicyValue


class ArmDiagnostics(NamedTuple):
    """The measurements behind an arm's checks. A p-value is NaN if the method has no such test."""

    pulls: int
    effective_observations: float
    noise_to_signal: float
    rank_p_value: float
    linearity_p_value: float


@dataclass(frozen=True, repr=False, eq=False)
class Analysis:
    """The result of `analyze`. It prints as its findings and whether to trust them.

    Attributes:
        entries: Each arm's matrix, shaped (arms, rows, columns).
        intercept: Each arm's expected reward at a context of zeros. None for `"paper"`.
        differences: The matrices of the arms in `compared`, less the baseline's.
        policy_values: For `"logged"`, `"learnt"`, `"uniform"` and each `"always <arm>"`.
        policy_leads: The same policies' leads over the logged one.
        diagnostics: One for each arm.
        reasons: Why the method, the rank and the weights are what they are.
        warnings: Every reason to doubt the results.
    """

    name: str
    rounds: int
    skipped: int
    arms: list[Label]
    row_labels: list[Label]
    column_labels: list[Label]
    method: str
    weight_power: float
    rank: list[int]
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

    @property
    def compared(self) -> list[Label]:
        """The arms other than the baseline."""
        return [arm for arm in self.arms if arm != self.baseline]

    @property
    def verdict(self) -> str:
        """Whether to trust the results, in a sentence."""
        if not self.warnings:
            return "No check found a reason to doubt these results."
        count = "the warning" if len(self.warnings) == 1 else f"the {len(self.warnings)} warnings"
        return f"Do not rely on these results before you have read {count}."

    @cached_property
    def findings(self) -> list[str]:
        """What the log shows, in plain words."""
        results = self.to_dict()
        differences = map(self._about_difference, results["differences"])
        leads = {row["policy"]: row for row in results["policy_leads"]}
        return [*differences, self._about_learning(leads["learnt"])]

    def summary(self) -> str:
        """The findings, the choices and the warnings."""
        shape = f"{len(self.row_labels)} x {len(self.column_labels)}"
        ranks = ", ".join(f"{arm} (rank {r})" for arm, r in zip(self.arms, self.rank, strict=True))
        top = f"{self.name}: {self.rounds:,} rounds of {shape} contexts. Arms: {ranks}."
        end = [self.verdict, *(f"Warning: {warning}" for warning in self.warnings)]
        return "\n\n".join(map("\n".join, ([top], self.findings, self.reasons, end)))

    __repr__ = summary  # pyright: ignore[reportAssignmentType]

    def to_dict(self) -> dict[str, Any]:
        """Everything, under the keys of `jaxbandit analyze --json`, with NumPy arrays."""
        copied = ("method", "arms", "row_labels", "column_labels", "rank", "rounds", "skipped")
        copied += ("weight_power", "level", "rate", "reasons", "warnings")
        differences = self._columns(self.differences)
        return {
            **{name: getattr(self, name) for name in copied},
            **self._columns(self.entries),
            "intercept": self.intercept and self._columns(self.intercept),
            "differences": [
                {"arm": arm, "baseline": self.baseline}
                | {name: column[place] for name, column in differences.items()}
                for place, arm in enumerate(self.compared)
            ],
            "policy_values": [self._policy(*item) for item in self.policy_values.items()],
            "policy_leads": [self._policy(*item) for item in self.policy_leads.items()],
            "diagnostics": [
                {"arm": arm} | found._asdict()
                for arm, found in zip(self.arms, self.diagnostics, strict=True)
            ],
        }

    def _columns(self, estimate: Estimate) -> dict[str, Any]:
        with jax.enable_x64(True):
            derived = jax.device_get(_derived(estimate, self.level, self.rate))
        names = ("estimate", "stderr", "low", "high", "p_value", "discovery")
        return dict(zip(names, (estimate.value, estimate.stderr, *derived), strict=False))

    def _policy(self, name: str, value: PolicyValue) -> dict[str, Any]:
        measures = ("effective_sample_size", "largest_weight", "rounds", "warnings")
        return (
            {"policy": name}
            | {field: self._columns(getattr(value, field)) for field in ESTIMATORS}
            | {field: getattr(value, field) for field in measures}
        )

    def _about_difference(self, difference: dict[str, Any]) -> str:
        found, pair = difference["discovery"], f"{difference['arm']!r} and {self.baseline!r}"
        if not np.isfinite(difference["stderr"]).any():
            return f"The log does not show whether {pair} respond differently to the context."
        if not found.any():
            return f"No entry of the context was found to matter differently under {pair}."
        place = np.unravel_index(
            np.argmax(np.where(found, abs(difference["estimate"]), -1)), found.shape
        )
        row, column = self.row_labels[place[0]], self.column_labels[place[1]]
        return (
            f"{pair} respond differently to {found.sum()} of the {found.size} entries. The largest "
            f"difference is at ({row}, {column}), where each unit adds "
            f"{self._interval(difference, place)} to the lead of {difference['arm']!r}."
        )

    def _about_learning(self, lead: dict[str, Any]) -> str:
        result = lead["doubly_robust"]
        outcome = "better" if result["low"] > 0 else "worse" if result["high"] < 0 else ""
        start = "A policy learnt from the first half of the log"
        if not np.isfinite(result["stderr"]):
            return f"{start} cannot be compared with the one that ran."
        return (
            f"{start} would have done {outcome or 'neither clearly better nor worse'} in the "
            f"second half than the one that ran. Its lead is {self._interval(result, ())} a round."
        )

    def _interval(self, columns: dict[str, Any], place: tuple[Any, ...]) -> str:
        value, stderr, low, high = (
            float(np.asarray(columns[name])[place])
            for name in ("estimate", "stderr", "low", "high")
        )
        return (
            f"{rounded(value, stderr)} ({100 * self.level:g}% interval {rounded(low, stderr)} "
            f"to {rounded(high, stderr)})"
        )


def rounded(value: float, stderr: float) -> str:
    """A number to the second digit of its standard error."""
    if not np.isfinite(value):
        return "none"
    if not 1e-7 < stderr < 1e9:
        return f"{value:.4g}"
    return f"{value:z,.{max(0, 1 - int(np.floor(np.log10(stderr))))}f}"


@compiled
def _derived(estimate: Estimate, level: float, rate: float) -> tuple[Array, ...]:
    """Intervals and p-values; for a stack of matrices, each one's discoveries too."""
    columns = (*estimate.conf_int(level), estimate.p_value())
    if estimate.value.ndim < 3:
        return columns
    return (*columns, jax.vmap(lambda matrix: discoveries(matrix, rate))(estimate))
