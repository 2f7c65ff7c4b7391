"""The point at which a log's loss is expanded: the best fit of the first rank that is accepted.

Its passes keep only the tangent space, which is much cheaper than all the entries.
"""

from typing import Any

import numpy as np

from ..._likelihood.expansion import Expansion
from ..._likelihood.frame import Point, Vector
from ..._likelihood.solver import newton_step, tangent_space
from ..._numerics.lapack import inverse_on
from ..._numerics.linalg import divide
from ..._numerics.rank import TEST_LEVEL, rank_p_value
from ...estimators._base import MIN_PULLS
from .rows import Pass, Problem

MAX_CHOSEN_RANK = 6
MAX_PARAMETERS = 4096

RIDGE = 1e-7
"""Of H's diagonal. A direction with less information could come from rounding the contexts."""

ROUGH = 1.5
"""Standard errors from its minimum, within which a fit is near enough to test its rank."""

MAX_STEPS, MAX_HALVINGS = 25, 10

SUBSET_FROM = 20_000
"""An arm with more rounds starts from a fit to an eighth of them."""


def pilot(problem: Problem, lowest: int = 0, highest: int = MAX_CHOSEN_RANK) -> Pass:
    """A rough fit at the first rank in a range that the test accepts, or else at the last."""
    here = _start(problem, highest)
    while True:
        here, rank = settled(here, ROUGH), here.layout.width
        if rank >= highest or not _can_afford(here, rank + 1):
            return here
        expansion = here.sample(here.meat(here.residuals) if rank >= lowest else None).expansion
        step, strength = _next_direction(expansion)
        if rank >= lowest and rank_p_value(strength, here.layout.shape, rank) >= TEST_LEVEL:
            return here
        here = _descend(here, step, rank + 1) or _after(here, 0 * step, rank + 1)


def settled(here: Pass, tolerance: float) -> Pass:
    """The minimum at the present rank, to `tolerance` standard errors, or as near as steps get."""
    layout, rank = here.layout, here.layout.width
    space = tangent_space(layout, (np.eye(layout.shape[0]), np.eye(layout.shape[1])), rank, rank)
    for _ in range(MAX_STEPS):
        sample = here.sample()
        expansion = sample.expansion.damped(RIDGE * sample.sizes())
        step = layout.scatter(
            inverse_on(expansion.information.inside) @ layout.gather(expansion.score)
        )
        if (gain := step @ expansion.score) <= tolerance**2 * expansion.noise:
            break
        # Far from a minimum the Hessian may point uphill, but the information never does.
        bold = newton_step(expansion, expansion.position, space, rank)
        step = bold if gain / 10 < bold @ expansion.score < 10 * gain else step
        if (moved := _descend(here, step, rank)) is None:
            break
        here = moved
    return here


def _next_direction(expansion: Expansion) -> tuple[Vector, Any]:
    """The step along the strongest direction that the rank leaves out, and its strength."""
    layout, outside = expansion.layout, expansion.information.outside
    left, values, right = np.linalg.svd(layout.core(expansion.score * ~layout.known), False)
    core = values[0] / outside * np.outer(left[:, 0], right[0])
    return layout.join(core, np.zeros(layout.terms)), divide(values[0] ** 2, expansion.meat.outside)


def _start(problem: Problem, highest: int) -> Pass:
    """For a long log, this saves most of the passes over all of it."""
    here, count = problem.null_point(), len(problem.weights)
    if count < SUBSET_FROM:
        return problem.at(here, 0)
    first = np.arange(count) < count // 8
    early = pilot(
        Problem(problem.rounds.only(first), problem.weights[first], problem.link), 0, highest
    )
    frame, matrix = here.frame, early.point.matrix
    core = np.linalg.solve(frame.right, np.linalg.solve(frame.left, matrix).T).T
    terms = early.point.coefficients
    terms[0] += np.sum(matrix * frame.centre) + terms @ frame.covariate_centre
    rank = early.layout.width
    return problem.at(_turned(here, early.layout.join(core, terms), rank), rank)


def _can_afford(here: Pass, rank: int) -> bool:
    """Whether the arm's matrix, its rounds and the memory all allow a fit of that rank."""
    most = min(len(here.scores) - MIN_PULLS, MAX_PARAMETERS)
    return rank <= min(here.layout.shape) and here.layout.parameters(rank) <= most


def _descend(here: Pass, step: Vector, rank: int) -> Pass | None:
    """After a step, halved until the loss falls; None if it never does."""
    loss = here.loss(here.scores)
    for share in 0.5 ** np.arange(MAX_HALVINGS):
        found = _after(here, share * step, rank)
        if here.loss(found.scores) <= loss + 1e-12 * abs(loss):
            return found
    return None


def _after(here: Pass, step: Vector, rank: int) -> Pass:
    return here.problem.at(_turned(here.point, here.point.position + step, rank), rank)


def _turned(point: Point, position: Vector, rank: int) -> Point:
    """A position in the point's frame, cut to the rank, in bases that put it in C's corner."""
    frame, size = point.frame, point.frame.centre.size
    left, values, right = np.linalg.svd(position[:size].reshape(frame.centre.shape))
    core = np.zeros_like(frame.centre)
    core[:rank, :rank] = np.diag(values[:rank])
    frame = frame._replace(left=frame.left @ left, right=frame.right @ right.T)
    return Point(frame, np.concatenate([core.ravel(), position[size:]]))
