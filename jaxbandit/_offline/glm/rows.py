"""One pass over an arm's rows at a point, and the `Sample` that it gives."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from ..._likelihood.expansion import Expansion
from ..._likelihood.fit import Sample
from ..._likelihood.frame import Form, Layout, Point, framed
from ..._likelihood.solver import tangent_space
from ..._likelihood.whitening import sample_whiteners
from ..._links import IDENTITY, Link
from ..._numerics.linalg import divide
from ..._numerics.sides import Ranked, capped, is_tensor, unfolded
from ..means import effective_count
from ..rounds import ArmRounds, Blocks
from .design import Design

NUMBERS_TO_WHITEN, MIN_ROUNDS_TO_WHITEN = 2**18, 200

ROUNDING = 1e-8
"""No fit is asked to bring residuals under this share of the rewards' size."""

ENOUGH_EVENTS = 10
"""With more behind a score, it is all but impossible that none comes."""

FEW_ROUNDS, STAND_INS = 30, 2
"""An entry that is 0 in all but so few rounds has a variance of at least so many usual ones."""


class Problem(NamedTuple):
    """Minimise the sum of w times the link's loss, where w = 1 / propensity^gamma."""

    rounds: ArmRounds
    weights: Float[np.ndarray, " n"]
    link: Link

    def some_contexts(self) -> Float[np.ndarray, "m rows columns"]:
        """Evenly spread over the rounds, and enough to whiten by."""
        parts = []
        for rows, block in self.rounds.contexts:
            wanted = max(MIN_ROUNDS_TO_WHITEN, NUMBERS_TO_WHITEN // max(block[0].size, 1))
            stride = 1 + len(self.weights) // wanted
            parts.append(block[-rows.start % stride :: stride].astype(float))
        return np.concatenate(parts)

    def rarities(self) -> Float[np.ndarray, " n"]:
        """Each round's share in the rarest of its entries, or 0 if none is rare."""
        blocks = self.rounds.contexts
        counts = np.sum([np.count_nonzero(unfolded(x, 0), axis=0) for _, x in blocks], axis=0)
        rare = np.flatnonzero((counts > 0) & (counts < min(FEW_ROUNDS, len(self.weights) / 2)))
        shares = ((unfolded(x, 0)[:, rare] != 0) / counts[rare] for _, x in blocks)
        return np.concatenate([x.max(axis=1, initial=0) for x in shares])

    def null_point(self) -> Point:
        """No matrix and about the mean reward, in a frame that whitens a sample of the contexts."""
        sample, rewards, covariates = (
            self.some_contexts(),
            self.rounds.rewards,
            self.rounds.covariates,
        )
        centre, terms = _centre(sample), _centre(covariates) * (np.arange(covariates.shape[1]) > 0)
        # A rough pass subtracts the centre in the contexts' own precision.
        centre = centre.astype(self.rounds.contexts.dtype).astype(float)
        position = np.zeros(centre.size + len(terms))
        position[centre.size] = self.link.level(rewards.sum(), len(rewards))
        return Point(framed(sample_whiteners(sample - centre), centre, terms), position)

    def at(self, point: Point, width: Ranked, rough: bool = False) -> "Pass":
        """With so many rows and columns of C for coordinates. They must hold the point.

        `rough` features have only the contexts' own precision, which for float32 is quicker.
        """
        rounds, frame = self.rounds, point.frame
        layout = Layout(
            shape := frame.centre.shape, capped(width, shape), len(frame.covariate_centre)
        )
        features, position = Blocks(len(self.weights) * layout.size), layout.gather(point.position)
        (scores, residuals), every = np.empty((2, len(self.weights))), np.zeros_like(frame.centre)
        dtype = rounds.contexts.dtype if rough else float
        centre, *bases = (np.ascontiguousarray(x, dtype) for x in (frame.centre, *frame.bases))
        for rows, block in rounds.contexts:
            centred = block.astype(dtype, copy=False) - centre
            covariates = rounds.covariates[rows] - frame.covariate_centre
            found = frame.with_bases(tuple(bases)).features(layout, centred, covariates)
            features.append(found)
            scores[rows] = found @ position
            errors = rounds.rewards[rows] - self.link.mean(scores[rows])
            residuals[rows] = self.weights[rows] * errors
            every += (residuals[rows].astype(dtype) @ unfolded(centred, 0)).reshape(shape)
        # Whitened contexts have a mean square of 1, but a covariate may have any unit.
        floors = 1e-6 * (np.arange(layout.size) < layout.entries)
        masses = self.weights * np.asarray(self.link.slope(scores))
        design = Design(features, masses, floors, _moves(layout, point))
        return Pass(self, layout, point, design, scores, residuals, frame.core(every), rough)


def own_space(layout: Layout, point: Point) -> Any:
    """The tangent space at a point that lies in the corner of its frame."""
    bases = tuple(map(np.eye, layout.shape))
    return tangent_space(layout, point.position, bases, layout.width, layout.width)


def _moves(layout: Layout, point: Point) -> Float[np.ndarray, "free size"] | None:
    """Those that keep the rank, if some others in the coordinates do not."""
    if not is_tensor(layout.shape) or layout.parameters(layout.width) == layout.size:
        return None
    space = own_space(layout, point)
    return space.carry()[np.r_[space.free, np.ones(layout.terms, bool)]]


def _centre(values: Float[np.ndarray, "n ..."]) -> Float[np.ndarray, "..."]:
    """The mean. A constant must be centred to exactly 0, which a plain mean may not do."""
    return values[0] + np.mean(values - values[0], axis=0)


class Meat(NamedTuple):
    """The score's covariance, and if there are units, each one's own part of the score."""

    matrix: Float[np.ndarray, "size size"]
    units: np.ndarray | None
    totals: Float[np.ndarray, "units size"] | None


@dataclass(frozen=True, eq=False)
class Pass:
    """Each round's score and residual at a point."""

    problem: Problem
    layout: Layout
    point: Point
    design: Design
    scores: Float[np.ndarray, " n"]
    residuals: Float[np.ndarray, " n"]
    """w e."""
    context_score: Float[np.ndarray, "rows columns"]
    """The sum of w e left' (X - centre) right."""
    rough: bool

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
        if self.problem.link is IDENTITY:
            return 0.0
        return self.dispersion * self.problem.weights * self.design.leverages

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

    def meat(self, residuals: Float[np.ndarray, " n"]) -> Meat:
        """From these stand-ins for w times the noise."""
        design, units = self.design, self.problem.rounds.units
        floor = self.rounding / design.weights.sum() * design.information
        if units is None:
            return Meat(design.outer(residuals) + floor, None, None)
        present, own = np.unique(units, return_inverse=True)
        totals = design.totals(residuals, own)
        return Meat(totals.T @ totals + floor, present, totals)

    def made_up(self, residuals: Float[np.ndarray, " n"]) -> Meat:
        """The `meat`, with the usual variance where too few rounds or events were due to show it.

        A cell that happened to get no click, or two like rewards, would look precise.
        """
        (_, weights, link), design, meat = self.problem, self.design, self.meat(residuals)
        usual = weights * design.weights
        usual *= self.residuals @ self.residuals / usual.sum()
        if link is IDENTITY:
            floors = usual * np.minimum(STAND_INS * self.problem.rarities(), 1)
            factors = np.sqrt(np.maximum(floors - residuals**2, 0))
        else:  # A score's variance is about 1 over the events that are expected behind it.
            implied = design.variances(design.outer(np.sqrt(usual)))
            lacking = np.maximum(1 - divide(design.variances(meat.matrix), implied), 0)
            factors = lacking * np.sqrt(usual * np.clip(ENOUGH_EVENTS * implied, 0, 1))
        return meat._replace(matrix=meat.matrix + design.outer(factors)) if factors.any() else meat

    def sample(
        self, meat: Meat | None = None, adjusted: Float[np.ndarray, " n"] | None = None
    ) -> Sample:
        """By default with the meat that the link implies, and its own adjusted residuals."""
        layout, information, mass = self.layout, self.design.information, self.design.weights.sum()
        inside = self.design.correlate(self.adjusted_residuals if adjusted is None else adjusted)
        score = layout.join(self.context_score, inside[layout.entries :])
        score = np.where(layout.known, layout.scatter(inside), score)
        count = np.float64(effective_count(self.design.weights))
        # The coordinates have taken their share of each direction outside them.
        outside = (
            mass if layout.whole else mass * max(1 - layout.parameters(layout.width) / count, 0.1)
        )
        noise = (self.residuals @ self.residuals + self.rounding) / mass
        spread = noise * information if meat is None else meat.matrix
        forms = (
            Form(information, outside),
            Form(spread, layout.noise(spread, information) * outside),
        )
        expansion = Expansion(layout, self.point.position, score, *forms)
        return Sample(self.point.frame, expansion, np.ones(layout.shape), count)
