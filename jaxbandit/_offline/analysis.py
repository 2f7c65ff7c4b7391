"""What `analyze` found, and the questions that can still be asked of its fit."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike

from .._core.checks import check_finite, check_shape
from .._core.pytree import take
from .._core.status import NO_INTERVAL, Status, has
from .._inference.discoveries import discoveries
from .._inference.estimate import Estimate, bounded
from .._inference.factors import Patterns, leading_patterns, patterns
from .._inference.joint import JointFit
from .._links import LINKS
from .._logs.encoding import Encoding
from .._logs.labels import Label, arm_position
from .._logs.log import Overlap
from . import findings
from .effects import Effect, Share
from .rounds import with_constant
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


class Questions(NamedTuple):
    """What an analysis keeps so that it can answer more, and write its report, without the log."""

    fit: JointFit
    encoding: Encoding
    effects: list[Effect]
    reward_range: tuple[float, float]
    allocation: list[Share]
    overlap: Overlap | None
    timeline: Timeline


@dataclass(frozen=True, repr=False, eq=False)
class Analysis:
    """The result of `analyze`. It prints as its findings and whether to trust them.

    Arms are named by their labels. Matrices, intercepts and covariates are on the link's scale.

    Attributes:
        entries: Each arm's matrix, shaped (arms, rows, columns).
        intercept: Each arm's score at a context of zeros and the mean covariates. None for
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
    link: str = "identity"
    minimise: bool = False
    units: int = 0
    covariate_labels: list[Label] = field(default_factory=list)
    covariates: Estimate | None = None
    effects: Estimate | None = None
    shared: bool = False
    _questions: Questions | None = None

    @property
    def compared(self) -> list[Label]:
        """The arms other than the baseline."""
        return [arm for arm in self.arms if arm != self.baseline]

    def infer(
        self, T: ArrayLike, *, arm: Label | None = None, baseline: Label | None = None
    ) -> Estimate:
        """<M_arm, T>, or <M_arm - M_baseline, T>, for one matrix T or a stack of them."""
        return self._kept.fit.target(self._positions(arm, baseline), self._matrices("T", T))

    def predict(
        self,
        X: ArrayLike | None,
        *,
        arm: Label | None = None,
        baseline: Label | None = None,
        covariates: Any = None,
    ) -> Estimate:
        """An arm's mean reward for a context, or its gain over the baseline, by the delta method.

        Args:
            X: One context or a stack of them; None if the log had no contexts.
            arm: The arm's label.
            baseline: Another arm's, for the difference from it.
            covariates: `{column: value}`, each value one or one for each context; a data frame;
                or numbers in the order of `covariate_labels`. The default is the log's means.
        """
        contexts = self._matrices("X", np.empty((0, 0)) if X is None else X)
        means = np.zeros(len(self.covariate_labels))
        centred = means if covariates is None else self._kept.encoding.encode(covariates)
        try:
            stack = np.broadcast_shapes(contexts.shape[:-2], centred.shape[:-1])
        except ValueError:
            raise ValueError(
                f"X has {contexts.shape[:-2]} contexts, but covariates has {centred.shape[:-1]} "
                "rows. Give one row, or one for each context."
            ) from None

        def flat(values: np.ndarray, shape: tuple[int, ...]) -> Any:
            return np.broadcast_to(values, stack + shape).reshape(int(np.prod(stack)), *shape)

        contexts, z = flat(contexts, contexts.shape[-2:]), with_constant(flat(centred, means.shape))
        arms = self._positions(arm, baseline)
        found = self._kept.fit.prediction(arms, contexts, z, LINKS[self.link])
        found = bounded(found, self._kept.reward_range, lead=len(arms) == 2)
        return jax.tree.map(lambda part: np.reshape(part, stack)[()], found)

    def factors(self, *, arm: Label | None = None, baseline: Label | None = None) -> Patterns:
        """The singular `values`, `rows` and `columns` of M_arm, or of M_arm - M_baseline.

        `rows[i]` and `columns[i]` are pattern i's unit vectors, the strongest first. There are as
        many as the arms' ranks allow. One that cannot be told from noise, or from a pattern of
        like strength, has the status `WEAK_SIGNAL`, and its intervals are not to be relied on.
        """
        arms = self._positions(arm, baseline)
        count = min(sum(self.rank[place] for place in arms), *self.entries.value.shape[1:])
        if not count:
            raise ValueError(f"{self.name} has no contexts, so its arms have no patterns.")
        return leading_patterns(self._kept.fit, arms, count)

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
        rows, columns = len(self.row_labels), len(self.column_labels)
        ranks = [f" (rank {rank})" * bool(rows) for rank in self.rank]
        arms = ", ".join(f"{arm}{rank}" for arm, rank in zip(self.arms, ranks, strict=True))
        top = f"{self.name}: {self.rounds:,} rounds"
        top += f" of {rows} x {columns} contexts" * bool(rows)
        top += f" from {self.units:,} units" * bool(self.units) + f". Arms: {arms}."
        end = [self.verdict, *(f"Warning: {warning}" for warning in self.warnings)]
        parts = [top], findings.headlines(self.to_dict()), self.findings, self.reasons, end
        return "\n\n".join("\n".join(part) for part in parts if part)

    __repr__ = summary  # pyright: ignore[reportAssignmentType]

    def to_dict(self) -> dict[str, Any]:
        """Everything, under the keys of `jaxbandit analyze --json`, with NumPy arrays."""
        copied = ("method", "arms", "row_labels", "column_labels", "rank", "rounds", "skipped")
        copied += ("weight_power", "level", "rate", "reasons", "warnings")
        copied += ("link", "minimise", "units", "covariate_labels", "shared")
        pairs = [{"arm": arm, "baseline": self.baseline} for arm in self.compared]
        kept = self._questions
        effects = list(zip(pairs, kept.effects if kept else [], strict=False))
        return {
            **{name: getattr(self, name) for name in copied},
            **self._columns(self.entries),
            "intercept": self.intercept and self._columns(self.intercept),
            "covariates": self.covariates and self._columns(self.covariates),
            "effects": [
                pair | self._columns(x.reward) | {"on_link_scale": self._columns(x.score)}
                for pair, x in effects
            ],
            "effects_over_time": [
                pair | {"last_round": x.ends} | self._columns(x.over_time)
                for pair, x in effects
                if x.over_time
            ],
            "changes": [
                change._asdict() | {"arm": self.arms[change.arm]}
                for change in (kept.timeline.changes if kept else [])
            ],
            "allocation": [share._asdict() for share in (kept.allocation if kept else [])],
            "overlap": kept and kept.overlap and kept.overlap._asdict(),
            "differences": [
                pair | self._columns(take(self.differences, place))
                for place, pair in enumerate(pairs)
            ],
            "patterns": self._clear_patterns,
            "policy_values": [self._policy(*item) for item in self.policy_values.items()],
            "policy_leads": [self._policy(*item) for item in self.policy_leads.items()],
            "diagnostics": [
                {"arm": arm} | found._asdict()
                for arm, found in zip(self.arms, self.diagnostics, strict=True)
            ],
        }

    @property
    def _kept(self) -> Questions:
        if self._questions is None:
            raise ValueError("This analysis holds no fit to ask. Get one from analyze.")
        return self._questions

    @cached_property
    def _clear_patterns(self) -> list[dict[str, Any]]:
        """The strongest patterns of each difference, or of a shared matrix, while clear."""
        found = []
        arms, baseline = (self.arms, None) if self.shared else (self.compared, self.baseline)
        for arm in arms if self._questions and self.row_labels else []:
            each = patterns(self._kept.fit, self._positions(arm, baseline))
            for number, pattern in enumerate(islice(each, MAX_REPORTED_PATTERNS), start=1):
                if has(pattern.rows.status, Status.WEAK_SIGNAL | NO_INTERVAL).any():
                    break
                columns = dict(zip(pattern._fields, map(self._columns, pattern), strict=True))
                found.append({"arm": arm, "baseline": baseline, "number": number} | columns)
        return found

    def _positions(self, arm: Label | None, baseline: Label | None) -> np.ndarray:
        if arm is None and not self.shared:
            raise ValueError(
                f"arm is missing: say whose matrix is meant, as in arm={self.arms[0]!r}."
            )
        arm = self.arms[0] if arm is None else arm
        places = [arm_position(self.arms, arm)]
        places += [] if baseline is None else [arm_position(self.arms, baseline, "baseline")]
        if len(set(places)) < len(places):
            raise ValueError(f"baseline must be another arm than arm, but both are {arm!r}.")
        return np.array(places)

    def _matrices(self, name: str, given: Any) -> Any:
        """One matrix or a stack. A pandas data frame is matched to the contexts by its labels."""
        matrices = np.asarray(given, float)
        check_shape(name, matrices, (..., len(self.row_labels), len(self.column_labels)))
        check_finite(name, matrices)
        if hasattr(given, "index") and hasattr(given, "columns"):
            sides = (self.row_labels, given.index), (self.column_labels, given.columns)
            places = [
                [arm_position(own, x, f"each label of {name}") for x in theirs]
                for own, theirs in sides
            ]
            if any(len(set(side)) < len(side) for side in places):
                raise ValueError(
                    f"{name} has a label more than once. Give each row and column once."
                )
            return matrices[np.ix_(*map(np.argsort, places))]
        return matrices

    def _columns(self, estimate: Any) -> dict[str, Any]:
        """Intervals and p-values; for a matrix or a stack of them, each one's discoveries too."""
        low, high = estimate.conf_int(self.level)
        columns = {"estimate": estimate.value, "stderr": estimate.stderr, "low": low, "high": high}
        columns["p_value"] = estimate.p_value()
        shape = np.shape(estimate.value)
        if estimate is not self.covariates and len(shape) >= 2:
            found = [discoveries(take(estimate, i), self.rate) for i in np.ndindex(shape[:-2])]
            columns["discovery"] = np.reshape(found, shape).astype(bool)
        return columns

    def _policy(self, name: str, value: PolicyValue) -> dict[str, Any]:
        measures = ("effective_sample_size", "largest_weight", "rounds", "warnings")
        return (
            {"policy": name}
            | {field: self._columns(getattr(value, field)) for field in ESTIMATORS}
            | {field: getattr(value, field) for field in measures}
        )
