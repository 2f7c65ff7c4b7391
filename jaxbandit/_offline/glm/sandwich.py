"""The covariance of the arms' estimates, across arms too."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, cast

import numpy as np
from jaxtyping import Float

from ..._inference.joint import Arms, Functional, JointFit
from ..._likelihood.fit import Estimated, Sample, Solution, sandwich, solve
from ..._numerics.rank import Kept
from ..._numerics.sides import Ranked, capped
from ..fitted import Stated, Word
from .pilot import RIDGE
from .rows import Meat


class ArmEstimate(NamedTuple):
    """An arm's estimate, and what it takes to fit another rank or to tie it to another arm."""

    estimated: Estimated
    kept: Kept
    solution: Solution
    meat: Meat
    highest: Ranked
    """The pilot's rank, which the test accepted if it accepted any."""
    stated: bool

    @property
    def bread(self) -> Float[np.ndarray, "size size"]:
        return self.solution.bread(self.kept.deviation)

    def at_rank(self, rank: Word) -> "ArmEstimate":
        """Every word but a number leaves the choice to the data, so they share one solution."""
        if self.stated or isinstance(rank, Stated):
            return estimate_at(self.solution.sample, self.meat, self.highest, rank)
        return _estimate(self.solution, self.meat, self.highest, rank)


def estimate_at(sample: Sample, meat: Meat, highest: Ranked, rank: Word) -> ArmEstimate:
    """The estimate that goes with what the user says of the rank."""
    layout = sample.expansion.layout
    # Only with all the entries at hand can a higher rank be seen than the pilot saw.
    chosen = np.minimum(1, highest), np.add(highest, layout.whole)
    low, high = (
        (rank, rank) if isinstance(rank, Stated) else (capped(x, layout.shape) for x in chosen)
    )
    return _estimate(solve(sample, low, high, high, RIDGE), meat, highest, rank)


def _estimate(solution: Solution, meat: Meat, highest: Ranked, rank: Word) -> ArmEstimate:
    kept = solution.kept(soft=rank == "soft", assumed=rank is not None)
    expansion = solution.sample.expansion
    bound = capped(solution.rank, expansion.layout.shape)
    estimated = sandwich(solution, kept, expansion.meat, bound)
    return ArmEstimate(estimated, kept, solution, meat, highest, isinstance(rank, Stated))


@dataclass(frozen=True, eq=False)
class Sandwich(JointFit):
    """Arms that are fitted one by one, and whose errors are tied by the units that they share."""

    arms: list[ArmEstimate]
    status: Any
    degrees_of_freedom: Any = None
    level_status: Any = None
    _pairs: dict[tuple[int, int], Any] = field(default_factory=dict, init=False)

    @cached_property
    def matrices(self) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        return np.stack([arm.estimated.matrix for arm in self.arms])

    @cached_property
    def coefficients(self) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        return np.stack([arm.estimated.coefficients for arm in self.arms])

    @property
    def ranks(self) -> Any:
        return np.array([arm.estimated.rank for arm in self.arms], np.int32)

    @property
    def sample_sizes(self) -> Any:
        rounds = np.array([arm.solution.sample.count for arm in self.arms])
        return rounds if self.degrees_of_freedom is None else self.degrees_of_freedom

    def at_rank(self, rank: Word | list[Ranked]) -> Self:
        """The fit of the same rounds under another word on the rank, or one for each arm."""
        ranks = rank if isinstance(rank, list) else [rank] * len(self.arms)
        return replace(self, arms=[arm.at_rank(x) for arm, x in zip(self.arms, ranks, strict=True)])

    def variance(self, functional: Functional, form: str = "tangent") -> Any:
        arms, targets, terms = cast(Any, functional)
        stack = functional.stack(self.matrices.ndim - 1)

        def flat(weights: Any, like: np.ndarray) -> np.ndarray:
            shape = len(arms), math.prod(stack), *like.shape[1:]
            return np.zeros(shape) if weights is None else weights.reshape(shape)

        fits = [self.arms[arm].estimated for arm in arms]
        asked = list(
            zip(fits, flat(targets, self.matrices), flat(terms, self.coefficients), strict=True)
        )
        variances = np.sum([fit.variances(*target) for fit, *target in asked], axis=0)
        if (between := self._between(arms)) is not None:
            own, other = (fit.features(*target) for fit, *target in asked)
            variances += 2 * np.sum(own @ between * other, axis=1)
        return variances.reshape(stack)

    def entry_variances(self, arms: Arms) -> Any:
        if not self.matrices.size:
            return np.zeros((0, 0))
        asked = [self.arms[arm].estimated for arm in arms]
        variances = np.sum([fit.entry_variances() for fit in asked], axis=0)
        if (between := self._between(arms)) is not None:
            for row, line in enumerate(variances):
                own, other = (fit.entry_features(row) for fit in asked)
                line -= 2 * np.sum(own @ between * other, axis=1).reshape(line.shape)
        return variances

    def discrepancy(self, arms: Arms) -> tuple[Any, Any]:
        own, other = (self.arms[arm].estimated for arm in arms)
        return own.discrepancy(other, self._between(arms))

    def _between(self, arms: Arms) -> Float[np.ndarray, "size other_size"] | None:
        """The covariance of two arms' coordinates, if they can have one."""
        if len(arms) < 2 or self.arms[arms[0]].meat.units is None:
            return None
        if (pair := (int(arms[0]), int(arms[1]))) not in self._pairs:
            own, other = (self.arms[arm] for arm in pair)
            meats: Any = own.meat, other.meat
            _, *places = np.intersect1d(meats[0].units, meats[1].units, True, return_indices=True)
            first, second = (x.totals[place] for x, place in zip(meats, places, strict=True))
            self._pairs[pair] = own.bread @ (first.T @ second) @ other.bread.T
        return self._pairs[pair]
