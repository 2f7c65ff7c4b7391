"""The covariance of the arms' estimates: bread^-1 meat bread^-1, across arms too."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from ..._inference.joint import Arms, Functional, JointFit
from ...estimators._least_squares.solver import MIN_CURVATURE
from ..covariances import Covariance
from ..design import Directions
from ..rounds import NUMBERS_IN_A_BLOCK
from .model import Model
from .newton import Expansion


class ArmEstimate(NamedTuple):
    """An arm's model, and how its coordinates would vary from one log to the next."""

    model: Model
    influence: Float[np.ndarray, "m size"]
    """The meat's root times the inverse bread."""
    directions: Directions


def arm_estimate(
    here: Expansion, covariance: Covariance, left_out: Float[np.ndarray, " n"]
) -> ArmEstimate:
    """The sandwich at a minimum, from residuals that are corrected for their leverage."""
    basis, units = here.design.directions.identified, here.problem.rounds.units
    sums = covariance.empty(basis.shape[1])
    for rows, block in here.design.features:
        covariance.add(sums, units[rows], block @ basis * left_out[rows, None])
    curvatures, vectors = np.linalg.eigh(here.bread)
    inverse = vectors / np.maximum(curvatures, MIN_CURVATURE) @ (basis @ vectors).T
    return ArmEstimate(here.model, covariance.root(sums) @ inverse, here.design.directions)


@dataclass(frozen=True, eq=False)
class Sandwich(JointFit):
    """Arms that are fitted one by one, and whose errors `covariance` may tie together."""

    arms: list[ArmEstimate]
    covariance: Covariance
    status: Any
    degrees_of_freedom: Any = None
    level_status: Any = None

    @cached_property
    def matrices(self) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        return np.stack([arm.model.matrix for arm in self.arms])

    @cached_property
    def coefficients(self) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        return np.stack([arm.model.plain_coefficients for arm in self.arms])

    def variance(self, functional: Functional, form: str = "tangent") -> Any:
        arms, shape, terms = functional.arms, self.matrices.shape[1:], self.coefficients.shape[1]
        targets: Any = functional.targets
        covariates: Any = functional.covariates
        stack = covariates.shape[1:-1] if targets is None else targets.shape[1:-2]
        count = int(np.prod(stack))
        targets = np.zeros((len(arms), count, *shape)) if targets is None else targets
        covariates = np.zeros((len(arms), count, terms)) if covariates is None else covariates
        influences, identified = [], np.ones(count, bool)
        for arm, target, z in zip(arms, targets, covariates, strict=True):
            model, influence, directions = self.arms[arm]
            z = z.reshape(count, terms)
            centred = target.reshape(count, *shape) - z[:, :1, None] * model.centre
            coordinates = model.features(centred, z).T
            influences.append(influence @ coordinates)
            seen, unseen = (np.sum((part.T @ coordinates) ** 2, axis=0) for part in directions)
            identified &= unseen <= seen
        return np.where(identified, self.covariance.variance(influences), np.inf).reshape(stack)

    def entry_variances(self, arms: Arms) -> Any:
        asked = [self.arms[arm] for arm in arms]
        variances = np.zeros(self.matrices.shape[1:])
        # Each row of an influence becomes a whole matrix, so only so many are taken at once.
        length = 1 + 8 * NUMBERS_IN_A_BLOCK // max(variances.size, 1)
        for start in range(0, max(len(arm.influence) for arm in asked), length):
            moves = [arm.model.tangents(arm.influence[start : start + length]) for arm in asked]
            variances += self.covariance.variance([moves[0], *(-move for move in moves[1:])])
        for model, _, directions in asked:
            if directions.unidentified.size:
                seen, unseen = (np.sum(model.tangents(x.T) ** 2, axis=0) for x in directions)
                variances[unseen >= seen] = np.inf
        return variances
