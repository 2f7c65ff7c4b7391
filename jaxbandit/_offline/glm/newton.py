"""The weighted loss of one arm near a model, and Newton's method on it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ..._links import IDENTITY, Link
from ..design import Design
from ..rounds import ArmRounds, Blocks
from .model import Model, null_model

MAX_STEPS = 50
MAX_HALVINGS = 20
NUMBERS_TO_WHITEN, MIN_ROUNDS_TO_WHITEN = 2**18, 200

ROUNDING = 1e-8
"""No fit is asked to bring residuals under this share of the rewards' size."""


class Problem(NamedTuple):
    """Minimise the sum of w times the link's loss, where w = 1 / propensity^gamma."""

    rounds: ArmRounds
    weights: Float[np.ndarray, " n"]
    link: Link

    def start(self, earlier: Model | None = None) -> "Expansion":
        """At a fit to earlier rounds, or else at no matrix and about the mean reward."""
        model = self._null_model()
        if earlier is not None:
            coefficients = earlier.coefficients.copy()
            coefficients[0] += np.sum(earlier.matrix * (model.centre - earlier.centre))
            model = model.with_matrix(earlier.matrix, earlier.rank)
            model = model._replace(coefficients=coefficients)
        return self.expand(model)

    def _null_model(self) -> Model:
        sample, rewards = [], self.rounds.rewards
        for rows, block in self.rounds.contexts:
            wanted = max(MIN_ROUNDS_TO_WHITEN, NUMBERS_TO_WHITEN // max(block[0].size, 1))
            stride = 1 + len(rewards) // wanted
            sample.append(block[-rows.start % stride :: stride].astype(float))
        coefficients = np.zeros(self.rounds.covariates.shape[1])
        coefficients[0] = self.link.level(rewards.sum(), len(rewards))
        return null_model(np.concatenate(sample), coefficients)

    def expand(self, model: Model) -> "Expansion":
        """One pass over the contexts."""
        rounds, position = self.rounds, model.position
        features = Blocks(len(self.weights) * model.size)
        scores, residuals = np.empty((2, len(self.weights)))
        context_score = np.zeros_like(model.centre)
        for rows, block in rounds.contexts:
            centred = model.centred(block)
            features.append(found := model.features(centred, rounds.covariates[rows]))
            scores[rows] = found @ position
            errors = rounds.rewards[rows] - self.link.mean(scores[rows])
            residuals[rows] = self.weights[rows] * errors
            context_score += (residuals[rows] @ centred.reshape(len(block), -1)).reshape(
                block.shape[1:]
            )
        # Whitened contexts have a mean square of 1, but a covariate may have any unit.
        floors = 1e-6 * (np.arange(model.size) < model.size - len(model.coefficients))
        design = Design(features, self.weights * np.asarray(self.link.slope(scores)), floors)
        return Expansion(self, model, design, scores, residuals, context_score)


@dataclass(frozen=True, eq=False)
class Expansion:
    """The loss around a model, to second order."""

    problem: Problem
    model: Model
    design: Design
    scores: Float[np.ndarray, " n"]
    residuals: Float[np.ndarray, " n"]
    """w e."""
    context_score: Float[np.ndarray, "rows columns"]
    """The sum of w e (X - centre)."""

    @cached_property
    def bread(self) -> Float[np.ndarray, "seen seen"]:
        """The Hessian along the identified directions, in which the information is the identity."""
        basis = self.design.directions.identified
        return np.eye(basis.shape[1]) - basis.T @ self.model.bend(self.context_score) @ basis

    @cached_property
    def dispersion(self) -> float:
        """The rewards' variance over the link's slope, which for clicks and counts is taken as 1.

        For shares and amounts it depends on their unit, and so does the size of the bias.
        """
        rounds, weights, link = self.problem
        if link is IDENTITY or not np.any(rounds.rewards % 1):
            return 1.0
        squares = self.residuals @ (self.residuals / weights) + self.rounding
        return float(squares / self.design.weights.sum())

    @cached_property
    def penalty_weights(self) -> Float[np.ndarray, " n"] | float:
        """For Firth's penalty: w times the leverage. Least squares has no bias to remove."""
        return (
            0.0
            if self.problem.link is IDENTITY
            else self.dispersion * self.problem.weights * self.design.leverages
        )

    @cached_property
    def adjusted_residuals(self) -> Float[np.ndarray, " n"]:
        """w e, with the penalty's slope. Their products with the features sum to 0 at the fit."""
        return self.residuals - self.penalty_weights * self.problem.link.penalty(self.scores)[1]  # pyright: ignore[reportReturnType]

    @cached_property
    def rounding(self) -> float:
        """The sum of (w e)^2 that rounding alone could leave."""
        return float(np.sum((ROUNDING * self.problem.weights * self.problem.rounds.rewards) ** 2))

    def loss(self, scores: Float[np.ndarray, " n"]) -> float:
        """The penalised loss at other scores, with the leverages held as they are here."""
        rounds, weights, link = self.problem
        penalty = np.sum(self.penalty_weights * link.penalty(scores)[0])
        return float(weights @ link.loss(scores, rounds.rewards) + penalty)

    def newton_step(self) -> tuple[Float[np.ndarray, " size"], float]:
        """The step in the coordinates, and about its length in standard errors."""
        basis = self.design.directions.identified
        gradient = basis.T @ self.design.correlate(self.adjusted_residuals)
        try:
            np.linalg.cholesky(self.bread - 0.01 * np.eye(len(gradient)))
            step = np.linalg.solve(self.bread, gradient)
        except np.linalg.LinAlgError:
            # Far from a minimum the Hessian may point uphill, but the information never does.
            step = gradient
        return basis @ step, self._in_standard_errors(float(step @ gradient))

    def next_direction(self) -> tuple[Float[np.ndarray, "rows columns"], float]:
        """The step in C along the strongest direction that the rank leaves out, and its length."""
        rank, core = self.model.rank, np.zeros_like(self.model.centre)
        if rank == min(core.shape):
            return core, 0.0
        left, values, right = np.linalg.svd(self.model.normal(self.context_score), False)
        size = values[0] / self.design.weights.sum()
        core[rank:, rank:] = size * np.outer(left[:, 0], right[0])
        return core, self._in_standard_errors(size * values[0])

    def _in_standard_errors(self, gain: float) -> float:
        noise = (self.residuals @ self.residuals + self.rounding) / self.design.weights.sum()
        return float(np.sqrt(max(gain, 0) / (noise or np.inf)))

    def descend(self, core: np.ndarray, coefficients: np.ndarray, rank: int) -> "Expansion | None":
        """After a step in C and b, halved until the loss falls; None if it never does."""
        model, loss = self.model, self.loss(self.scores)
        for share in 0.5 ** np.arange(MAX_HALVINGS):
            trial = model.at(model.core(model.position) + share * core, rank)
            trial = trial._replace(coefficients=model.coefficients + share * coefficients)
            found = self.problem.expand(trial)
            if self.loss(found.scores) <= loss + 1e-12 * abs(loss):
                return found
        return None


def minimise(here: Expansion, tolerance: float, share: float = 0.0) -> Expansion:
    """The minimum at the present rank, to `tolerance` standard errors, or as near as the steps get.

    Steps shorter than `share` of the one that a higher rank would allow are not worth taking.
    """
    for _ in range(MAX_STEPS):
        step, length = here.newton_step()
        if length <= tolerance or (share and length <= share * here.next_direction()[1]):
            break
        model = here.model
        moved = here.descend(model.core(step), step[-len(model.coefficients) :], model.rank)
        if moved is None:
            break
        here = moved
    return here


def raise_rank(here: Expansion) -> Expansion:
    """A step of rank one along the strongest direction that the fit leaves out."""
    model = here.model
    moved = here.descend(here.next_direction()[0], 0 * model.coefficients, model.rank + 1)
    return moved or here.problem.expand(model._replace(values=np.append(model.values, 0)))
