"""`rank="soft"` for a log: what lies beyond each arm's rank is shrunk, and not cut off."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from ..._inference.joint import Arms, Functional
from ..._numerics.leftover import posterior
from ..covariances import Covariance
from .newton import Expansion
from .sandwich import Sandwich


class Beyond(NamedTuple):
    """Changes in an arm's matrix and plain coefficients: the mean, then its covariance's root."""

    matrices: Float[np.ndarray, "1+m rows columns"]
    coefficients: Float[np.ndarray, "1+m terms"]


def beyond_the_rank(here: Expansion, covariance: Covariance) -> Beyond:
    """From a minimum, by one step along the directions that were cut."""
    model, design, rounds = here.model, here.design, here.problem.rounds
    rows, columns = (side - model.rank for side in model.centre.shape)
    size, noise = rows * columns, covariance.left_out(design, rounds.units, here.residuals, 0.5)

    def blocks() -> Any:
        for (place, features), (_, contexts) in zip(design.features, rounds.contexts, strict=True):
            yield (
                place,
                features,
                model.normal(model.centred(contexts)).reshape(len(contexts), size),
            )

    # Each direction comes with the change in the coordinates that best makes up for it.
    amends = -design.solve(sum(f.T * design.weights[place] @ x for place, f, x in blocks()))  # pyright: ignore[reportArgumentType]
    score, information, sums = np.zeros(size), np.zeros((size, size)), covariance.empty(size)
    for place, features, normal in blocks():
        normal += features @ amends
        score += here.adjusted_residuals[place] @ normal
        information += normal.T * design.weights[place] @ normal
        covariance.add(sums, rounds.units[place], normal * noise[place, None])
    mean, spread = posterior(score, information, covariance.meat(sums), np.linalg.inv)
    values, vectors = np.linalg.eigh((spread + spread.T) / 2)
    moves = np.vstack([mean, (vectors * np.sqrt(np.maximum(values, 0))).T])
    core = model.core(steps := moves @ amends.T)
    core[:, model.rank :, model.rank :] = moves.reshape(len(moves), rows, columns)
    matrices, coefficients = model.left @ core @ model.right.T, steps[:, -len(model.coefficients) :]
    coefficients[:, 0] -= np.tensordot(matrices, model.centre)
    return Beyond(matrices, coefficients)


@dataclass(frozen=True, eq=False, kw_only=True)
class Softened(Sandwich):
    """The arms' parts beyond their ranks are taken to be independent of all else."""

    beyond: list[Beyond]

    @cached_property
    def matrices(self) -> Any:
        return super().matrices + [arm.matrices[0] for arm in self.beyond]

    @cached_property
    def coefficients(self) -> Any:
        return super().coefficients + [arm.coefficients[0] for arm in self.beyond]

    def variance(self, functional: Functional, form: str = "tangent") -> Any:
        variance, (arms, targets, covariates) = super().variance(functional, form), functional
        for place, arm in enumerate(arms):
            matrices, coefficients = (part[1:] for part in self.beyond[arm])
            moves = (
                0 if targets is None else np.tensordot(targets[place], matrices, ((-2, -1), (1, 2)))
            )
            moves = moves + (0 if covariates is None else covariates[place] @ coefficients.T)
            variance = variance + np.sum(np.square(moves), axis=-1)
        return variance

    def entry_variances(self, arms: Arms) -> Any:
        added = sum(np.sum(self.beyond[arm].matrices[1:] ** 2, axis=0) for arm in arms)
        return super().entry_variances(arms) + added
